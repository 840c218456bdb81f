"""The Python module, beside safetensors and torch.load."""

import hashlib
import mmap
import multiprocessing
import os
import shutil
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from data import once
from harness import Report, Samples, argument_parser, fetch, interleave, mounted, run, warm

PACKAGE = Path(__file__).resolve().parent.parent / "python"
sys.path.insert(0, str(PACKAGE))
weightfs = import_module("weightfs")

FILE = "model.safetensors"
WIDTH, INNER, VOCABULARY = 2048, 5632, 32000
SMALL_TENSORS = 10_000
PEER = "safetensors' `load_file` and a copy"
ONE_TENSOR = """
import sys, numpy, {0}
with {0}.safe_open(sys.argv[1], "np") as f:
    assert f.get_tensor("small").nbytes == 10240
"""
# The peak of Python beyond its imports and the tensors, and the whole peak of its child.
MEMORY = """
import os, sys, torch, weightfs
def peak(pid): return 1024 * int(open(f"/proc/{pid}/status").read().split("VmHWM:")[1].split()[0])
before = peak("self")
with weightfs.safe_open(sys.argv[1]) as f:
    tensors = f.get_tensors()
    child = open(f"/proc/self/task/{os.getpid()}/children").read().split()[0]
    print(peak("self") - before - sum(t.nbytes for t in tensors.values()) + peak(child))
"""


def llama(layers: int, vocabulary: int) -> dict[str, torch.Tensor]:
    """TinyLlama's shapes: 88 MB for each layer."""
    shapes = {"embed": (vocabulary, WIDTH), "head": (vocabulary, WIDTH), "small": (5120,)}
    layer = {"q": WIDTH, "k": 256, "v": 256, "o": WIDTH, "gate": INNER, "up": INNER, "down": INNER}
    for number in range(layers):
        shapes |= {f"layers.{number}.{name}": (rows, WIDTH) for name, rows in layer.items()}
        shapes |= {f"layers.{number}.norm{i}": (WIDTH,) for i in range(2)}
    noise = torch.randn(max(vocabulary, INNER) * WIDTH, dtype=torch.float16)
    return {
        name: noise[: int(np.prod(shape))].view(shape).clone() for name, shape in shapes.items()
    }


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", 0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def save_summed(tensors: dict[str, torch.Tensor], folder: Path) -> None:
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / FILE)
    (folder / "SHA256SUMS").write_text(f"{sha256(folder / FILE)}  {FILE}\n")


def make_models(folder: Path) -> None:
    tensors = llama(20, VOCABULARY)
    save_summed(tensors, folder / "summed")
    torch.save(tensors, folder / "model.pt")
    (folder / "sealed").mkdir()
    os.link(folder / "summed" / FILE, folder / "sealed" / FILE)
    run(["weightfs", "seal", folder / "sealed"])
    save_summed(llama(3, 1000), folder / "part")
    small = {f"t{i:05}": torch.full((256,), float(i)) for i in range(SMALL_TENSORS)}
    save_summed(small, folder / "many")


def load_and_copy(path: Path) -> object:
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}


def forked_seconds(work: Callable[[], object]) -> float:
    """A model is loaded once, so not into memory that an earlier round has left mapped."""
    with mmap.mmap(-1, 8) as shared:
        process = multiprocessing.get_context("fork").Process(target=time_into, args=(work, shared))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise RuntimeError(f"{work} failed")
        return float(struct.unpack("d", shared)[0])


def time_into(work: Callable[[], object], shared: mmap.mmap) -> None:
    start = time.perf_counter()
    _loaded = work()  # freeing it is not timed
    shared[:] = struct.pack("d", time.perf_counter() - start)


def race(
    rounds: int, sides: Mapping[str, Callable[[], object]], before: Callable[[], object] = list
) -> Samples:
    def seconds(work: Callable[[], object]) -> list[float]:
        before()
        return [forked_seconds(work)]

    return interleave(rounds, {name: partial(seconds, work) for name, work in sides.items()})


