"""Writes one small model in any of the layouts that carry digests.

    make_model.py LAYOUT DIRECTORY WANT

The tensors are the same, unless a layout returns its own, and their bytes go to WANT/NAME.f32. The
three large ones span several 64 KiB blocks each, so the middle of one shares no block with another.
"""

import base64
import hashlib
import json
import random
import sys
from pathlib import Path

import writers
from writers import put, put_json, sha256


def marked_tensor(name, elements):
    """Random, but for some text in its middle by which a test can find it in a file."""
    mark = f"the centre of {name}".encode()
    data = bytearray(random.Random(name).randbytes(4 * elements))
    data[2 * elements : 2 * elements + len(mark)] = mark
    return writers.Tensor(name, "f32", (elements,), bytes(data))


ELEMENTS = {"first": 2560, "early": 50000, "middle": 50000, "late": 50000, "last": 2560}
TENSORS = [marked_tensor(name, elements) for name, elements in ELEMENTS.items()]
SHARDS = [TENSORS[:2], TENSORS[2:3], TENSORS[3:]]
WEIGHTS = writers.safetensors(TENSORS)
CONFIG = b'{"model_type": "example"}\n'
FILES = {"config.json": CONFIG, "model.safetensors": WEIGHTS}
COMMIT = "0123456789abcdef" * 2 + "01234567"


def plain(top):
    for name, data in FILES.items():
        put(top / name, data)


def shards(top):
    put(top / "config.json", CONFIG)
    writers.put_safetensors_shards(top, SHARDS)


def tensor_cache(top):
    writers.put_tensor_cache(top, SHARDS)


def tensor_cache_unhashed(top):
    writers.put_tensor_cache(top, SHARDS, md5=False)


def formats(top):
    """Each is a checkpoint that is named after its file's stem."""
    put(top / "gguf.gguf", writers.gguf(TENSORS))
    writers.put_torch(top / "torch.pt", TENSORS)
    writers.put_torch(top / "deflated.pt", TENSORS, deflate=True)
    writers.put_zip(top / "npz.npz", [(f"{t.name}.npy", writers.npy(t)) for t in TENSORS])


def average(top):
    steps = [1, 2]
    for step in steps:
        put(top / f"step_{step}/model.safetensors", WEIGHTS)
    members = [{"path": f"/runs/step_{step}", "step": step} for step in steps]
    put_json(
        top / "average.json", {"method": "simple", "num_checkpoints": 2, "checkpoints": members}
    )


def ten_thousand_shards(top):
    """The tensors are named by number, and hold their own number."""
    tensors = (writers.Tensor(f"{n:05}", "u8", (6,), b"%05d\n" % n) for n in range(10000))
    writers.put_tensor_cache(top, [[tensor] for tensor in tensors])


def git_blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def etag(name):
    return sha256(WEIGHTS) if name == "model.safetensors" else git_blob_id(FILES[name])


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def put_hub(top):
    repository = top / "models--org--name"
    put(repository / "refs/main", COMMIT)
    put(repository / "blobs" / f"{'f' * 64}.incomplete", b"unfinished")
    for name, data in FILES.items():
        put(repository / "blobs" / etag(name), data)
        link(repository / "snapshots" / COMMIT / name, f"../../blobs/{etag(name)}")
    return repository


def hub(top):
    put_hub(top)


def hub_shared_store(top):
    """The blob is itself a link, to a name that looks like a SHA-256 and is not the file's."""
    blob = put_hub(top) / "blobs" / sha256(WEIGHTS)
    shared = f"blobs/ab/{'ab' * 32}"
    put(top / "blobs/.huggingface-shared-blobs", b"")
    put(top / shared, WEIGHTS)
    blob.unlink()
    link(blob, f"../../{shared}")


def tree_list():
    files = {
        name: {"size": len(data), "blob_id": git_blob_id(data)} for name, data in FILES.items()
    }
    files["model.safetensors"].update(
        blob_id="1" * 40, lfs_sha256=sha256(WEIGHTS), lfs_size=len(WEIGHTS)
    )
    files["never-downloaded.txt"] = {"size": 1, "blob_id": "2" * 40}
    return {"format_version": 1, "files": files}


def hub_without_links(top):
    repository = top / "models--org--name"
    put(repository / "refs/main", COMMIT)
    plain(repository / "snapshots" / COMMIT)
    put_json(repository / "trees" / f"{COMMIT}.json", tree_list())


