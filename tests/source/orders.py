"""Tools for orders.bats. Each block of 128 KiB of the tensor w begins with its own offset.

orders.py zstd|chunks|plain|deflated|transposed FOLDER MIB     the transposed one is all zeros
orders.py read FILE backwards|random                           all blocks, or 48 of them
"""

import os
import pickle
import random
import struct
import sys
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "stress"))

import writers  # noqa: E402

BLOCK = 128 << 10


def block_at(offset):
    return struct.pack("<Q", offset).ljust(BLOCK, b"\0")


def put_orbax_metadata(folder, size, chunk, compressor=None):
    key = {"key_metadata": [{"key": "w", "key_type": 2}]}
    tree = {"('w',)": key | {"value_metadata": {"value_type": "jax.Array"}}}
    writers.put_json(folder / "_METADATA", {"use_zarr3": False, "tree_metadata": tree})
    array = {"shape": [size // 4], "chunks": [chunk // 4], "dtype": "<u4", "order": "C"}
    array |= {"compressor": compressor, "zarr_format": 2}
    writers.put_json(folder / "w/.zarray", array | {"fill_value": None, "filters": None})


def chunks(folder, size):
    """An Orbax array with a file for each block."""
    put_orbax_metadata(folder, size, BLOCK)
    for at in range(0, size, BLOCK):
        writers.put(folder / f"w/{at // BLOCK}", block_at(at))


def zstd(folder, size):
    """An Orbax array in one frame of raw blocks, whose zeros are holes."""
    put_orbax_metadata(folder, size, size, {"id": "zstd", "level": 1})
    with (folder / "w/0").open("wb") as file:
        file.write(b"\x28\xb5\x2f\xfd\x80\x48" + struct.pack("<I", size))
        for at in range(0, size, BLOCK):
            file.write((BLOCK << 3 | (at + BLOCK == size)).to_bytes(3, "little") + block_at(at)[:8])
            file.seek(BLOCK - 8, os.SEEK_CUR)
        file.truncate()


def plain(folder, size):
    data = b"".join(map(block_at, range(0, size, BLOCK)))
    tensor = writers.Tensor("w", "u32", (size // 4,), data)
    writers.put(folder / "model.safetensors", writers.safetensors([tensor]))


def deflated(folder, size):
    """At level 0, so that the file is as large as the array."""
    data = b"".join(map(block_at, range(0, size, BLOCK)))
    folder.mkdir()
    with zipfile.ZipFile(folder / "model.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as file:
        file.writestr("w.npy", writers.npy(writers.Tensor("w", "u32", (size // 4,), data)))


def transposed(folder, size):
    """In the layout before PyTorch 1.6, which has no CRC that would have it read whole."""
    rows, count = 4096, size // 4
    tensor = writers.pickle_tensor("i32", "0", count, 0, (rows, count // rows), (1, rows))
    parts = [pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
    parts += [b"\x80\2}" + writers.pickle_text("w") + tensor.replace(b"tQ", b"NtQ") + b"s."]
    parts += [pickle.dumps(["0"], 2), struct.pack("<q", count), bytes(size)]
    writers.put(folder / "model.pt", b"".join(parts))


def read(path, order):
    offsets = list(range(0, path.stat().st_size, BLOCK))[::-1]
    if order == "random":
        offsets = random.Random(1).sample(offsets, 48)
    with path.open("rb", buffering=0) as file:
        assert offsets and all(os.pread(file.fileno(), BLOCK, at) == block_at(at) for at in offsets)


if __name__ == "__main__":
    verb, path, last = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    if verb == "read":
        read(path, last)
    else:
        makers = {make.__name__: make for make in (zstd, chunks, plain, deflated, transposed)}
        makers[verb](path, int(last) << 20)
