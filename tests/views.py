#!/usr/bin/env python3
"""Tools for the tests of the computed views. They need only the standard library.

views.py list FOLDER VIEW       what a view holds, as in fixtures/views-expected
views.py ranges FOLDER          compare reads of random ranges with whole reads, for every file
views.py large FOLDER           write checkpoints that take many reads and every kind of reader
views.py pixels FILE            a PNG's width and height, and the RGB of each pixel, as JSON
views.py write FILE SPEC...     write safetensors from specs such as "bias f32 [2] 1 nan"
"""

import ast
import json
import math
import os
import random
import struct
import sys
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "stress"))

import writers  # noqa: E402

SAFETENSORS_NAMES = {"F8_E4M3": "f8_e4m3fn"}
PACKING = {"f64": "d", "f32": "f", "f16": "e", "i64": "q", "u64": "Q", "i8": "b", "c64": "f"}


def read_npy(path):
    data = path.read_bytes()
    assert data[:8] == b"\x93NUMPY\x01\x00", path
    start = 10 + struct.unpack_from("<H", data, 8)[0]
    header = ast.literal_eval(data[10:start].decode("latin-1"))
    assert start % 64 == 0 and header["fortran_order"] is False, path
    order, kind, size = header["descr"][0], header["descr"][1], int(header["descr"][2:])
    assert order == ("|" if size == 1 else "<"), path
    dtype = "bool" if kind == "b" else f"{kind}{8 * size}"
    return path.stem, dtype, header["shape"], data[start:]


