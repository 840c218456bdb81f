#!/usr/bin/env python3
"""Work at one and at ten times the size. The cost for each byte or file may at most double."""

import hashlib
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import argument_parser, interleave, run, spread, timed

GROWTH = 10
RATIO_MAX = 2
COLUMNS = 4096


@dataclass
class Bench:
    weightfs: Path
    work: Path
    rounds: int

    def command(self, verb: str, source: Path, *rest: str) -> list[str | Path]:
        return [self.weightfs, verb, source, *rest, "-o", f"cache={self.work / 'cache'}"]

    def compare(self, work: str, small: Callable[[], float], large: Callable[[], float]) -> bool:
        samples = interleave(self.rounds, {"1": lambda: [small()], "10": lambda: [large()]})
        ratio = statistics.median(samples["10"]) / statistics.median(samples["1"]) / GROWTH
        verdict = f"{ratio:.2f}x" + ("" if ratio <= RATIO_MAX else " (missed)")
        print(f"| {work} | {spread(samples['1'])} | {spread(samples['10'])} | {verdict} |")
        return ratio <= RATIO_MAX

    def transposed_source(self, mebibytes: int) -> Path:
        """A Fortran-order array with a digest, so that every read checks whole blocks."""
        folder = self.work / f"transposed-{mebibytes}"
        folder.mkdir()
        row = np.random.default_rng(1).random(COLUMNS, np.float32)
        stored = np.tile(row, (mebibytes * 2**20 // row.nbytes, 1))
        np.savez(folder / "model.npz", w=stored.T)
        with (folder / "model.npz").open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        (folder / "SHA256SUMS").write_text(f"{digest}  model.npz\n")
        return folder

    def transposed(self, mebibytes: int) -> list[bool]:
        sources = [self.transposed_source(size) for size in (mebibytes, GROWTH * mebibytes)]
        verbs = {"stats": [], "cat": ["params/w.f32"]}
        return [
            self.compare(
                f"`{verb}` of a transposed tensor of {mebibytes} MiB",
                *(partial(run, self.command(verb, source, *rest)) for source in sources),
            )
            for verb, rest in verbs.items()
        ]

    def damaged_source(self, count: int) -> Path:
        """Files that have passed once, so that verify has receipts to find the damage by."""
        folder = self.work / f"damaged-{count}"
        folder.mkdir()
        header = b'{"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]}}'
        header = len(header).to_bytes(8, "little") + header
        files = {f"step{i}.safetensors": header + i.to_bytes(8, "little") for i in range(count)}
        sums = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
        (folder / "SHA256SUMS").write_text("".join(sums))
        for name, data in files.items():
            (folder / name).write_bytes(data)
        run(self.command("verify", folder))
        for name in files:
            (folder / name).write_bytes(header + b"damaged!")
        return folder

    def verify_failing(self, source: Path) -> None:
        done = subprocess.run(self.command("verify", source), capture_output=True)
        if done.returncode != 1:
            raise RuntimeError(f"verify of {source} ended with {done.returncode}")

    def damaged(self, count: int) -> bool:
        sources = [self.damaged_source(files) for files in (count, GROWTH * count)]
        return self.compare(
            f"`verify` of {count} failed files",
            *(partial(timed, partial(self.verify_failing, source)) for source in sources),
        )


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mebibytes", type=int, default=256, help="of the smaller tensor")
    options = parser.parse_args()
    bench = Bench(options.weightfs, options.work / "data", options.rounds)
    shutil.rmtree(bench.work, ignore_errors=True)
    bench.work.mkdir(parents=True)
    print("| Work | Time | At ten times the size | Cost for each byte or file |\n|---|---|---|---|")
    try:
        met = [*bench.transposed(options.mebibytes), bench.damaged(200)]
    finally:
        shutil.rmtree(bench.work)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
