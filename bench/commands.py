"""stats, diff and show of a 1 GB model, beside NumPy scripts over safetensors' safe_open."""

import argparse
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import harness
import numpy as np
from safetensors.numpy import save_file

ROWS, COLUMNS, MODEL_BYTES = 8192, 1024, 10**9

# The scripts work in float32, which is NumPy's fastest; weightfs sums in float64.
OPENING = "import sys, numpy as np; from safetensors import safe_open\n"
STATS = """
with safe_open(sys.argv[1], "np") as model:
    for name in model.keys():
        x = model.get_tensor(name).astype(np.float32, copy=False).ravel()
        print(name, np.count_nonzero(np.isnan(x)), np.count_nonzero(np.isinf(x)),
              x.min(), x.max(), x.mean(), np.sqrt(x @ x / x.size))
"""
DIFF = """
with safe_open(sys.argv[1], "np") as first, safe_open(sys.argv[2], "np") as second:
    for name in first.keys():
        a, b = (m.get_tensor(name).astype(np.float32, copy=False).ravel() for m in (first, second))
        d = a - b
        print(name, np.sqrt(d @ d / (b @ b)), np.sqrt(d @ d / d.size),
              a @ b / np.sqrt((a @ a) * (b @ b)), np.count_nonzero(a != b), np.abs(d).max())
"""
SHOW = """
with safe_open(sys.argv[1], "np") as model:
    print(*model.get_slice("layers.3.weight")[7042:7043][0])
"""


def write_models(work: Path, dtype: str) -> tuple[Path, Path]:
    """A model, and a tuned copy in which every tensor differs."""
    rng = np.random.default_rng(1)
    base = rng.standard_normal((ROWS, COLUMNS), np.float32) / 50
    tuned = base + rng.standard_normal(base.shape, np.float32) / 5000
    paths = work / "tuned.safetensors", work / "base.safetensors"
    for path, values in zip(paths, (tuned, base), strict=True):
        layer = values.astype(dtype)
        layers = round(MODEL_BYTES / layer.nbytes)
        save_file({f"layers.{i}.weight": layer for i in range(layers)}, path)
    return paths


def seconds_of(command: harness.Command) -> list[float]:
    return [harness.run(command)]


def peak_mib(command: harness.Command) -> float:
    """Through GNU time, since a child of this process would start with this one's peak."""
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return int(done.stderr.split()[-1]) / 1024


def compare(report: harness.Report, weightfs: Path, work: Path, dtype: str, rounds: int) -> None:
    tuned, base = write_models(work, dtype)
    harness.warm(tuned, base)
    jobs: list[tuple[str, harness.Command, str]] = [
        ("stats", [tuned], STATS),
        ("diff", [tuned, base, "--atol", "1"], DIFF),
        ("show", [tuned, "layers.3.weight[7042]"], SHOW),
    ]
    for name, operands, script in jobs:
        ours: harness.Command = [weightfs, name, *operands, "-o", "cache=none"]
        peer: harness.Command = [sys.executable, "-c", OPENING + script, tuned, base]
        samples = harness.interleave(
            rounds, {"weightfs": partial(seconds_of, ours), "NumPy": partial(seconds_of, peer)}
        )
        work_done = f"`{name}` of {'one row of ' * (name == 'show')}1 GB of {dtype}"
        report.row(work_done, samples, "weightfs", "NumPy", faster=True)
        report.notes.append(f"{work_done}: {peak_mib(ours):.0f} MiB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weightfs", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    work = arguments.work / "models"
    work.mkdir(parents=True, exist_ok=True)
    report = harness.Report(["The files are cached and have no digest: NumPy checks none either."])
    report.start()
    try:
        for dtype in ("float16", "float32"):
            compare(report, arguments.weightfs.resolve(), work, dtype, arguments.rounds)
    finally:
        shutil.rmtree(work)
    report.finish()


if __name__ == "__main__":
    main()
