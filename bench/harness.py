"""Timing contenders in turn, mounting, and printing the results."""

import argparse
import mmap
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

Command = Sequence[str | Path]
Samples = dict[str, list[float]]


def argument_parser(description: str | None, gigabytes: int = 0) -> argparse.ArgumentParser:
    """With the two options that "make bench" gives to every part."""

    def absolute(path: str) -> Path:
        return Path(path).resolve()

    room = f" with {gigabytes} GB free" if gigabytes else ""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--weightfs", required=True, type=absolute, help="the program to measure")
    parser.add_argument("--work", required=True, type=absolute, help=f"a scratch folder{room}")
    return parser


def run(command: Command, cwd: Path | None = None) -> float:
    """Run a command with its output thrown away, and return the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=cwd)
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed: {done.stderr.decode(errors='replace')}")
    return seconds


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def mounted(command: Command, point: Path) -> Iterator[float]:
    """Mount, give the seconds that it took, and unmount."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    try:
        yield seconds
    finally:
        subprocess.run(["fusermount3", "-uz", point], check=True)


@dataclass
class Daemon:
    """weightfs in the foreground, where one process both reads the headers and serves."""

    pid: int
    seconds: float

    def figure(self, file: str, key: str) -> int:
        """0 for what a process that has ended no longer has."""
        lines = Path(f"/proc/{self.pid}/{file}").read_text().splitlines()
        return next((int(line.split()[1]) for line in lines if line.startswith(key)), 0)

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def children(self) -> list["Daemon"]:
        lists = Path(f"/proc/{self.pid}/task").glob("*/children")
        return [Daemon(int(pid), 0) for path in lists for pid in path.read_text().split()]

    def peak_bytes(self) -> int:
        return 1024 * self.figure("status", "VmHWM:")

    def peak_bytes_with_children(self) -> int:
        """Such as weightfs-fetch."""
        return sum(process.peak_bytes() for process in [self, *self.children()])

    def bytes_read(self) -> int:
        return self.figure("io", "rchar:")


@contextmanager
def watched(command: Command, point: Path) -> Iterator[Daemon]:
    start = time.perf_counter()
    with subprocess.Popen([*command, "-f"], stderr=subprocess.DEVNULL) as process:
        try:
            while not point.is_mount():
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended with status {process.returncode}")
                time.sleep(0.001)
            yield Daemon(process.pid, time.perf_counter() - start)
        finally:
            process.terminate()


def files_of(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def evict(path: Path) -> None:
    """Drop these files, and no others, from the page cache."""
    for file in files_of(path):
        with file.open("rb") as opened:
            os.fdatasync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fetch(path: Path) -> None:
    run(["cat", *files_of(path)])


def warm(*paths: Path) -> None:
    """Read files back from the disk, so that the cache holds all of them in the same way."""
    for path in paths:
        evict(path)
        fetch(path)


@contextmanager
def resident_free_memory(size: int = 5 << 29) -> Iterator[None]:
    """Keep so much free memory from being handed back to a hypervisor.

    A virtual machine gives up large free blocks at once, and whoever next fills the page cache
    spends more time fetching them than reading. One page held in each 256 KiB prevents that.
    """
    stride = 256 << 10
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
        for start in range(0, size, stride):
            memory.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, stride - mmap.PAGESIZE)
        yield


def interleave(
    rounds: int, contenders: Mapping[str, Callable[[], Sequence[float]]], warm_up: bool = True
) -> Samples:
    """Run each in turn, after a round that warms up. A second figure is "NAME, again"."""
    samples: Samples = {}
    names = list(contenders)
    for turn in range(0 if warm_up else 1, rounds + 1):
        start = turn % len(names)
        for name in names[start:] + names[:start]:
            for key, seconds in zip([name, f"{name}, again"], contenders[name](), strict=False):
                if turn > 0:
                    samples.setdefault(key, []).append(seconds)
    return samples


def spread(samples: list[float]) -> str:
    middle = statistics.median(samples)
    scale, unit = (1000, "ms") if max(samples) < 0.999 else (1, "s")
    low, middle, high = (scale * value for value in (min(samples), middle, max(samples)))
    return f"{middle:.3g} {unit} ({low:.3g}-{high:.3g})"


@dataclass
class Report:
    """Rows of a Markdown table, printed as they come."""

    notes: list[str] = field(default_factory=list)

    def start(self) -> None:
        print("| Work | weightfs | Peer | Its time | Ratio |\n|---|---|---|---|---|", flush=True)

    def row(
        self, work: str, samples: Samples, ours: str, *peers: str, faster: bool = False
    ) -> None:
        """Compare with the fastest of the peers."""
        peer = min(peers, key=lambda name: statistics.median(samples[name]))
        ratio = statistics.median(samples[ours]) / statistics.median(samples[peer])
        verdict = f"{1 / ratio:.1f}x faster" if faster else f"{ratio:.2f}x its time"
        name = peer.removesuffix(", again")
        cells = [work, spread(samples[ours]), name, spread(samples[peer]), verdict]
        print("| " + " | ".join(cells) + " |", flush=True)

    def finish(self) -> None:
        print("", *(f"- {note}" for note in self.notes), sep="\n", flush=True)
