#!/usr/bin/env python3
"""Tools for the tests of derived checkpoints. They need only the standard library.

tensors.py close FOLDER EXPECTED      FOLDER has exactly the tensors of a float32 safetensors file
tensors.py edit FILE STATEMENT...     Python that changes t, a dict of Tensor, and the dict meta
tensors.py gguf FILE KEY=VALUE... NAME:SHAPE...     float32 tensors that count up from 0
"""

import array
import json
import math
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "stress"))

import writers  # noqa: E402


def Tensor(dtype, shape, data):
    return SimpleNamespace(dtype=dtype, shape=shape, data=bytearray(data))


def read(path):
    data = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    table = json.loads(data[8:start])
    table.pop("__metadata__", None)
    return {
        name: Tensor(entry["dtype"], entry["shape"], data[start:][slice(*entry["data_offsets"])])
        for name, entry in table.items()
    }


def close(folder, expected):
    wanted = read(expected)
    listed = json.loads(Path(folder, "index.json").read_text())["tensors"]
    shapes = {entry["name"]: entry["shape"] for entry in listed}
    assert wanted and shapes == {name: tensor.shape for name, tensor in wanted.items()}, shapes
    for name, tensor in wanted.items():
        served = array.array("f", Path(folder, "f32", f"{name}.f32").read_bytes())
        for got, want in zip(served, array.array("f", tensor.data), strict=True):
            assert math.isclose(got, want, rel_tol=1e-6, abs_tol=1e-6), (name, got, want)


def edit(path, *statements):
    tensors, meta, body = read(path), {}, b""
    exec("\n".join(statements), {"t": tensors, "meta": meta, "Tensor": Tensor, "struct": struct})
    table = {"__metadata__": {key: json.dumps(x) for key, x in meta.items()}} if meta else {}
    for name, tensor in tensors.items():
        offsets = [len(body), len(body) + len(tensor.data)]
        table[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        body += tensor.data
    writers.put(Path(path), writers.safetensors_header(table) + body)


def gguf(path, *words):
    pairs = [word.split("=") for word in words if "=" in word]
    tensors = [word.split(":") for word in words if "=" not in word]
    header, body = writers.gguf_start(len(tensors), len(pairs)), b""
    for key, value in pairs:
        number = struct.pack("<II", 4, int(value)) if value.isdigit() else None
        header += writers.gguf_string(key) + (number or b"\x08\0\0\0" + writers.gguf_string(value))
    for name, shape in ((name, json.loads(shape)) for name, shape in tensors):
        header += writers.gguf_info(name, shape, 0, len(body))
        body += array.array("f", range(math.prod(shape))).tobytes()
        body += bytes(-len(body) % 32)
    writers.put(Path(path), header + bytes(-len(header) % 32) + body)


if __name__ == "__main__":
    {"close": close, "edit": edit, "gguf": gguf}[sys.argv[1]](*sys.argv[2:])
