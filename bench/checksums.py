"""What a torch file's CRC-32s cost: through a mount beside verify=off, and beside zipfile."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Command, Report, argument_parser, interleave, mounted, run, timed, warm

ROUNDS = 5
# In MiB: an embedding, and layers of matrices and norms, about 1 GiB in all.
SIZES = [250, *[32, 8, 8, 32, 112, 1 / 128] * 4]
SAVE = """
import sys, torch
sizes = map(float, sys.argv[2:])
torch.save({f"t{i}": torch.rand(int(mib * 2**18)) for i, mib in enumerate(sizes)}, sys.argv[1])
"""
TESTZIP = "import sys, zipfile; sys.exit(zipfile.ZipFile(sys.argv[1]).testzip())"
FIRST_READ = "First read of a 1 GiB torch file, each CRC-32 checked"
VERIFY = "verify of that file, which has no digest"


def measure(weightfs: Path, model: Path, point: Path) -> None:
    file = model / "pytorch_model.bin"

    def first_read(options: str) -> Callable[[], list[float]]:
        def read() -> list[float]:
            with mounted([weightfs, model, point, "-o", options], point):
                tensors = sorted((point / "params").iterdir(), key=lambda path: int(path.stem[1:]))
                return [timed(lambda: run(["cat", *tensors]))]

        return read

    def timing(command: Command) -> Callable[[], list[float]]:
        return lambda: [run(command)]

    # With no digest, verify ends with 5 when all checksums hold.
    verify: Command = ["sh", "-c", '"$@"; [ $? = 5 ]', "sh", weightfs, "verify", model]
    warm(model)
    samples = interleave(
        ROUNDS,
        {
            FIRST_READ: first_read("cache=none"),
            "verify=off": first_read("cache=none,verify=off"),
            VERIFY: timing([*verify, "-o", "cache=none"]),
            "zipfile.testzip": timing([sys.executable, "-S", "-c", TESTZIP, file]),
        },
    )
    report = Report(["The file is in the page cache, and there are no receipts."])
    report.start()
    report.row(FIRST_READ, samples, FIRST_READ, "verify=off")
    report.row(VERIFY, samples, VERIFY, "zipfile.testzip", faster=True)
    report.finish()


def main() -> None:
    parser = argument_parser(__doc__)
    options = parser.parse_args()
    work = options.work
    model, point = work / "model", work / "mnt"
    model.mkdir(parents=True, exist_ok=True)
    point.mkdir(exist_ok=True)
    try:
        run([sys.executable, "-c", SAVE, model / "pytorch_model.bin", *map(str, SIZES)])
        measure(options.weightfs, model, point)
    finally:
        shutil.rmtree(model)


if __name__ == "__main__":
    main()
