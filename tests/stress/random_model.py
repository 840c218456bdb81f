"""Mounts random models, and compares the tree with a reference that is simple enough to trust.

Names, types, shapes, strides, formats, sharding and the source of digests are all drawn from the
seed. For each model the listing, index.json, xattrs and every view must be what was put in.
"""

import argparse
import ast
import collections
import json
import math
import os
import random
import re
import struct

import harness
import writers
from harness import expect

NAME_PIECES = [
    *["layer", "weight", "Weight", "0", "17", ".", "..", "/", "%", "%2F", " ", "~2", "-", "\\"],
    *['"', "'", "\n", "\t", "\x1b[31m", "\x7f", "é", "e\u0301", "权重", "🦙", "*", ".f32"],
]
MODELS_PER_MOUNT = 20


def random_names(rng, count, longest):
    names = set()
    while len(names) < count:
        name = "".join(rng.choices(NAME_PIECES, k=rng.choice([0, 1, 2, 3, 3, 5, 8])))
        if len(name.encode()) <= longest:
            names.add(name)
    return rng.sample(sorted(names), count)


def encoded(name):
    return re.sub(r"^\.|[/%\x00-\x1f\x7f]", lambda match: f"%{ord(match[0]):02X}", name) or "%"


def random_shape(rng, least_rank=0):
    if rng.random() < 0.06:
        return rng.choice([(40000,), (130, 257), (3, 70, 111)])
    return tuple(rng.choices([0, 1, 2, 3, 5, 16], [1, 6, 6, 6, 6, 3], k=rng.randint(least_rank, 4)))


def random_tensors(rng, spelling, least_rank=0):
    """Tensors of the types for which the format has a spelling."""
    dtypes = [name for name, type in writers.TYPES.items() if getattr(type, spelling) is not None]
    return [
        writers.random_tensor(rng, name, rng.choice(dtypes), random_shape(rng, least_rank))
        for name in random_names(rng, rng.randint(1, 9), 63)
    ]


