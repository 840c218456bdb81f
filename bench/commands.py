"""stats, diff and show of 1 GB models, beside NumPy scripts over safetensors' safe_open."""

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
RUN = """
import collections, glob
earlier = None
for step in sorted(glob.glob(sys.argv[1] + "/*/model.safetensors")):
    with safe_open(step, "np") as model:
        later = {n: model.get_tensor(n).astype(np.float32).ravel() for n in model.keys()}
    sums = collections.defaultdict(lambda: np.zeros(2))
    for name, b in (earlier or {}).items():
        d = later[name] - b
        sums[name.rpartition(".")[0]] += d @ d, b @ b
    print([np.sqrt(error / size) for error, size in sums.values()])
    earlier = later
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


def compare_run(report: harness.Report, weightfs: Path, work: Path, rounds: int) -> None:
    """Eight steps, which are two models in turn."""
    models = write_models(work, "float16")
    for step in range(8):
        (work / f"run/step_{step}").mkdir(parents=True)
        (work / f"run/step_{step}/model.safetensors").hardlink_to(models[step % 2])
    harness.warm(*models)
    ours: harness.Command = [weightfs, "diff", work / "run", "-o", "cache=none"]
    peer: harness.Command = [sys.executable, "-c", OPENING + RUN, work / "run"]
    samples = harness.interleave(
        rounds, {"weightfs": partial(seconds_of, ours), "NumPy": partial(seconds_of, peer)}
    )
    report.row("`diff RUN` of 8 steps of 1 GB", samples, "weightfs", "NumPy", faster=True)
    report.notes.append(f"`diff RUN`: {peak_mib(ours):.0f} MiB at most")


def compare_odd_values(report: harness.Report, weightfs: Path, work: Path, rounds: int) -> None:
    """Each beside the same bytes as ordinary float32."""
    values = np.random.default_rng(1).standard_normal((2, ROWS * COLUMNS), np.float32)
    with_nans = values.copy()
    with_nans[:, ::2048] = np.nan
    kinds = {"plain": values, "a NaN in 2,048": with_nans, "int64": values.view(np.int64)}
    pairs = {
        kind: [work / f"{i}{side}.safetensors" for side in "ab"] for i, kind in enumerate(kinds)
    }
    for kind, pair in pairs.items():
        for path, layer in zip(pair, kinds[kind], strict=True):
            save_file({f"layers.{i}.weight": layer for i in range(16)}, path)
        harness.warm(*pair)
    for name, count, flags in (("stats", 1, []), ("diff", 2, ["--atol", "1e30"])):
        contenders = {
            kind: partial(seconds_of, [weightfs, name, *pair[:count], *flags, "-o", "cache=none"])
            for kind, pair in pairs.items()
        }
        samples = harness.interleave(rounds, contenders)
        for kind in list(kinds)[1:]:
            report.row(f"`{name}` of 0.5 GB with {kind}", samples, kind, "plain")


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    work = arguments.work / "models"
    work.mkdir(parents=True, exist_ok=True)
    report = harness.Report(["The files are cached and have no digest: NumPy checks none either."])
    report.start()
    try:
        for dtype in ("float16", "float32"):
            compare(report, arguments.weightfs, work, dtype, arguments.rounds)
        compare_run(report, arguments.weightfs, work, arguments.rounds)
        compare_odd_values(report, arguments.weightfs, work, arguments.rounds)
    finally:
        shutil.rmtree(work)
    report.finish()


if __name__ == "__main__":
    main()