def read_safetensors(path):
    data = path.read_bytes()
    position = start = 8 + struct.unpack_from("<Q", data)[0]
    table = json.loads(data[8:start])
    assert table.pop("__metadata__")["format"] == "pt"
    for name, entry in sorted(table.items(), key=lambda item: item[1]["data_offsets"]):
        begin, end = (start + offset for offset in entry["data_offsets"])
        count = math.prod(entry["shape"])
        assert begin == position, f"a hole or an overlap before {name}"
        assert end - begin < max(count, 1) or begin % ((end - begin) // count) == 0, name
        dtype = SAFETENSORS_NAMES.get(entry["dtype"], entry["dtype"].lower())
        yield name, dtype, entry["shape"], data[begin:end]
        position = end
    assert position == len(data)


def read_folder(shards):
    """Several shards must have an index that says where each tensor is, and how large all are."""
    tensors = [(path.name, tensor) for path in shards for tensor in read_safetensors(path)]
    if len(shards) > 1:
        (path,) = shards[0].parent.glob("*.safetensors.index.json")
        index = json.loads(path.read_text())
        assert index["weight_map"] == {tensor[0]: shard for shard, tensor in tensors}
        assert index["metadata"]["total_size"] == sum(len(tensor[3]) for _, tensor in tensors)
    return [tensor for _, tensor in tensors]


def print_pixels(path):
    data, at, chunks = Path(path).read_bytes(), 8, {}
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    while b"IEND" not in chunks:
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        assert data[end : end + 4] == struct.pack(">I", zlib.crc32(data[at + 4 : end])), kind
        chunks[kind] = chunks.get(kind, b"") + data[at + 8 : end]
        at = end + 4
    assert at == len(data), "bytes follow the end"
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    lines, palette = zlib.decompress(chunks[b"IDAT"]), chunks[b"PLTE"]
    assert len(lines) == height * (width + 1) and not any(lines[:: width + 1])
    colours = [list(palette[i : i + 3]) for i in range(0, len(palette), 3)]
    rows = [
        [colours[i] for i in lines[y + 1 : y + 1 + width]] for y in range(0, len(lines), width + 1)
    ]
    json.dump({"width": width, "height": height, "rows": rows}, sys.stdout)


def list_view(folder, view):
    """Raw files have no shape of their own, so "-" stands for it."""
    paths = sorted(Path(folder, view).iterdir())
    if view == "safetensors":
        tensors = read_folder([path for path in paths if path.suffix == ".safetensors"])
    elif view == "npy":
        tensors = map(read_npy, paths)
    else:
        tensors = ((path.stem, path.suffix[1:], None, path.read_bytes()) for path in paths)
    for name, dtype, shape, data in tensors:
        text = "-" if shape is None else json.dumps(shape).replace(" ", "")
        print(view, name, dtype, text, writers.sha256(data), sep="\t")


def check_ranges(folder):
    rng = random.Random(int(os.environ.get("SEED", "1")))
    paths = sorted(p for p in Path(folder).rglob("*") if p.is_file() and p.name != "status.json")
    for path in paths:
        # Without O_DIRECT the kernel would ask for whole pages, and only once.
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
        size = os.fstat(descriptor).st_size
        pieces = []
        for _ in range(25 if size > 4096 else 6):
            length = rng.randrange(1 << rng.randrange(1, 20)) + 1
            offset = rng.choice([rng.randrange(size + 1)] * 5 + [max(0, size - length + 3)])
            pieces.append((offset, length, os.pread(descriptor, length, offset)))
        os.close(descriptor)
        whole = path.read_bytes()
        assert len(whole) == size, f"{path} has {len(whole)} bytes, and says {size}"
        for offset, length, piece in pieces:
            assert piece == whole[offset : offset + length], f"{path}: {length} at {offset}"
    print(len(paths), "files")


def write_large(folder):
    rng, folder = random.Random(1), Path(folder)

    def tensor(name, dtype, *shape):
        return writers.random_tensor(rng, name, dtype, shape)

    def view(name, shape, strides):
        storage = rng.randbytes(2 * 400_000)
        return writers.Tensor(name, "f16", shape, b"", (storage, 3, strides))

    for step in (1, 2, 3):
        tensors = [tensor("w", "bf16", 301, 517), tensor("odd", "u8", 7), tensor("x", "f64", 9001)]
        writers.put(folder / f"step_{step}/model.safetensors", writers.safetensors(tensors))
    members = [{"path": f"step_{step}", "step": step} for step in (1, 2, 3)]
    writers.put_json(folder / "average.json", {"method": "simple", "checkpoints": members})

    views = [view("transposed", (601, 499), (1, 601)), view("gaps", (300, 50), (1301, 3))]
    writers.put_torch(folder / "strided.pt", views)
    writers.put_torch(folder / "deflated.pt", [*views, tensor("t", "i32", 100_003)], deflate=True)

    blocks = writers.gguf_start(1, 0) + writers.gguf_info("q6_k", (401, 768), 14, 0)
    padding = bytes(-len(blocks) % 32)
    writers.put(folder / "blocks.gguf", blocks + padding + rng.randbytes(401 * 3 * 210))

    packed = [tensor("a.q_weight", "u32", 92, 501), tensor("a.q_scale", "f16", 23, 501)]
    writers.put_tensor_cache(folder / "mlc", [packed])
    writers.put_json(folder / "mlc/mlc-chat-config.json", {"quantization": "q4f16_0"})


def write_tensors(path, *specs):
    """The values of a spec are repeated until they fill its shape."""
    table, body = {}, b""
    for spec in specs:
        name, dtype, shape, *words = spec.split()
        if dtype == "__metadata__":
            table[dtype] = {name: shape}
            continue
        values = [int(word) if dtype[0] in "iu" else float(word) for word in words]
        count = math.prod(json.loads(shape)) * (2 if dtype == "c64" else 1)
        data = struct.pack(f"<{len(values)}{PACKING[dtype]}", *values)
        data *= count // len(values) if values else 0
        offsets = [len(body), len(body) + len(data)]
        table[name] = {"dtype": dtype.upper(), "shape": json.loads(shape), "data_offsets": offsets}
        body += data
    writers.put(Path(path), writers.safetensors_header(table) + body)


if __name__ == "__main__":
    tools = {
        "list": list_view,
        "ranges": check_ranges,
        "large": write_large,
        "pixels": print_pixels,
        "write": write_tensors,
    }
    tools[sys.argv[1]](*sys.argv[2:])