def random_shards(rng, tensors):
    cuts = sorted(rng.sample(range(1, len(tensors)), rng.randrange(min(len(tensors), 4))))
    return [tensors[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def make_strided(rng, tensor):
    """Turns it into a permuted, stepped or broadcast view of a larger storage."""
    strides, span = [0] * len(tensor.shape), 1
    for axis in rng.sample(range(len(strides)), len(strides)):
        step = rng.choice([0, 1, 1, 1, 2])
        strides[axis] = span * step
        span *= max(tensor.shape[axis] * step, 1)
    offset = rng.randrange(9)
    storage = rng.randbytes((offset + span) * tensor.type.size)
    tensor.view = (storage, offset, tuple(strides))
    tensor.data = writers.gather(storage, tensor.type.size, offset, tensor.shape, strides)


def put_safetensors(rng, top):
    tensors = random_tensors(rng, "safetensors")
    if rng.random() < 0.5:
        writers.put(top / "model.safetensors", writers.safetensors(tensors))
    else:
        writers.put_safetensors_shards(top, random_shards(rng, tensors))
    return tensors


def put_tensor_cache(rng, top):
    tensors = random_tensors(rng, "tvm")
    writers.put_tensor_cache(top, random_shards(rng, tensors), md5=rng.random() < 0.5)
    return tensors


def put_gguf(rng, top):
    tensors = random_tensors(rng, "ggml", least_rank=1)
    parts, alignment = random_shards(rng, tensors), rng.choice([8, 32, 64, 4096])
    if len(parts) == 1:
        writers.put(top / "model.gguf", writers.gguf(tensors, alignment))
        return tensors
    for number, part in enumerate(parts):
        data = writers.gguf(part, alignment, (number, len(parts), len(tensors)))
        writers.put(top / f"model-{number + 1:05}-of-{len(parts):05}.gguf", data)
    return tensors


def put_pytorch(rng, top):
    tensors = random_tensors(rng, "storage")
    for tensor in tensors:
        if rng.random() < 0.6:
            make_strided(rng, tensor)
    writers.put_torch(top / "model.pt", tensors, deflate=rng.random() < 0.3)
    return tensors


def put_npz(rng, top):
    tensors = random_tensors(rng, "numpy")
    members = [(f"{t.name}.npy", writers.npy(t, fortran=rng.random() < 0.4)) for t in tensors]
    writers.put_zip(top / "model.npz", members, deflate=rng.random() < 0.5)
    return tensors


FORMATS = {
    "safetensors": put_safetensors,
    "tensor-cache": put_tensor_cache,
    "gguf": put_gguf,
    "pytorch": put_pytorch,
    "npz": put_npz,
}


def read_in_pieces(rng, path):
    """The whole file, once reads that bypass the page cache have agreed with it."""
    whole = path.read_bytes()
    expect(path.stat().st_size == len(whole), f"{path!r}: stat has the wrong size")
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    for _ in range(3):
        offset, length = rng.randint(0, len(whole)), rng.choice([1, 7, 100, 70000])
        piece = os.pread(fd, length, offset)
        expect(piece == whole[offset : offset + length], f"{path!r}: {length} at {offset} differ")
    os.close(fd)
    return whole


def widened(tensor):
    return b"".join(b"\0\0" + tensor.data[at : at + 2] for at in range(0, len(tensor.data), 2))


def check_f32(tensor, got):
    count = math.prod(tensor.shape)
    expect(len(got) == 4 * count, f"{tensor.name!r}: f32 has the wrong size")
    code, data = tensor.type.code, tensor.data
    if tensor.dtype == "bf16":
        code, data = "f", widened(tensor)
    for wanted, value in zip(
        struct.unpack(f"<{count}{code}", data), memoryview(got).cast("f"), strict=True
    ):
        if math.isnan(wanted):
            close = math.isnan(value)
        elif abs(wanted) >= 2**128 - 2**103:
            close = value == math.copysign(math.inf, wanted)
        else:
            close = abs(value - wanted) <= max(abs(wanted) * 2**-24, 2**-150)
        expect(close, f"{tensor.name!r}: {wanted} ({tensor.dtype}) became {value}")


def check_npy(tensor, got):
    start = 10 + struct.unpack_from("<H", got, 8)[0]
    wanted = {"descr": tensor.type.numpy or "<f4", "fortran_order": False, "shape": tensor.shape}
    expect(ast.literal_eval(got[10:start].decode()) == wanted, f"{tensor.name!r}: npy header")
    if tensor.type.numpy:
        expect(got[start:] == tensor.data, f"{tensor.name!r}: npy data")
    else:
        check_f32(tensor, got[start:])


def check_safetensors(tensors, got):
    start = 8 + struct.unpack_from("<Q", got)[0]
    table = json.loads(got[8:start])
    expect(table.keys() - {"__metadata__"} == {t.name for t in tensors}, "safetensors names")
    for tensor in tensors:
        entry = table[tensor.name]
        begin, end = entry["data_offsets"]
        found = (entry["dtype"], tuple(entry["shape"]), got[start + begin : start + end])
        wanted = (tensor.type.safetensors, tensor.shape, tensor.data)
        expect(found == wanted, f"{tensor.name!r}: safetensors entry")


def check_index_entry(tensor, entry, source):
    file = f"{encoded(tensor.name)}.{tensor.dtype}"
    wanted = [file, tensor.dtype, list(tensor.shape), len(tensor.data)]
    found = [entry[key] for key in ("file", "dtype", "shape", "bytes")]
    expect(found == wanted, f"index.json has {entry}, not {wanted}")
    if entry["offset"] is not None:
        stored = (source / entry["source"]).read_bytes()[entry["offset"] :]
        expect(stored.startswith(tensor.data), f"{entry}: the tensor is not at that offset")


def check_model(rng, source, top, format_name, tensors):
    index = json.loads((top / "index.json").read_bytes())
    expect(index["format"] == format_name, f"the format is {index['format']}")
    entries = {entry["name"]: entry for entry in index["tensors"]}
    names = sorted(entry["name"] for entry in index["tensors"])
    expect(names == sorted(t.name for t in tensors), f"index.json has the names {names}")
    listed = sorted(os.listdir(top / "params"))
    expect(listed == sorted(entry["file"] for entry in entries.values()), f"params/ has {listed}")
    for tensor in tensors:
        check_index_entry(tensor, entries[tensor.name], source)
        stem = encoded(tensor.name)
        path = top / "params" / f"{stem}.{tensor.dtype}"
        expect(read_in_pieces(rng, path) == tensor.data, f"{path!r}: WRONG BYTES")
        shape = json.loads(os.getxattr(path, "user.weightfs.shape"))
        expect(shape == list(tensor.shape), f"{path!r}: the shape xattr is {shape}")
        check_npy(tensor, read_in_pieces(rng, top / "npy" / f"{stem}.npy"))
        check_f32(tensor, read_in_pieces(rng, top / "f32" / f"{stem}.f32"))
    check_safetensors(tensors, read_in_pieces(rng, top / "safetensors/model.safetensors"))


def run_mount(seed, digests, counts):
    rng = random.Random(seed)
    with harness.scratch() as top:
        source, models = top / "source", {}
        for number in range(MODELS_PER_MOUNT):
            format_name = rng.choice(sorted(FORMATS))
            models[f"m{number}"] = format_name, FORMATS[format_name](rng, source / f"m{number}")
        if digests == "seal":
            harness.succeed("seal", source, "-o", "cache=none")
        elif digests == "sums":
            writers.put_sums(source, [path.relative_to(source) for path in source.glob("*/*")])
        with harness.Mount(source, top / "mount") as mount:
            for name, (format_name, tensors) in models.items():
                try:
                    check_model(
                        rng, source, mount.path / "checkpoints" / name, format_name, tensors
                    )
                except (harness.Failure, OSError) as failure:
                    where = f"seed {seed}, {name}, {format_name}, {mount.status()['problems']}"
                    raise harness.Failure(f"{failure} [{where}]") from None
                counts.update(models=1, tensors=len(tensors))
            # A mount without any digest says so there; nothing else may be wrong.
            problems = [p for p in mount.status()["problems"] if "seal" not in p["message"]]
            expect(not problems, f"seed {seed}: {problems}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--models", type=int, default=60)
    arguments = parser.parse_args()
    counts = collections.Counter()
    for number in range(math.ceil(arguments.models / MODELS_PER_MOUNT)):
        run_mount(f"{arguments.seed}/{number}", ["none", "sums", "seal"][number % 3], counts)
    print(f"{counts['models']} models with {counts['tensors']} tensors matched")


if __name__ == "__main__":
    harness.main(main)
