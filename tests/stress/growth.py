"""Below the limits, ten times the input must cost about ten times the processor time and memory.

Each input is mounted and listed whole. It measures, so it is part of "make stress" alone.
"""

import hashlib
import os
import sys
from pathlib import Path

import harness
import writers
from harness import expect

SMALL = 10000
RATIO_MAX = 20


def tensors(count):
    return [writers.Tensor(f"layers.{n}.weight", "i8", (4,), b"data") for n in range(count)]


def singly(count):
    return [[tensor] for tensor in tensors(count)]


def safetensors(top, count):
    writers.put(top / "model.safetensors", writers.safetensors(tensors(count)))


def gguf(top, count):
    writers.put(top / "model.gguf", writers.gguf(tensors(count)))


def pytorch(top, count):
    writers.put_torch(top / "model.pt", tensors(count))


def npz(top, count):
    writers.put_zip(top / "model.npz", [(f"{t.name}.npy", writers.npy(t)) for t in tensors(count)])


def tensor_cache(top, count):
    writers.put_tensor_cache(top, [tensors(count)])


def one_name_repeated(top, count):
    writers.put_tensor_cache(top, [tensors(1) * count])


def tensor_cache_shards(top, count):
    writers.put_tensor_cache(top, singly(count // 5))


def safetensors_shards(top, count):
    writers.put_safetensors_shards(top, singly(count // 5))


def checkpoints_in_a_folder(top, count):
    for number in range(count // 5):
        safetensors_file = top / f"epoch={number}.safetensors"
        writers.put(safetensors_file, writers.safetensors(tensors(1)))


def checkpoints_of_one_date_with_sidecars(top, count):
    """As in a container image, whose files have no dates of their own: any could be the latest."""
    checkpoints_in_a_folder(top, count // 2)
    for file in list(top.iterdir()):
        writers.put(Path(f"{file}.sha256"), hashlib.sha256(file.read_bytes()).hexdigest())
        os.utime(file, (1, 1))


def checkpoint_folders(top, count):
    for number in range(count // 5):
        safetensors(top / f"step_{number}", 1)


def listed_files(top, count):
    names = [writers.put(top / str(number), "x").name for number in range(count // 2)]
    writers.put_sums(top, names)


def links_to_other_folders(top, count):
    safetensors(top, 1)
    for number in range(count // 5):
        (top / str(number)).symlink_to(writers.put(top.parent / f"far/{number}/file", "x"))


INPUTS = [
    *[safetensors, gguf, pytorch, npz, tensor_cache, one_name_repeated, tensor_cache_shards],
    *[safetensors_shards, checkpoints_in_a_folder, checkpoints_of_one_date_with_sidecars],
    *[checkpoint_folders, listed_files, links_to_other_folders],
]


def cost(top):
    """Processor seconds, and the peak of resident memory in KiB."""
    with harness.Mount(top / "source", top / "mount", "cache=none,views=params") as mount:
        for folder, _, names in os.walk(mount.path):
            for name in names:
                os.stat(os.path.join(folder, name))
        mount.status()
        fields = Path(f"/proc/{mount.process.pid}/stat").read_text().split()
        ticks = max(int(fields[13]) + int(fields[14]), 2)
        return ticks / os.sysconf("SC_CLK_TCK"), mount.memory_kib("VmHWM")


def least_cost(write, count):
    with harness.scratch() as top:
        write(top / "source", count)
        return [min(values) for values in zip(cost(top), cost(top), strict=True)]


def main():
    worst = 0
    for write in INPUTS:
        if write.__name__ not in (sys.argv[1:] or [write.__name__]):
            continue
        small, large = least_cost(write, SMALL), least_cost(write, 10 * SMALL)
        time, memory = (after / before for before, after in zip(small, large, strict=True))
        print(
            f"{write.__name__}: {time:.1f} times the time ({large[0]:.2f} s), "
            f"{memory:.1f} times the memory ({large[1] >> 10} MiB)",
            flush=True,
        )
        worst = max(worst, time, memory)
    expect(worst <= RATIO_MAX, "a cost grows faster than its input")


if __name__ == "__main__":
    harness.main(main)
