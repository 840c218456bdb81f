"""Looks for speed cliffs: each kind of reader, in each order, from each source.

A cell is KIND/ORDER/SOURCE. It is compared with one reader that goes forwards through a mount, by
what other work on the machine hardly disturbs: processor time, bytes read, requests in a row and
memory. A mount and cat must also give the same bytes. For less than all, see --sample and --cells.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, NamedTuple

from harness import Command, Daemon, argument_parser, fetch, files_of, run, watched
from orders_data import KINDS, SHAPES, Shape, Weight

MIB = 1 << 20
READ_BYTES = 128 << 10
THROUGH_A_MOUNT = ["forwards", "backwards", "random", "streams2", "streams16", "streams64"]
ORDERS = [
    *THROUGH_A_MOUNT,
    "threads64",
    "threads256",
    "cat",
    "stats",
    "python-forwards",
    "python-streams16",
]
SOURCES = ["cached", "sealed", "slow", "s3"]
ROOT = Path(__file__).resolve().parents[1]
LIMITS = {"time": 4, "bytes": 4, "source": 3, "in a row": 0.25, "MiB": 256}
# Reads rows in bands of 1 MiB, and waits until its child has been measured.
PYTHON = """
import sys, weightfs
source, streams, *options = sys.argv[1:]
with weightfs.safe_open(source, "np", dtype="f16", **dict(o.split("=") for o in options)) as file:
    tensor = file.get_slice(file.keys()[0])
    *outer, rows, columns = tensor.get_shape()
    step = max(1, (1 << 19) // columns)
    for row in sorted(range(0, rows, step), key=lambda row: row % -(-rows // int(streams))):
        tensor[(*[0] * len(outer), slice(row, row + step))]
    print(flush=True)
    sys.stdin.read()
"""


class Cell(NamedTuple):
    kind: str
    order: str
    source: str


@dataclass
class Cost:
    seconds: float  # of a processor
    read: int
    peak: int
    wall: float
    checksum: int | None = None
    requests: int = 0
    in_a_row: int = 0  # those that came while no other was waiting


def cost_of(process: Daemon, start: float, checksum: int | None = None) -> Cost:
    wall = time.perf_counter() - start
    seconds = max(process.processor_seconds(), 0.01)  # the kernel's tick
    return Cost(seconds, process.bytes_read(), process.peak_bytes_with_children(), wall, checksum)


def offsets_of(order: str, size: int) -> list[list[int]]:
    """For each thread."""
    offsets = list(range(0, size, READ_BYTES))
    count = int(order.lstrip("abcdefghijklmnopqrstuvwxyz") or 1)
    share = -(-len(offsets) // count)
    if order.startswith("threads"):
        return [offsets[at : at + share] for at in range(0, len(offsets), share)]
    if order == "random":
        random.Random(size).shuffle(offsets)
    elif order == "backwards":
        offsets.reverse()
    else:
        offsets.sort(key=lambda offset: offset // READ_BYTES % share)
    return [offsets]


def read_in_order(path: Path, order: str) -> int:
    """Returns a checksum that does not depend on the order."""
    with path.open("rb", buffering=0) as file:

        def read(offsets: list[int]) -> int:
            return sum(zlib.crc32(os.pread(file.fileno(), READ_BYTES, at), at) for at in offsets)

        shares = offsets_of(order, path.stat().st_size)
        with ThreadPoolExecutor(len(shares)) as threads:
            return sum(threads.map(read, shares))


def checksum_of(pipe: IO[bytes]) -> int:
    """As read_in_order gives."""
    pieces = iter(lambda: pipe.read(READ_BYTES), b"")
    return sum(zlib.crc32(piece, index * READ_BYTES) for index, piece in enumerate(pieces))


def counters(folder: Path) -> list[int]:
    return [int(os.getxattr(folder, f"user.{name}")) for name in ["bytes", "requests", "in_a_row"]]


class Bench:
    def __init__(self, weightfs: Path, work: Path) -> None:
        self.weightfs, self.work = weightfs, work
        self.model, self.point, self.mirror = (
            self.work / name for name in ["data/model", "mnt", "mirror"]
        )
        self.point.mkdir(parents=True, exist_ok=True)
        self.mirror.mkdir(exist_ok=True)
        self.weight = Weight()
        self.environment = {
            "PATH": f"{self.weightfs.parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "python"),
            "HOME": str(self.work),
            "XDG_CACHE_HOME": str(self.work / "cache"),
            "AWS_REGION": "eu-west-1",
        }

    def write(self, kind: str, shape: Shape) -> int:
        """Returns the bytes that the weight is made from."""
        self.clear()
        self.weight = KINDS[kind](self.model.parent, shape)
        files = files_of(self.model.parent)
        return sum(file.stat().st_size for file in files if file.parent.name != "base")

    def clear(self) -> None:
        for name in ["data", "cache"]:
            shutil.rmtree(self.work / name, ignore_errors=True)

    def command(self, *words: str | Path) -> Command:
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        return ["env", "-i", *settings, *words]

    def weightfs_with(self, *words: str | Path) -> Command:
        options = itertools.chain.from_iterable(["-o", option] for option in self.weight.options)
        return self.command(self.weightfs, *words, *options)

    def set_seal(self, wanted: bool) -> None:
        """A sealed model has its receipts too, so that what is measured is reading."""
        seal = self.model / "weightfs.seal"
        if not wanted:
            seal.unlink(missing_ok=True)
        elif not seal.exists():
            for verb in ["seal", "verify"]:
                run(self.command(self.weightfs, verb, self.model))

    def through_mount(self, source: str, order: str) -> Cost:
        with watched(self.weightfs_with(source, self.point), self.point) as daemon:
            start = time.perf_counter()
            return cost_of(daemon, start, read_in_order(self.point / self.weight.path, order))

    def through_command(self, *words: str) -> Cost:
        start = time.perf_counter()
        with (
            subprocess.Popen(
                self.weightfs_with(*words), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as process,
            ThreadPoolExecutor(1) as thread,
        ):
            assert process.stdout
            checksum = thread.submit(checksum_of, process.stdout)
            watch, peak = Daemon(process.pid, 0), 0
            while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
                peak = max(peak, watch.peak_bytes())
                time.sleep(0.005)
            cost = cost_of(watch, start, checksum.result() if words[0] == "cat" else None)
        if process.returncode != 0:
            raise RuntimeError(f"{words} ended with status {process.returncode}")
        cost.peak = peak
        return cost

    def through_python(self, source: str, streams: str) -> Cost:
        command = self.command(sys.executable, "-c", PYTHON, source, streams, *self.weight.options)
        start = time.perf_counter()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError("the Python module failed")
            return cost_of(Daemon(process.pid, 0).children()[0], start)

    def read(self, source: str, order: str) -> Cost:
        checkpoint = f"{source}::{self.weight.checkpoint}".removesuffix("::")
        if order == "cat":
            return self.through_command("cat", source, self.weight.path)
        if order == "stats":
            return self.through_command("stats", checkpoint)
        if order.startswith("python"):
            return self.through_python(checkpoint, order.partition("streams")[2] or "1")
        return self.through_mount(source, order)

    @contextmanager
    def serving(self) -> Iterator[Path]:
        """The model as s3://bucket/model. Gives the server's log."""
        state = self.work / "cache/server"
        shutil.rmtree(self.work / "cache", ignore_errors=True)
        state.mkdir(parents=True)
        server: Command = [sys.executable, ROOT / "tests/remote/server.py", self.model, state]
        with subprocess.Popen([*server, "--latency", "30", "--page", "1000"]) as process:
            try:
                while not (state / "url").exists() and process.poll() is None:
                    time.sleep(0.01)
                self.environment["AWS_ENDPOINT_URL"] = (state / "url").read_text()
                yield state / "log"
            finally:
                process.terminate()

    def measure(self, order: str, source: str) -> Cost:
        self.set_seal(source == "sealed")
        fetch(self.model.parent)
        if source == "slow":
            slowfs = self.weightfs.parents[1] / "bench/slowfs"
            with watched([slowfs, self.model, self.mirror], self.mirror):
                cost = self.read(str(self.mirror), order)
                cost.read, cost.requests, cost.in_a_row = counters(self.mirror)
            return cost
        if source == "s3":
            with self.serving() as log:
                cost = self.read("s3://bucket/model", order)
                lines = [line.split() for line in log.read_text().splitlines()]
            cost.read = sum(int(line[1]) for line in lines if line[0] == "sent")
            cost.requests = sum("GET" in line or "HEAD" in line for line in lines)
            cost.in_a_row = log.with_name("alone").stat().st_size
            return cost
        return self.read(str(self.model), order)


def judge(cell: Cell, cost: Cost, base: Cost, stored: int) -> dict[str, float]:
    """The figures that LIMITS bounds. A few requests in a row are those of finding the model."""
    if cost.checksum not in (None, base.checksum):
        sys.exit(f"{'/'.join(cell)} gives other bytes than reading it forwards")
    figures = {"time": cost.seconds / base.seconds, "bytes": cost.read / base.read}
    if cell.order in ("forwards", "cat"):
        figures["source"] = cost.read / stored
    if cost.requests > 100:
        figures["in a row"] = cost.in_a_row / cost.requests
    return figures | {"MiB": cost.peak / MIB}


def choose(options: argparse.Namespace) -> list[Cell]:
    cells = [
        Cell(*parts)
        for parts in itertools.product(KINDS, ORDERS, SOURCES)
        if any(fnmatch("/".join(parts), pattern) for pattern in options.cells)
    ]
    if options.sample:
        cells = random.Random(options.seed).sample(cells, min(options.sample, len(cells)))
    return sorted(cells, key=lambda cell: (cell.kind, cell.source, ORDERS.index(cell.order)))


def main() -> None:
    parser = argument_parser(__doc__, gigabytes=4)
    parser.add_argument("--cells", nargs="+", default=["*"], help="globs, as 'awq/*/sealed'")
    parser.add_argument("--sample", type=int, help="so many of those cells, drawn by the seed")
    parser.add_argument("--seed", type=int, default=1, help="also draws each kind's shape")
    parser.add_argument("--shape", nargs=2, type=int, help="rows and columns, for every kind")
    parser.add_argument("-o", action="append", default=[], help="for weightfs, as cache=none")
    options = parser.parse_args()
    bench, results = Bench(options.weightfs, options.work), []
    print("| Cell | Shape | Processor | Wall | " + " | ".join(LIMITS) + " |\n" + "|---" * 9 + "|")
    for kind, of_kind in itertools.groupby(choose(options), lambda cell: cell.kind):
        rows, columns = options.shape or random.Random(f"{options.seed} {kind}").choice(SHAPES)
        stored = bench.write(kind, (rows, columns))
        bench.weight.options += options.o
        for source, cells in itertools.groupby(of_kind, lambda cell: cell.source):
            base = bench.measure("forwards", source)
            for cell in cells:
                cost = base if cell.order == "forwards" else bench.measure(cell.order, source)
                figures = judge(cell, cost, base, stored)
                words = ["/".join(cell), f"{rows} x {columns}"]
                words += [f"{seconds:.2f} s" for seconds in (cost.seconds, cost.wall)]
                words += [f"{figures[name]:.3g}" if name in figures else "" for name in LIMITS]
                row = "| " + " | ".join(words) + " |"
                results.append((max(figures[name] / LIMITS[name] for name in figures), row))
                print(row, flush=True)
    bench.clear()
    results.sort(reverse=True)
    print(f"\nThe limits are {LIMITS}. The worst cells:\n", *(r for _, r in results[:5]), sep="\n")
    missed = sum(share > 1 for share, _ in results)
    sys.exit(f"{missed} of {len(results)} cells pass a limit" if missed else 0)


if __name__ == "__main__":
    main()
