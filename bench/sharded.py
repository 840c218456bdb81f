#!/usr/bin/env python3
"""Checkpoints that are split over ranks, beside their frameworks' converters. Needs DeepSpeed."""

import array
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import Command, Report, argument_parser, interleave, run, timed, warm, watched

MIB = 1 << 20
SAFETENSORS = "safetensors/model.safetensors"
MANY_RANKS, FEW_RANKS, MANY_COLUMNS = 1024, 102, 64
DIGESTS = """
import hashlib, json, sys, torch, safetensors.torch
load = torch.load if sys.argv[1].endswith(".pt") else safetensors.torch.load_file
tensors = load(sys.argv[1]).items()
print(json.dumps({k: hashlib.sha256(v.contiguous().numpy()).hexdigest() for k, v in tensors}))
"""


def generate(kind: str, folder: Path) -> Path:
    run([sys.executable, Path(__file__).with_name("sharded_data.py"), kind, folder])
    return folder


def run_with_peak(command: Command) -> tuple[float, int]:
    """The seconds that a command took, and the most memory that it had."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise RuntimeError(f"{command} ended with status {process.returncode}")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def digests_of_ours(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        del header["__metadata__"]
        digests = {}
        for name, record in header.items():
            start, end = record["data_offsets"]
            file.seek(8 + length + start)
            digest = hashlib.sha256()
            for at in range(start, end, MIB):
                digest.update(file.read(min(MIB, end - at)))
            digests[name] = digest.hexdigest()
    return digests


class Bench:
    def __init__(self, weightfs: Path, work: Path, rounds: int) -> None:
        self.weightfs, self.work, self.rounds = weightfs, work, rounds
        self.point = work / "mnt"
        self.point.mkdir(parents=True)
        self.report = Report()

    def mount_command(self, source: Path) -> Command:
        return [self.weightfs, source, self.point, "-o", "cache=none"]

    def convert(self, title: str, source: Path, peer: str, command: Command, output: Path) -> None:
        """Each contender writes a new file, and nothing waits for the disk."""
        ours, peaks = self.work / "ours", dict[str, int]()

        def extract() -> tuple[float, int]:
            return run_with_peak([self.weightfs, "extract", source, ours, SAFETENSORS])

        def copy() -> tuple[float, int]:
            with watched(self.mount_command(source), self.point) as daemon:
                seconds = run(["cp", self.point / SAFETENSORS, ours])
                return daemon.seconds + seconds, daemon.peak_bytes()

        def contender(
            name: str, work: Callable[[], tuple[float, int]]
        ) -> Callable[[], list[float]]:
            def once() -> list[float]:
                for folder in (ours, output.parent):
                    folder.mkdir()
                seconds, peak = work()
                peaks[name] = max(peak, peaks.get(name, 0))
                if name not in results:
                    results[name] = digests(name)
                for folder in (ours, output.parent):
                    shutil.rmtree(folder)
                return [seconds]

            return once

        def digests(name: str) -> object:
            if name == peer:
                return json.loads(subprocess.check_output([sys.executable, "-c", DIGESTS, output]))
            return digests_of_ours(next(ours.rglob("*.safetensors")))

        results: dict[str, object] = {}
        works = {"extract": extract, "mount and cp": copy, peer: lambda: run_with_peak(command)}
        warm(source)
        samples = interleave(self.rounds, {name: contender(name, w) for name, w in works.items()})
        if any(result != results[peer] for result in results.values()):
            raise RuntimeError(f"{title}: the tensors differ from those of {peer}")
        for name in ("extract", "mount and cp"):
            self.report.row(f"{title}, {name}", samples, name, peer, faster=True)
        memory = ", ".join(f"{name} {peak / MIB:,.0f} MiB" for name, peak in peaks.items())
        self.report.notes.append(f"{title}, peak memory: {memory}.")

    def one_tensor(self, title: str, source: Path, name: str) -> None:
        with watched(self.mount_command(source), self.point) as daemon:
            path = self.point / "params" / name
            run(["cat", path])
            ratio = daemon.bytes_read() / path.stat().st_size
        self.report.notes.append(
            f"{title}: mounting and reading one tensor reads {ratio:.3f}x its size."
        )

    def dcp(self) -> None:
        source, output = generate("dcp", self.work / "dcp"), self.work / "peer" / "joined.pt"
        module = "torch.distributed.checkpoint.format_utils"
        command: Command = [sys.executable, "-m", module, "dcp_to_torch", source, output]
        self.convert("1 GiB of DCP", source, "dcp_to_torch_save", command, output)
        self.one_tensor("DCP cut along rows", source, "0.weight.f32")
        self.one_tensor("DCP cut along columns", source, "1.weight.f32")
        shutil.rmtree(source)

    def zero3(self) -> None:
        run_folder, peer = generate("zero3", self.work / "zero3"), self.work / "peer"
        script = run_folder / "zero_to_fp32.py"
        command: Command = [sys.executable, script, run_folder, peer, "--safe_serialization"]
        source = run_folder / "step"
        self.convert("1 GiB of ZeRO 3", source, script.name, command, peer / "model.safetensors")
        self.one_tensor("ZeRO 3", source, "1.weight.f32")
        shutil.rmtree(run_folder)

    def many(self) -> None:
        peaks = {}

        def contender(ranks: int) -> Callable[[], list[float]]:
            source = generate(str(ranks), self.work / f"many-{ranks}")
            limited: Command = ["prlimit", "--nofile=256:256", *self.mount_command(source)]
            path = self.point / "params" / "model.layers.999.mlp.weight.f32"
            rows = array.array("f", [rank for rank in range(ranks) for _ in range(MANY_COLUMNS)])

            def once() -> list[float]:
                with watched(limited, self.point) as daemon:
                    seconds = daemon.seconds + timed(path.read_bytes)
                    peaks[ranks] = daemon.peak_bytes()
                    if path.read_bytes() != rows.tobytes():
                        raise RuntimeError(f"{path} has the wrong bytes")
                return [seconds]

            return once

        few = f"{FEW_RANKS} ranks"
        samples = interleave(self.rounds, {"all": contender(MANY_RANKS), few: contender(FEW_RANKS)})
        title = "Mount 1,024 ranks of 1,000 tensors and read one, with 256 descriptors"
        self.report.row(title, samples, "all", few)
        each = statistics.median(samples["all"]) / (MANY_RANKS * 1000) * 1e6
        self.report.notes.append(
            f"A million chunks take {each:.1f} microseconds each, and {peaks[MANY_RANKS] / MIB:.0f}"
            f" MiB at the peak; a tenth of them {peaks[FEW_RANKS] / MIB:.0f} MiB."
        )


def main() -> None:
    parts = {"dcp": Bench.dcp, "zero3": Bench.zero3, "many": Bench.many}
    parser = argument_parser(__doc__, gigabytes=3)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        bench = Bench(options.weightfs, Path(work), options.rounds)
        bench.report.start()
        for name in [options.only] if options.only else parts:
            parts[name](bench)
        bench.report.finish()


if __name__ == "__main__":
    main()
