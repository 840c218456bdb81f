"""Writes the files that no library would: damaged ones, and those of writers long gone.

"forge" in formats.bash runs its standard input with these names at hand.
"""

import hashlib
import json
import struct
import zipfile
from pathlib import Path


def listing(folder, mount):
    """Prints what a folder's mount serves, as in fixtures/expected/, and checks each offset."""
    checkpoints = Path(mount) / "checkpoints"
    for index in checkpoints.rglob("index.json"):
        for tensor in json.loads(index.read_text())["tensors"]:
            data = (index.parent / "params" / tensor["file"]).read_bytes()
            assert len(data) == tensor["bytes"] and tensor["file"].endswith(f".{tensor['dtype']}")
            if tensor["offset"] is not None:
                source = Path(folder, tensor["source"]).read_bytes()
                assert source[tensor["offset"] :].startswith(data), tensor
            shape = json.dumps(tensor["shape"]).replace(" ", "")
            fields = tensor["name"], tensor["dtype"], shape, hashlib.sha256(data).hexdigest()
            print(index.parent.relative_to(checkpoints), *fields, sep="\t")


def replace(path, old, new):
    """Replaces the one place where a file has these bytes."""
    data = Path(path).read_bytes()
    assert data.count(old) == 1, f"{old} is in {path} {data.count(old)} times"
    Path(path).write_bytes(data.replace(old, new))


def safetensors(path, records, data):
    """records is a list of (name, dtype, shape, begin, end)."""
    members = [
        f"{json.dumps(name)}:{json.dumps({'dtype': dtype, 'shape': shape, 'data_offsets': span})}"
        for name, dtype, shape, *span in records
    ]
    header = ("{" + ",".join(members) + "}").encode()
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + data)


def named(path, *names):
    """A safetensors file in which the tensor of each name is one byte: a, b, c and so on."""
    records = [(name, "U8", [1], i, i + 1) for i, name in enumerate(names)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    safetensors(path, records, bytes(range(97, 97 + len(names))))


def gguf(path, tensors, data, version=3):
    """tensors is a list of (name, dimensions, type, offset)."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), 0)
    for name, dimensions, kind, offset in tensors:
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack(f"<I{len(dimensions)}QIQ", len(dimensions), *dimensions, kind, offset)
    Path(path).write_bytes(header + bytes(-len(header) % 32) + data)


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def npy(header, data):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def text(string):
    """A pickled string."""
    return b"X" + struct.pack("<I", len(string)) + string.encode()


def view(offset, shape, strides, key="0", count=8):
    """A pickled view of a storage of bytes."""

    def number(value):
        return b"\x8a\x08" + struct.pack("<q", value)

    def numbers(values):
        return b"(" + b"".join(map(number, values)) + b"t"

    storage = text("storage") + b"ctorch\nByteStorage\n" + text(key) + text("cpu") + number(count)
    arguments = b"(" + storage + b"tQ" + number(offset) + numbers(shape) + numbers(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"\x89}tR"


def checkpoint(path, **values):
    """A dict of pickled values, with the storage "0" holding abcdefgh."""
    items = b"".join(text(key) + value for key, value in values.items())
    write_zip(path, {"a/data.pkl": b"\x80\2}(" + items + b"u.", "a/data/0": b"abcdefgh"})


def field(number, value):
    """A protobuf field: a varint, or bytes."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def onnx(path, **tensors):
    """Initializers, each given as (type, dimensions, further fields)."""
    protos = [
        rest + field(8, name.encode()) + field(2, kind) + b"".join(field(1, n) for n in dimensions)
        for name, (kind, dimensions, rest) in tensors.items()
    ]
    Path(path).write_bytes(field(1, 8) + field(7, b"".join(field(5, proto) for proto in protos)))


def external(**settings):
    pairs = (field(1, key.encode()) + field(2, value.encode()) for key, value in settings.items())
    return b"".join(field(13, pair) for pair in pairs) + field(14, 1)
