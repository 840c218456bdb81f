"""The fuzz targets. Each lays out a model folder from the fixtures, and gives its seeds."""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1]))

import forge

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
COMMIT = "c" * 40


class Target(NamedTuple):
    """harness.h says what files and mode mean."""

    files: list[str]
    seeds: list[bytes]
    mode: str = "plain"
    environment: tuple[tuple[str, str], ...] = ()


def fixtures(*patterns):
    return [path.read_bytes() for glob in patterns for path in sorted(FIXTURES.glob(glob))]


def copy(folder, fixture):
    folder.mkdir(parents=True, exist_ok=True)
    for path in (FIXTURES / fixture).iterdir():
        shutil.copyfile(path, folder / path.name)


def put(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(encode(content))


def encode(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def compact(text):
    return encode(json.loads(text))


def model(folder, name="model.safetensors"):
    """Puts a small checkpoint there, and returns its size and SHA-256."""
    [content] = fixtures("safetensors/model.safetensors")
    put(folder, name, content)
    return len(content), hashlib.sha256(content).hexdigest()


def one_file(name, *patterns):
    def target(folder, weightfs):
        put(folder, name, b"")
        return Target([name], fixtures(*patterns))

    return target


def one_of(folder, seeds):
    """Several files, each with its seeds, of which the first is its usual content."""
    for name, contents in seeds.items():
        put(folder, name, contents[0])
    chosen = [bytes([i]) + encode(seed) for i, some in enumerate(seeds.values()) for seed in some]
    return Target(list(seeds), chosen if len(seeds) > 1 else [seed[1:] for seed in chosen])


def tensor_cache(folder, weightfs):
    copy(folder, "tvm")
    put(folder, "mlc-chat-config.json", {"quantization": "q4f16_1"})
    seeds = [compact(text) for text in fixtures("tvm*/tensor-cache*.json")]
    # Without its digests, a changed index is still served.
    seeds += [seed.replace(b'"md5sum"', b'"other"') for seed in seeds]
    size = (folder / "params_shard_0.bin").stat().st_size
    for dtype, count in (("uint8", size), ("int4", size), ("float4_e2m1fnx2", size)):
        flat = {"name": "flat", "shape": [count], "dtype": dtype, "nbytes": size, "format": "raw"}
        seeds.append(encode({"records": [flat | {"dataPath": "params_shard_0.bin"}]}))
    return Target(["tensor-cache.json"], seeds)


def tfjs(folder, weightfs):
    copy(folder, "tfjs")
    copy(folder, "tfjs-quantised")
    seeds = [compact(text) for text in fixtures("tfjs*/model.json")]
    seeds.append(encode(json.loads(seeds[0])["weightsManifest"]))
    return Target(["model.json"], seeds)


def onnx(folder, weightfs):
    copy(folder, "onnx")
    sha1 = hashlib.sha1((folder / "model.onnx.data").read_bytes()).hexdigest()
    summed = (2, [2], forge.external(location="model.onnx.data", checksum=sha1))
    forge.onnx(folder / "model.onnx", a=summed, b=summed, unpacked=(1, [2], b"%abcd%efgh"))
    sparse = forge.field(7, forge.field(15, forge.field(1, forge.field(8, b"sparse"))))
    forged = (folder / "model.onnx").read_bytes() + sparse
    return Target(["model.onnx"], [forged, *fixtures("onnx*/*.onnx")])


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def stored_zip(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return path.read_bytes()


def pytorch(folder, weightfs):
    """Whole files. One seed has TorchScript's sources stored, where mutations can reach them."""
    script = stored_zip(folder / "model.pt", members(FIXTURES / "torch-kinds/script.pt"))
    seeds = fixtures("torch-kinds/*", "torch-rare/*", "torch-unsupported/*")
    return Target(["model.pt"], [script, *seeds])


def pickle(folder, weightfs):
    """The pickle alone, free to change its length, in a zip with some storages and sources."""
    paths = [path for path in sorted(FIXTURES.glob("torch*/*")) if zipfile.is_zipfile(path)]
    contents, room = {"data.pkl": b""}, 8192
    for name in ("script", "protocol-2", "views"):
        contents |= members(FIXTURES / f"torch-kinds/{name}.pt")
    content = stored_zip(folder / "model.pt", contents | {"data.pkl": b"?" * room})
    seeds = [members(path)["data.pkl"] for path in paths]
    view = forge.view(0, [2], [1], count=len(contents["data/0"]))
    seeds.append(b"ccollections\nOrderedDict\n]](U\1w" + view + b"ea\x85R.")
    seeds.append(forge.view(0, [2**20, 2**9], [0, 0], count=len(contents["data/0"])) + b".")
    return Target(["model.pt"], seeds, f"splice:{content.index(b'?' * room)}:{room}")


def manifest(folder, weightfs):
    """The JSON manifests, which are told apart by their shape."""
    size, digest = model(folder, "step_1/model.safetensors")
    model(folder, "step_2/model.safetensors")
    put(folder, "data/part-0.parquet", b"rows")
    put(folder, "manifest.json", b"")
    path = "step_1/model.safetensors"
    file = {"path": path, "bytes": size, "sha256": digest}
    packed = base64.b64encode(bytes.fromhex(digest)).decode()
    listed = {"checkpoint": file, "assets": [file], "tensor_count_verified": 3}
    release = {"format_version": 1, "checkpoints": [listed], "total_checkpoint_bytes": size}
    steps = [{"step": step, "path": f"/elsewhere/step_{step}"} for step in (1, 2)]
    average = {"method": "simple", "num_checkpoints": 2, "step_range": [1, 2]}
    rank = {"rank": 0, "owned_shards": ["data/part-0.parquet"], "splits": {"train": 3}}
    config = {"world_size": 1, "source_shards": 1, "expected_valid_samples": 3}
    config |= {"expected_configs": 1, "source_root": "/data", "revision": "r", "a_sha256": digest}
    dataset = {"samples": 3, "splits": {"train": 3}, "config_splits": {"c": {"train": 3}}}
    dataset |= {"schema": "s", "group_leakage": {"train": 0}, "rank_stats": [rank]}
    seeds = [
        release | {"complete": True},
        release | {"complete": False, "format_version": "2", "checkpoints": [listed, {}]},
        {"files": {path: {"size": -1, "sha256": digest}, "b": {"size": 1, "blake3": digest}}},
        average | {"checkpoints": [*steps, {"step": 3}]},
        average | {"checkpoints": steps, "step_range": [0, 9], "method": "ema"},
        dataset | {"samples": 4, "rank_stats": [rank, rank | {"owned_shards": [1]}, rank]},
        {"files": [file, {"name": "absent", "sizeBytes": "1e3", "digest": f"sha256:{digest}"}]},
        {"algorithm": "sha256", "files": {path: digest}},
        [
            {"path": path, "integrity": f"sha256-{packed}"},
            {"path": "data", "size": 0, "isDir": True},
        ],
        [{"path": path, "size": size, "oid": COMMIT, "lfs": {"oid": digest, "size": size}}],
        average | {"checkpoints": steps},
        average | {"checkpoints": [step["path"] for step in steps]},
        dataset | {"config": config},
    ]
    return Target(["manifest.json"], [*map(encode, seeds), json.dumps(seeds[1]).encode("utf-16")])


def checksums(folder, weightfs):
    name = "model.safetensors"
    _, digest = model(folder)
    md5 = hashlib.md5((folder / name).read_bytes()).hexdigest()
    gnu = f"{digest}  {name}\n"
    lists = [gnu, f"\\{digest} *a\\nb\r\n# note\n", f"SHA256 ({name}) = {digest.upper()}\n"]
    lists += [f"SHA2-256(./{name})= {digest}\n", gnu.encode("utf-16"), gnu.encode("utf-8-sig")]
    lists.append(f"-----BEGIN PGP SIGNED MESSAGE-----\n\n{gnu}-----BEGIN PGP SIGNATURE-----\n")
    seeds = {"SHA256SUMS": lists, "checklist.chk": [f"{md5}  {name}\n"], f"{name}.sha256": [digest]}
    seeds["manifest.jsonl"] = [2 * f"{json.dumps({'path': name, 'sha256': digest})}\n\n"]
    return one_of(folder, seeds)


def signature(statement):
    return {"dsseEnvelope": {"payload": base64.b64encode(encode(statement)).decode()}}


def indexes(folder, weightfs):
    """What sits beside weights: a weight map, a signature, MLC's scheme, a download record."""
    copy(folder, "torch-sharded")
    name = sorted(folder.glob("*.bin"))[0].name
    content = (folder / name).read_bytes()
    digest = hashlib.sha256(content).hexdigest()

    def statement(method, resource, algorithm):
        resources = [{"name": resource, "algorithm": algorithm, "digest": digest}]
        return {
            "predicateType": "https://model_signing/signature/v1.0",
            "subject": [{"name": "model"}],
            "predicate": {"serialization": {"method": method}, "resources": resources},
        }

    old = {
        "predicateType": "https://model_signing/Digests/v0.1",
        "subject": [{"name": name, "digest": {"sha256": digest}}],
    }
    sharded = statement("shards", f"{name}:0:{len(content)}", "sha256-sharded-1000000")
    sharded["predicate"]["resources"] *= 2
    seeds = {
        "pytorch_model.bin.index.json": fixtures("torch-sharded/*.json"),
        "model.sig": [signature(s) for s in (statement("files", name, "sha256"), sharded, old)],
        "mlc-chat-config.json": [{"quantization": "q0f16"}],
        "config.json": [{"model_type": "gpt2", "transformers_weights": "other.safetensors"}],
        f".cache/huggingface/download/{name}.metadata": [f"{COMMIT}\n{digest}\n1.5\n"],
    }
    return one_of(folder, seeds)


def stores(folder, weightfs):
    """Content-addressed stores: an OCI layout, Ollama's, and Hugging Face's cache."""
    repository = "models--a--b"
    size, digest = model(folder, f"{repository}/snapshots/{COMMIT}/model.safetensors")
    model(folder, f"oci/blobs/sha256/{digest}")
    model(folder, f"ollama/blobs/sha256-{digest}")
    put(folder, "oci/oci-layout", {"imageLayoutVersion": "1.0.0"})
    blob = {"digest": f"sha256:{digest}", "size": size}
    layer = blob | {"mediaType": "application/vnd.cncf.model.weight.v1.raw"}
    layer["annotations"] = {"org.cncf.model.filepath": "model.safetensors"}
    image = encode({"schemaVersion": 2, "config": blob, "layers": [layer]})
    image_digest = hashlib.sha256(image).hexdigest()
    descriptor = {"digest": f"sha256:{image_digest}", "size": len(image)}
    descriptor["annotations"] = {"org.opencontainers.image.ref.name": "tag"}
    kinds = ("model", "tensor", "params", "license", "weight.tar")
    layers = [blob | {"mediaType": f"application/vnd.ollama.image.{kind}"} for kind in kinds]
    tree = {"model.safetensors": {"size": size, "lfs_sha256": digest, "blob_id": COMMIT}}
    seeds = {
        "oci/index.json": [{"schemaVersion": 2, "manifests": [descriptor] * n} for n in (1, 2)],
        f"oci/blobs/sha256/{image_digest}": [image],
        "ollama/manifests/host/library/tiny/latest": [{"schemaVersion": 2, "layers": layers}],
        f"{repository}/trees/{COMMIT}.json": [{"format_version": 1, "files": tree}],
        f"{repository}/refs/main": [COMMIT],
    }
    return one_of(folder, seeds)


def seal(folder, weightfs):
    model(folder)
    put(folder, "two blocks", bytes(70000))
    subprocess.run([weightfs, "seal", folder, "-o", "cache=none"], check=True, capture_output=True)
    return Target(["weightfs.seal"], [(folder / "weightfs.seal").read_bytes()], "seal")


def receipt(folder, weightfs):
    """Zeros leave the receipt as it is, and one of these lengths is its own."""
    _, digest = model(folder)
    put(folder, "SHA256SUMS", f"{digest}  model.safetensors\n")
    return Target(["../cache"], [bytes(length) for length in range(96, 264, 8)], "receipt")


TARGETS = {
    "pickle": pickle,
    "pytorch": pytorch,
    "onnx": onnx,
    "gguf": one_file("model.gguf", "gguf*/*.gguf"),
    "npz": one_file("model.npz", "npz*/*.npz"),
    "safetensors": one_file("model.safetensors", "safetensors*/*.safetensors"),
    "tensor-cache": tensor_cache,
    "tfjs": tfjs,
    "manifest": manifest,
    "checksums": checksums,
    "indexes": indexes,
    "stores": stores,
    "seal": seal,
    "receipt": receipt,
}