def local_dir(top):
    plain(top)
    for name in FILES:
        record = f"{COMMIT}\n{etag(name)}\n{(top / name).stat().st_mtime + 0.01}\n"
        put(top / ".cache/huggingface/download" / f"{name}.metadata", record)


def descriptor(top, blob_path, media_type, data, **more):
    put(top / blob_path.format(sha256(data)), data)
    return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data), **more}


def ollama(top):
    def layer(media_type, data):
        return descriptor(top, "blobs/sha256-{}", media_type, data)

    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": layer("application/vnd.docker.container.image.v1+json", CONFIG),
        "layers": [
            layer("application/vnd.ollama.image.model", writers.gguf(TENSORS)),
            layer("application/vnd.ollama.image.template", b"{{ .Prompt }}"),
        ],
    }
    put_json(top / "manifests/registry.example/library/tiny/latest", manifest)


def modelpack(top):
    def blob(media_type, data, **more):
        return descriptor(top, "blobs/sha256/{}", media_type, data, **more)

    def layer(kind, name):
        media_type = f"application/vnd.cncf.model.{kind}.v1.raw"
        return blob(media_type, FILES[name], annotations={"org.cncf.model.filepath": name})

    manifest_type = "application/vnd.oci.image.manifest.v1+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": manifest_type,
        "artifactType": "application/vnd.cncf.model.manifest.v1+json",
        "config": blob("application/vnd.cncf.model.config.v1+json", b"{}"),
        "layers": [layer("weight", "model.safetensors"), layer("weight.config", "config.json")],
    }
    put_json(top / "oci-layout", {"imageLayoutVersion": "1.0.0"})
    listed = blob(manifest_type, json.dumps(manifest).encode())
    put_json(top / "index.json", {"schemaVersion": 2, "manifests": [listed]})


def files_map(top):
    plain(top)
    digests = {name: sha256(data) for name, data in FILES.items()}
    put_json(top / "integrity.json", {"algorithm": "sha256", "files": digests})


def put_signature(top, predicate_type, subject, predicate):
    plain(top)
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subject,
        "predicateType": predicate_type,
        "predicate": predicate,
    }
    envelope = {
        "payload": base64.b64encode(json.dumps(statement).encode()).decode(),
        "payloadType": "application/vnd.in-toto+json",
        "signatures": [{"sig": "AAAA"}],
    }
    bundle_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
    put_json(top / "model.sig", {"mediaType": bundle_type, "dsseEnvelope": envelope})


def put_resources(top, serialization, algorithm, pieces):
    resources = [
        {"name": name, "algorithm": algorithm, "digest": sha256(data)} for name, data in pieces
    ]
    whole = sha256(b"".join(bytes.fromhex(resource["digest"]) for resource in resources))
    subject = [{"name": "model", "digest": {"sha256": whole}}]
    predicate = {"resources": resources, "serialization": {"hash_type": "sha256", **serialization}}
    put_signature(top, "https://model_signing/signature/v1.0", subject, predicate)


def signature(top):
    put_resources(top, {"method": "files"}, "sha256", FILES.items())


def signature_of_ranges(top, skipped_start=None):
    size = 250000
    pieces = [
        (f"{name}:{start}:{min(start + size, len(data))}", data[start : start + size])
        for name, data in FILES.items()
        for start in range(0, len(data), size)
        if start != skipped_start
    ]
    put_resources(top, {"method": "shards", "shard_size": size}, f"sha256-sharded-{size}", pieces)


def signature_with_a_gap(top):
    signature_of_ranges(top, skipped_start=250000)


def signature_old(top):
    subject = [{"name": name, "digest": {"sha256": sha256(data)}} for name, data in FILES.items()]
    put_signature(top, "https://model_signing/Digests/v0.1", subject, {})


def large(top):
    """A tensor of 32 MiB between two small ones."""
    tensors = [TENSORS[0], marked_tensor("middle", 8 << 20), TENSORS[-1]]
    put(top / "model.safetensors", writers.safetensors(tensors))
    return tensors


def many_shards(top):
    """Eight shards of 32 tensors of 128 KiB, in which t10 lies far from t1."""
    tensors = [marked_tensor(f"t{number}", 32 << 10) for number in range(256)]
    writers.put_safetensors_shards(top, [tensors[at : at + 32] for at in range(0, 256, 32)])
    return tensors


def main():
    layout, top, want = sys.argv[1:]
    for tensor in globals()[layout](Path(top)) or TENSORS:
        put(Path(want) / tensor.file, tensor.data)


if __name__ == "__main__":
    main()
