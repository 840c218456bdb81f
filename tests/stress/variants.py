"""Saves each kind of manifest as people and their tools do, and checks that none is misread.

A variation is judged on a sound model and on a damaged one. Both must give what the plain manifest
gives: the same tree, bytes, states and problems. Only a variation that JSON or the manifest's own
loader forbids may be refused instead, and then a message must name the manifest.
"""

import hashlib
import json
import os
import random
import re
import shutil
import sys
from decimal import Decimal

import harness
import writers
from harness import expect

# Every path has a folder, a space and an accent.
FOLDER = "mes modèles"
TENSORS = [writers.random_tensor(random.Random(n), f"t{n}", "f32", [10, 25]) for n in range(2)]
WEIGHTS = writers.safetensors(TENSORS)


def listed_file(top, name, data):
    path = f"{FOLDER}/{name}"
    writers.put(top / path, data)
    return {"path": path, "bytes": len(data), "sha256": writers.sha256(data)}


def shard_index(top):
    index = writers.put_tensor_cache(top / FOLDER, [TENSORS[:1], TENSORS[1:]])
    (top / FOLDER / "ndarray-cache.json").unlink()
    for shard in index["records"]:
        shard["dataPath"] = f"{FOLDER}/{shard['dataPath']}"
    return "ndarray-cache.json", index, "params_shard_0.bin"


def release_manifest(top):
    weights = listed_file(top, "best.safetensors", WEIGHTS)
    checkpoint = {
        "global_step": 1000,
        "checkpoint": weights,
        "configuration": listed_file(top, "config.yaml", b"x" * 1000),
        "assets": [listed_file(top, "assets/mean.txt", b"0")],
        "tensor_count_verified": len(TENSORS),
    }
    manifest = {"format_version": 1, "release": "example", "checkpoints": [checkpoint]}
    manifest.update(total_checkpoint_bytes=weights["bytes"], complete=True)
    return "manifest.json", manifest, "best.safetensors"


def file_manifest(top):
    files = [listed_file(top, "library.so", b"x" * 1000), listed_file(top, "tool", b"y" * 25000)]
    return "build.json", {"platform": "Linux", "files": files}, "library.so"


def averaging_record(top):
    members = []
    for step in (1000, 2000):
        writers.put(top / FOLDER / f"step_{step}/model.safetensors", WEIGHTS)
        members.append({"path": f"{FOLDER}/step_{step}", "step": step})
    record = {"method": "simple", "decay": None, "num_checkpoints": 2, "checkpoints": members}
    return "average.json", {**record, "step_range": [1000, 2000]}, "step_1000/model.safetensors"


def dataset_cache(top):
    shards = [listed_file(top, f"train-{n}.parquet", b"PAR1%d" % n)["path"] for n in range(2)]
    splits = {"train": 2700, "validation": 150, "test": 150}
    manifest = {
        "schema": "example_cache_v1",
        "config": {"source_root": "/data", "source_shards": 2, "expected_valid_samples": 3000},
        "samples": 3000,
        "splits": splits,
        "group_leakage": 0,
        "rank_stats": [{"rank": 0, "owned_shards": shards, "valid": 3000, "splits": splits}],
    }
    return "cache.json", manifest, "train-0.parquet"


def checksum_list(form):
    def make(top):
        files = [listed_file(top, "model.safetensors", WEIGHTS), listed_file(top, "a b", b"c")]
        return "SHA256SUMS", "".join(form.format(**file) + "\n" for file in files), "a b"

    return make


KINDS = {
    "shard-index": shard_index,
    "release-manifest": release_manifest,
    "file-manifest": file_manifest,
    "averaging-record": averaging_record,
    "dataset-cache": dataset_cache,
    "gnu-list": checksum_list("{sha256}  {path}"),
    "bsd-list": checksum_list("SHA256 ({path}) = {sha256}"),
}


def digests(change):
    return lambda text: re.sub(r"\b([0-9a-f]{64}|[0-9a-f]{32})\b", lambda m: change(m[0]), text)


def numbers(change):
    return lambda text: re.sub(r"(?m)(?<= )\d+(?=,?$)", lambda m: change(m[0]), text)


def paths(change):
    return lambda text: re.sub(FOLDER + r'/[^")\n]*', lambda m: change(m[0]), text)


def reordered(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])))


def with_member(member):
    return lambda text: text.replace("{", "{" + member + ",", 1)


def windows(text):
    return text.replace("\n", "\r\n")


