"""The benchmark's data. Each set is generated once, from a fixed seed, and then reused."""

import hashlib
import json
import math
import os
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

SHARD_CAP = 32 << 20
SUFFIX = {"uint32": "u32", "float16": "f16", "float32": "f32"}
QUANTISED = ["Q4_K", "Q6_K", "Q8_0", "Q4_0"]
SIDE = 8192

Record = tuple[str, list[int]]


def once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Build a folder under another name, so that an interrupted run leaves no half of it."""
    if not folder.exists():
        draft = folder.with_name(folder.name + ".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        print(f"generating {folder.name}", flush=True)
        make(draft)
        draft.rename(folder)
    return folder


def linear(inputs: int, outputs: int, scale: str = "float16") -> list[Record]:
    return [("uint32", [inputs // 8, outputs]), (scale, [inputs // 32, outputs])]


def model_records() -> Iterator[Record]:
    """A 3-billion-parameter GPT-NeoX in MLC's 4-bit layout: 710 tensors, 1.57 GB."""
    width, vocabulary = 2560, 50432
    yield from [("uint32", [vocabulary, width // 8]), ("float16", [vocabulary, width // 32])]
    for _ in range(32):
        yield from [("float32", [width])] * 4
        yield from [*linear(width, width), ("float16", [width])] * 4
        yield from [*linear(width, 4 * width), ("float32", [4 * width])]
        yield from [*linear(4 * width, width), ("float32", [width])]
    yield from [("float32", [width])] * 2
    yield from linear(width, vocabulary, "float32")


def make_cache(folder: Path) -> None:
    """The tensor cache in cache/, and the same tensors as real files in files/."""
    (folder / "cache").mkdir()
    (folder / "files").mkdir()
    rng = np.random.default_rng(1)
    shards: list[dict[str, Any]] = []
    pending: list[tuple[dict[str, Any], bytes]] = []

    def flush(tensors: list[tuple[dict[str, Any], bytes]]) -> None:
        name, offset = f"params_shard_{len(shards)}.bin", 0
        for record, data in tensors:
            record["byteOffset"] = offset
            offset += len(data)
        (folder / "cache" / name).write_bytes(b"".join(data for _, data in tensors))
        records = [record for record, _ in tensors]
        shards.append(
            {"dataPath": name, "format": "raw-shard", "nbytes": offset, "records": records}
        )
        tensors.clear()

    for index, (dtype, shape) in enumerate(model_records()):
        data = rng.bytes(math.prod(shape) * np.dtype(dtype).itemsize)
        name = f"param_{index}"
        (folder / "files" / f"{name}.{SUFFIX[dtype]}").write_bytes(data)
        record = {
            "name": name,
            "shape": shape,
            "dtype": dtype,
            "format": "raw",
            "nbytes": len(data),
        }
        if sum(len(held) for _, held in pending) + len(data) >= SHARD_CAP:
            if 2 * len(data) >= SHARD_CAP:
                flush([(record, data)])
                continue
            flush(pending)
        pending.append((record, data))
    flush(pending)
    index_text = json.dumps({"metadata": {}, "records": shards}, indent=2)
    (folder / "cache" / "ndarray-cache.json").write_text(index_text)


def write_sums(folder: Path) -> None:
    lines = []
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    (folder / "SHA256SUMS").write_text("".join(lines))


def link_all(source: Path, folder: Path) -> None:
    for path in source.iterdir():
        os.link(path, folder / path.name)


def make_lightning(folder: Path) -> None:
    """2.3 GB in 1,388 tensors: a model, its two moving averages, and AdamW's state."""
    torch.manual_seed(2)
    shapes = [(2560,)] * 123 + [(1024, 1024)] * 108

    def copy() -> list[torch.Tensor]:
        return [torch.rand(shape) for shape in shapes]

    model = {f"layer.{i}": tensor for i, tensor in enumerate(copy())}
    moments = enumerate(zip(copy(), copy(), strict=True))
    state = {i: {"step": torch.ones(()), "exp_avg": a, "exp_avg_sq": b} for i, (a, b) in moments}
    checkpoint = {
        "epoch": 3,
        "state_dict": {**model, "mean": torch.rand(263), "std": torch.rand(263)},
        "ema_state": {"shadow_params": copy(), "collected_params": copy()},
        "optimizer_states": [{"state": state}],
    }
    torch.save(checkpoint, folder / "last.ckpt")


def make_encoded(folder: Path) -> None:
    """One tensor of 64 Mi elements in each type that is decoded."""
    rng = np.random.default_rng(3)
    writer = gguf.GGUFWriter(folder / "blocks.gguf", "bench")
    for name in QUANTISED:
        kind = gguf.GGMLQuantizationType[name]
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (SIDE, SIDE // elements, size), dtype=np.uint8)
        # Scales that are normal numbers, as real ones are.
        for high_byte in {"Q4_K": [1, 3], "Q6_K": [209]}.get(name, [1]):
            blocks[:, :, high_byte] = 0x21
        writer.add_tensor(name.lower(), blocks.reshape(SIDE, -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    values = torch.from_numpy(rng.standard_normal((SIDE, SIDE), dtype=np.float32))
    halves = {"f16": values.half(), "bf16": values.bfloat16()}
    safetensors.torch.save_file(halves, folder / "halves.safetensors")


def make_layouts(folder: Path) -> None:
    values = torch.rand(SIDE, SIDE, generator=torch.Generator().manual_seed(4))
    for name, tensor in {"rows": values, "transposed": values.t()}.items():
        (folder / name).mkdir()
        torch.save({"w": tensor}, folder / name / "model.pt")


def make_members(folder: Path) -> None:
    """Twenty members of 1 GiB. They are links to one file, which costs the daemon no less."""
    block = np.random.default_rng(5).standard_normal((SIDE, SIDE), dtype=np.float32)
    first = folder / "step_0" / "model.safetensors"
    for step in range(20):
        (folder / f"step_{step}").mkdir()
        if step == 0:
            safetensors.numpy.save_file({f"w{i}": block for i in range(4)}, first)
        else:
            os.link(first, folder / f"step_{step}" / first.name)
    members = [{"path": f"step_{step}", "step": step} for step in range(20)]
    (folder / "average.json").write_text(json.dumps({"method": "simple", "checkpoints": members}))


class Data:
    """Paths of the data sets, made on first use."""

    def __init__(self, work: Path, weightfs: str) -> None:
        self.work = work
        self.weightfs = weightfs

    def cache(self) -> Path:
        return once(self.work / "model", make_cache) / "cache"

    def files(self) -> Path:
        return once(self.work / "model", make_cache) / "files"

    def summed(self, source: Path) -> Path:
        def make(folder: Path) -> None:
            link_all(source, folder)
            write_sums(folder)

        return once(self.work / f"{source.name}-summed", make)

    def sealed(self, source: Path) -> Path:
        def make(folder: Path) -> None:
            link_all(source, folder)
            subprocess.run([self.weightfs, "seal", folder], check=True, capture_output=True)

        return once(self.work / f"{source.name}-sealed", make)

    def safetensors(self) -> Path:
        def make(folder: Path) -> None:
            tensors = {}
            for i, (dtype, shape) in enumerate(model_records()):
                path = self.files() / f"param_{i}.{SUFFIX[dtype]}"
                tensors[f"param_{i}"] = np.fromfile(path, dtype).reshape(shape)
            safetensors.numpy.save_file(tensors, folder / "model.safetensors")

        return once(self.work / "safetensors", make)

    def squashfs(self) -> Path:
        def make(folder: Path) -> None:
            command = ["mksquashfs", str(self.files()), str(folder / "image")]
            subprocess.run([*command, "-noI", "-noD", "-noF"], check=True, capture_output=True)

        return once(self.work / "squashfs", make) / "image"

    def tar(self) -> Path:
        def make(folder: Path) -> None:
            with tarfile.open(folder / "files.tar", "w") as archive:
                for path in sorted(self.files().iterdir()):
                    archive.add(path, path.name)

        return once(self.work / "tar", make) / "files.tar"

    def lightning(self) -> Path:
        return once(self.work / "lightning", make_lightning)

    def encoded(self) -> Path:
        return once(self.work / "encoded", make_encoded)

    def layouts(self) -> Path:
        return once(self.work / "layouts", make_layouts)

    def members(self) -> Path:
        return once(self.work / "members", make_members)

    def many(self, count: int) -> Path:
        def make(folder: Path) -> None:
            entries = (
                f'"layers.{i // 100}.experts.{i % 100}.weight":'
                f'{{"dtype":"F16","shape":[2,2],"data_offsets":[{8 * i},{8 * i + 8}]}}'
                for i in range(count)
            )
            header = ("{" + ",".join(entries) + "}").encode()
            content = len(header).to_bytes(8, "little") + header + bytes(8 * count)
            (folder / "model.safetensors").write_bytes(content)

        return once(self.work / f"many-{count}", make)
