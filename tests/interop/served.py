"""Compares what a mount serves with what a library reads."""

import hashlib
import json

from reference import Reference


def file_digest(path):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def assert_serves(folder, references):
    """The checkpoint in this folder has exactly these tensors: names, types, shapes and bytes."""
    expected = sorted(references)
    entries = json.loads((folder / "index.json").read_text())["tensors"]
    served = sorted(
        Reference(t["name"], t["dtype"], t["shape"], file_digest(folder / "params" / t["file"]))
        for t in entries
    )
    assert expected and served == expected
    assert len(list((folder / "params").iterdir())) == len(expected)
    print(f"{len(served)} tensors, {sum(t['bytes'] for t in entries):,} bytes: all equal")


def status(point):
    return json.loads((point / "status.json").read_text())


def states(point):
    return {file["path"]: file["state"] for file in status(point)["files"]}