ANY_TEXT = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": windows,
    "UTF-16 from PowerShell": lambda text: ("\ufeff" + windows(text)).encode("utf-16-le"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "upper-case digests": digests(str.upper),
    "./ in paths": paths(lambda path: "./" + path),
    "// in paths": paths(lambda path: path.replace("/", "//")),
}
JSON_TEXT = {
    "backslashes": paths(lambda path: path.replace("/", "\\\\")),
    ".\\ in paths": paths(lambda path: ".\\\\" + path.replace("/", "\\\\")),
    "paths from another machine": paths(lambda path: "/home/lab/run/" + path),
    "paths from Windows": paths(lambda path: "C:\\\\run\\\\" + path.replace("/", "\\\\")),
    "escaped slashes": paths(lambda path: path.replace("/", "\\/")),
    "escaped accents, on one line": lambda text: json.dumps(json.loads(text)),
    "prefixed digests": digests(lambda hex: ("md5:" if len(hex) == 32 else "sha256:") + hex),
    "numbers as 1e3": numbers(lambda number: f"{Decimal(number).normalize():e}"),
    "numbers as 1000.0": numbers(lambda number: number + ".0"),
    "numbers as strings": numbers(lambda number: f'"{number}"'),
    "Python's NaN and Infinity": with_member('"loss": NaN, "range": [-Infinity, Infinity]'),
    "an unknown key": with_member('"notes": {"path": 7, "tags": [null, true]}'),
    "keys in reverse order": reordered,
    "tabs": lambda text: re.sub(r"(?m)^ +", "\t", text),
}
LIST_TEXT = {
    "backslashes": paths(lambda path: path.replace("/", "\\")),
    "paths from another machine": paths(lambda path: "/home/lab/run/" + path),
    "binary marker": lambda text: text.replace("  ", " *"),
    "one space": lambda text: text.replace("  ", " "),
    "OpenSSL's spacing": lambda text: text.replace("SHA256 (", "SHA2-256(").replace(") =", ")="),
    "a comment": lambda text: "# release 1.0\n" + text,
    "each line twice": lambda text: text * 2,
    "lines in reverse order": lambda text: "".join(text.splitlines(keepends=True)[::-1]),
}
MAY_BE_REFUSED = {
    "Windows-1252": lambda text: text.encode("cp1252"),
    "UTF-16 with no byte order mark": lambda text: text.encode("utf-16-le"),
    "decomposed accents": lambda text: text.replace("è", "e\u0300"),
    "a trailing comma": lambda text: re.sub(r"\n}$", ",\n}", text),
    "cut short": lambda text: text[: text.rindex(FOLDER)],
    "a digit lost from each digest": digests(lambda hex: hex[1:]),
    "prefixed digests in a list": lambda text: re.sub(r"(?m)^(?=[0-9a-f]{64})", "sha256:", text),
}


def fingerprint(path):
    data = harness.read_or_eio(path)
    return "EIO" if data is None else hashlib.md5(data).hexdigest()


def shortened(path):
    """An absolute path shows whole under dataset/shards, and by its last part if it is missing."""
    return re.sub(f"((?<=shards/).*)?{FOLDER}/", "", str(path))


def observe(top, manifest):
    """What a user gets, apart from the manifest's own text; and all that weightfs had to say."""
    try:
        with harness.Mount(top / "source", top / "mount", "cache=none,views=params") as mount:
            seen = {}
            for folder, _, names in os.walk(mount.path):
                for name in set(names) - {manifest, "status.json"}:
                    path = mount.path / folder / name
                    # These two quote the manifest.
                    quotes = name in ("index.json", "summary.json")
                    seen[shortened(path.relative_to(mount.path))] = quotes or fingerprint(path)
            status = mount.status()
    except harness.DaemonEnded as refusal:
        expect(refusal.status == 3, refusal)
        return {}, refusal.log
    seen.update({f"state of {shortened(f['path'])}": f["state"] for f in status["files"]})
    seen["problems"] = len(status["problems"])
    complaints = [f for f in status["files"] if f["state"] in ("failed", "missing")]
    complaints += [problem for problem in status["problems"] if "seal" not in problem["message"]]
    return seen, json.dumps(complaints, ensure_ascii=False)


def judge(top, manifest, text, kind):
    variations = {**ANY_TEXT, **(LIST_TEXT if kind.endswith("list") else JSON_TEXT)}
    writers.put(top / "source" / manifest, text)
    plain, said = observe(top, manifest)
    verdicts = []
    for name, vary in {**variations, **MAY_BE_REFUSED}.items():
        varied = vary(text)
        if varied == text:
            continue
        writers.put(top / "source" / manifest, varied)
        seen, message = observe(top, manifest)
        if seen == plain:
            verdicts.append("same")
        elif name in MAY_BE_REFUSED and manifest in message and message != said:
            verdicts.append("refused")
        else:
            print(f"{kind}, {name}: {sorted(seen.items() ^ plain.items(), key=str)} {message}")
            verdicts.append("misread")
    return plain, said, verdicts


def check_kind(kind):
    with harness.scratch() as top:
        manifest, content, victim = KINDS[kind](top / "source")
        if not isinstance(content, str):
            content = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
        sound, said, verdicts = judge(top, manifest, content, kind)
        expect(said == "[]" and "EIO" not in sound.values(), f"{kind}: {said} {sound}")

        victim = top / "source" / FOLDER / victim
        if kind in ("averaging-record", "dataset-cache"):
            shutil.move(victim, top)
        else:
            victim.write_bytes(victim.read_bytes()[:-1] + b"!")
        _, said, more = judge(top, manifest, content, kind)
        expect(said != "[]", f"{kind}: the damage went unnoticed")
    print(f"{kind}: {verdicts.count('same')} read as usual, {verdicts.count('refused')} refused")
    return "misread" not in verdicts + more


def main():
    expect(all([check_kind(kind) for kind in sys.argv[1:] or KINDS]), "some were misread")


if __name__ == "__main__":
    harness.main(main)
