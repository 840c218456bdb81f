"""What a mount of a long training run costs: to start, to keep, and to follow."""

import json
import os
import pickle
import shutil
import statistics
import struct
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import Daemon, Report, argument_parser, interleave, run, watched

MIB = 1 << 20
CHECKPOINTS = 2000
TENSOR = "params/model.layers.350.mlp.weight.f32"


def weights() -> bytes:
    header = {
        f"model.layers.{i}.mlp.weight": {
            "dtype": "F32",
            "shape": [4],
            "data_offsets": [16 * i, 16 * i + 16],
        }
        for i in range(700)
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16 * 700)


def save(folder: Path, content: bytes) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "model.safetensors").write_bytes(content)


def cpu_seconds(daemon: Daemon) -> float:
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def wait_for(condition: Callable[[], bool]) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() > start + 30:
            raise RuntimeError("the mount did not follow its source")
        time.sleep(0.002)
    return time.perf_counter() - start


class Bench:
    def __init__(self, weightfs: Path, work: Path) -> None:
        self.weightfs, self.work = weightfs, work
        self.point = work / "mnt"
        self.point.mkdir(parents=True)
        self.report = Report()
        self.content = weights()

    def mount(self, source: Path, options: str = "") -> list[str | Path]:
        return [self.weightfs, source, self.point, "-o", f"cache=none{options}"]

    def note(self, text: str) -> None:
        self.report.notes.append(text)

    def make_run(self, name: str, count: int) -> Path:
        for step in range(count):
            save(self.work / name / f"step_{step}", self.content)
        return self.work / name

    def start(self, source: Path, layout: str) -> None:
        peaks = []

        def ours() -> list[float]:
            with watched(self.mount(source), self.point) as daemon:
                start = time.perf_counter()
                (self.point / "checkpoints/step_1234" / TENSOR).read_bytes()
                seconds = daemon.seconds + time.perf_counter() - start
                peaks.append(daemon.peak_bytes())
            return [seconds]

        peer = "`find -size +0`"
        samples = interleave(
            7, {"ours": ours, peer: lambda: [run(["find", source, "-size", "+0"])]}
        )
        self.report.row(
            f"Mount 2,000 checkpoints, {layout}, and read one tensor", samples, "ours", peer
        )
        with watched(self.mount(source), self.point) as daemon:
            for step in range(CHECKPOINTS):
                (self.point / f"checkpoints/step_{step}" / TENSOR).read_bytes()
            self.note(
                f"2,000 checkpoints, {layout}: {max(peaks) / MIB:.0f} MiB for one tensor, and "
                f"{daemon.peak_bytes() / MIB:.0f} MiB for one of each."
            )

    def flat(self) -> None:
        source = self.work / "flat"
        source.mkdir()
        for step in range(CHECKPOINTS):
            (source / f"step_{step}.safetensors").write_bytes(self.content)
        self.start(source, "in one folder")

    def arrivals(self, source: Path) -> tuple[float, float]:
        """The seconds until a new checkpoint shows, and those of the daemon's work for one."""
        delays = []
        with watched(self.mount(source, ",rescan=3600"), self.point) as daemon:
            time.sleep(1)
            before = cpu_seconds(daemon)
            for step in range(20):
                tensor = self.point / f"checkpoints/new_{step}" / TENSOR
                tensor.exists()  # the kernel now remembers that it is not there
                save(source / f"new_{step}", self.content)
                delays.append(wait_for(tensor.exists))
            work = (cpu_seconds(daemon) - before) / len(delays)
        for step in range(len(delays)):
            shutil.rmtree(source / f"new_{step}")
        return statistics.median(delays), work

    def follow(self) -> None:
        source = self.make_run("run", CHECKPOINTS)
        self.start(source, "a folder each")
        delay, work = self.arrivals(source)
        _, small_work = self.arrivals(self.make_run("short", 40))
        self.note(
            f"A new checkpoint among 2,000 shows after {delay:.2f} s, for {work * 1000:.1f} ms of "
            f"the daemon's work; among 40 it takes {small_work * 1000:.1f} ms."
        )
        with watched(self.mount(source), self.point) as daemon:
            time.sleep(1)
            before = cpu_seconds(daemon)
            time.sleep(31)
            self.note(
                f"Idle, that mount takes {(cpu_seconds(daemon) - before) / 31:.2%} of a core."
            )

    def pickles(self) -> None:
        source = self.work / "pickles"
        source.mkdir()
        arrays = {f"array_{i}": np.full(250_000, i, np.float32) for i in range(20)}
        with zipfile.ZipFile(source / "step_0.pt", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(arrays, 2))
            archive.writestr("archive/version", "3\n")
        for step in range(1, 200):
            os.link(source / "step_0.pt", source / f"step_{step}.pt")
        with watched(self.mount(source), self.point) as daemon:
            for step in range(200):
                (self.point / f"checkpoints/step_{step}/params/array_7.f32").read_bytes()
            self.note(
                f"One array of each of 200 pickles of 20 MB: {daemon.peak_bytes() / MIB:.0f} MiB."
            )

    def unrelated(self) -> None:
        source = self.work / "unrelated"
        save(source, self.content)
        for folder in range(1000):
            (source / f"data/{folder:03}").mkdir(parents=True)
            first = source / f"data/{folder:03}/image_000.jpg"
            first.touch()
            for file in range(1, 1000):
                os.link(first, f"{first.parent}/image_{file:03}.jpg")
        with watched(self.mount(source), self.point) as daemon:
            (self.point / TENSOR).read_bytes()
            time.sleep(2 * daemon.seconds)
            self.note(f"Beside 1,000,000 unrelated files: {daemon.peak_bytes() / MIB:.0f} MiB.")

    def turnover(self) -> None:
        source = self.make_run("turnover", 2)
        figures = []
        with watched(self.mount(source), self.point) as daemon:
            for step in range(2, 10_002):
                save(source / f"step_{step}", self.content)
                (self.point / f"checkpoints/step_{step}" / TENSOR).read_bytes()
                shutil.rmtree(source / f"step_{step - 2}")
                if step in (1001, 10_001):
                    time.sleep(2.5)
                    descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
                    memory = daemon.figure("status", "VmRSS:") / 1024
                    figures.append(f"{memory:.1f} MiB and {descriptors} descriptors")
        self.note(
            f"Checkpoints saved, read and deleted in turn: after 1,000, {figures[0]}; "
            f"after 10,000, {figures[1]}."
        )


PARTS = [Bench.follow, Bench.flat, Bench.pickles, Bench.unrelated, Bench.turnover]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in PARTS])
    options = parser.parse_args()
    bench = Bench(options.weightfs, options.work / "data")
    try:
        bench.report.start()
        for part in PARTS:
            if not options.only or part.__name__ in options.only:
                part(bench)
    finally:
        bench.report.finish()
        shutil.rmtree(bench.work)


if __name__ == "__main__":
    main()
