#!/usr/bin/env python3
"""Exporting training steps with like=, beside a plain copy and beside Python. Needs PyTorch."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import Command, Report, argument_parser, interleave, run, timed, warm, watched
from sharded import MIB, digests_of_ours, run_with_peak

DATA = Path(__file__).with_name("export_data.py")
WEIGHTS = "model.safetensors"
COPY, PYTHON = "cp and sync", "dcp.load and save_file"


class Bench:
    def __init__(self, weightfs: Path, work: Path, rounds: int) -> None:
        self.weightfs, self.work, self.rounds = weightfs, work, rounds
        self.report = Report()

    def options(self, step: str) -> list[str]:
        return ["-o", f"like={self.work / step}-base,cache=none"]

    def export(self, output: Path) -> Command:
        return [self.weightfs, "export", self.work / "step", output, *self.options("step")]

    def compare(self, title: str, with_python: bool) -> None:
        """Whole processes, each of which leaves a new file on the disk."""
        result, output = self.work / "result", self.work / "output"
        run(self.export(result))
        commands: dict[str, Command] = {
            "export": self.export(output),
            COPY: ["cp", "--reflink=never", result / WEIGHTS, output],
        }
        if with_python:
            commands[PYTHON] = [
                sys.executable,
                DATA,
                "convert",
                self.work / "step",
                output / WEIGHTS,
            ]
        peaks: dict[str, int] = {}

        def contender(name: str) -> Callable[[], list[float]]:
            def once() -> list[float]:
                if name != "export":
                    output.mkdir()
                seconds, peak = run_with_peak(commands[name])
                seconds += run(["sync", output / WEIGHTS])
                if name == PYTHON and name not in peaks:
                    if digests_of_ours(output / WEIGHTS) != digests_of_ours(result / WEIGHTS):
                        raise RuntimeError(f"{title}: the tensors differ from Python's")
                peaks[name] = max(peak, peaks.get(name, 0))
                shutil.rmtree(output)
                return [seconds]

            return once

        warm(result)
        samples = interleave(self.rounds, {name: contender(name) for name in commands})
        self.report.row(title, samples, "export", COPY)
        if with_python:
            self.report.row(title, samples, "export", PYTHON, faster=True)
        shutil.rmtree(result)
        del peaks[COPY]
        peaks["a tenth of a step ten times the size (--part 1/10)"] = self.deep_peak(output)
        memory = ", ".join(f"{name} {peak / MIB:,.0f} MiB" for name, peak in peaks.items())
        self.report.notes.append(f"{title}, peak memory: {memory}.")

    def deep_peak(self, output: Path) -> int:
        command: Command = [self.weightfs, "export", self.work / "deep", output, "--part", "1/10"]
        _, peak = run_with_peak([*command, *self.options("deep"), "-o", "shard=1G"])
        shutil.rmtree(output)
        return peak

    def megatron(self) -> None:
        run([sys.executable, DATA, "megatron", self.work])
        self.compare("Export 2 GB of Megatron, saved at TP=2 and PP=2", with_python=True)
        self.many_steps()

    def fsdp(self) -> None:
        run([sys.executable, DATA, "fsdp", self.work])
        self.compare("Export 2 GB of float32 FSDP as bf16", with_python=False)
        point = self.work / "mnt"
        point.mkdir()
        mount: Command = [self.weightfs, self.work / "step", point, *self.options("step")]
        with watched([*mount, "-o", "verify=off"], point) as daemon:
            run(["cat", point / "safetensors" / WEIGHTS])
            ratio = daemon.bytes_read() / (2 * (point / "safetensors" / WEIGHTS).stat().st_size)
        self.report.notes.append(
            f"Beside twice their size in optimizer state, {ratio:.3f}x the weights' bytes are read."
        )

    def many_steps(self) -> None:
        point = self.work / "mnt"
        point.mkdir()

        def link_chunks(source: str, copy: str) -> object:
            return (os.link if source.endswith(".distcp") else shutil.copyfile)(source, copy)

        def contender(steps: int) -> Callable[[], list[float]]:
            folder = self.work / f"run-{steps}"
            for step in range(1, steps + 1):
                last = folder / f"iter_{step:07}"
                shutil.copytree(self.work / "step", last, copy_function=link_chunks)
            (folder / "latest_checkpointed_iteration.txt").write_text(str(steps))
            path = point / "checkpoints" / last.name / "params"
            path /= "model.layers.7.self_attn.q_proj.weight.bf16"

            def once() -> list[float]:
                with watched(
                    [self.weightfs, folder, point, *self.options("step")], point
                ) as daemon:
                    return [daemon.seconds + timed(path.read_bytes)]

            return once

        samples = interleave(5 * self.rounds, {"200": contender(200), "2 steps": contender(2)})
        self.report.row(
            "Mount 200 steps and read one q_proj of the last", samples, "200", "2 steps"
        )


def main() -> None:
    parts = {"megatron": Bench.megatron, "fsdp": Bench.fsdp}
    parser = argument_parser(__doc__, gigabytes=6)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    report = Report()
    report.start()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory(dir=options.work) as work:
            bench = Bench(options.weightfs, Path(work), options.rounds)
            parts[name](bench)
            report.notes += bench.report.notes
    report.finish()


if __name__ == "__main__":
    main()