def touch_free_memory() -> None:
    """A hypervisor takes back memory that has been free for two seconds, and is slow to return it.

    That would be charged to whichever side happened to get those pages.
    """
    with mmap.mmap(-1, 5 << 29, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def whole(models: Path, rounds: int, report: Report) -> None:
    file, hashed = models / "summed" / FILE, "SHA-256 of the file, then that"
    warm(file)
    sides: dict[str, Callable[[], object]] = {
        "receipt": partial(weightfs.load_file, file.parent),
        "sealed": partial(weightfs.load_file, models / "sealed"),
        "first": partial(weightfs.load_file, models / "sealed", cache="none"),
        PEER: partial(load_and_copy, file),
        hashed: lambda: (sha256(file), load_and_copy(file)),
    }
    samples = race(rounds, sides, touch_free_memory)
    report.row("`load_file` of 2 GB with a receipt, every block checked", samples, "receipt", PEER)
    report.row("The same", samples, "receipt", hashed, faster=True)
    report.row("The same, sealed", samples, "sealed", PEER)
    report.row("The same, sealed, with no receipt yet", samples, "first", PEER)
    report.row("The same", samples, "first", hashed, faster=True)


def pickled(models: Path, rounds: int, report: Report) -> None:
    file, peer = models / "model.pt", "`torch.load`"
    warm(file)
    sides = {
        "first": partial(weightfs.load_file, file, cache="none"),
        "receipt": partial(weightfs.load_file, file),
        peer: partial(torch.load, file),
    }
    samples = race(rounds, sides, touch_free_memory)
    report.row("`load_file` of a 2 GB torch file, CRCs checked", samples, "first", peer)
    report.row("The same with a receipt", samples, "receipt", peer)


def slow(models: Path, rounds: int, report: Report) -> None:
    point = models.parent / "slow"
    point.mkdir(exist_ok=True)

    def forget() -> None:
        touch_free_memory()
        with (point / FILE).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    fetch(models / "part")
    slowfs = Path(str(shutil.which("weightfs"))).parent.parent / "bench/slowfs"
    with mounted([slowfs, models / "part", point], point):
        sides = {
            "receipt": partial(weightfs.load_file, point),
            "first": partial(weightfs.load_file, point, cache="none"),
            PEER: partial(load_and_copy, point / FILE),
        }
        samples = race(min(rounds, 2), sides, forget)
    work = "`load_file` of 270 MB from storage with 5 ms reads, with a receipt"
    report.row(work, samples, "receipt", PEER, faster=True)
    report.row("The same, hashed first", samples, "first", PEER, faster=True)


def small(models: Path, rounds: int, report: Report) -> None:
    peer = "safetensors"

    def one(module: str) -> float:
        return run([sys.executable, "-c", ONE_TENSOR.format(module), models / "sealed" / FILE])

    def each(module: str, order: Callable[[list[str]], list[str]]) -> object:
        with import_module(module).safe_open(models / "many" / FILE, "np") as model:
            return [model.get_tensor(name) for name in order(model.keys())]

    def shuffled(names: list[str]) -> list[str]:
        return [names[i] for i in np.random.default_rng(1).permutation(len(names))]

    modules = "weightfs", peer
    samples = race(4 * rounds, {name: partial(one, name) for name in modules})
    report.row("A new process gets one 10 KB tensor, with NumPy", samples, *modules)
    samples = race(rounds, {name: partial(each, name, list) for name in modules})
    report.row("Open, and get each of 10,000 tensors of 1 KB in turn", samples, *modules)
    samples = race(rounds, {name: partial(each, name, shuffled) for name in modules})
    report.row("The same in a random order", samples, *modules)


def memory(models: Path, rounds: int, report: Report) -> None:
    for name in "summed", "model.pt":
        extra = int(subprocess.check_output([sys.executable, "-c", MEMORY, models / name]))
        report.notes.append(f"Loading {name} takes {extra >> 20} MiB beyond the tensors.")


def main() -> None:
    parts = {part.__name__: part for part in [whole, pickled, slow, small, memory]}
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    work = options.work
    os.environ["PATH"] = f"{options.weightfs.parent}:{os.environ['PATH']}"
    # Bytecode is cached, as it is for an installed package.
    os.environ |= {"PYTHONPATH": str(PACKAGE), "PYTHONPYCACHEPREFIX": str(work / "pycache")}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["XDG_CACHE_HOME"] = str(work / "cache")
    models = work / "models"
    forked_seconds(partial(once, models, make_models))  # torch's threads would not survive a fork
    report = Report(["Each load is in a new process, whose free memory is backed by the host."])
    report.start()
    for name in options.only or parts:
        parts[name](models, options.rounds, report)
    report.finish()


if __name__ == "__main__":
    main()
