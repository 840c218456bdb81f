"""Time weightfs beside its peers. See docs/performance.md."""

import argparse
import filecmp
import os
import platform
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from data import QUANTISED, SIDE, Data
from harness import (
    Command,
    Report,
    argument_parser,
    evict,
    fetch,
    interleave,
    mounted,
    resident_free_memory,
    run,
    timed,
    warm,
    watched,
)

MIB = 1 << 20
Contender = Callable[[], Sequence[float]]


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.weightfs: str = str(options.weightfs)
        self.reader: str = os.path.abspath(options.reader)
        self.rounds: int = options.rounds
        self.work: Path = options.work
        self.data = Data(self.work, self.weightfs)
        self.point = self.work / "mnt"
        self.point.mkdir(parents=True, exist_ok=True)
        self.receipts = f"cache={self.work / 'receipts'}"
        self.report = Report()

    def ours(self, source: Path, options: str = "cache=none") -> Command:
        return [self.weightfs, source, self.point, "-o", options]

    def read(self, folder: Path, way: str = "sequential", threads: int = 1) -> float:
        return float(subprocess.check_output([self.reader, way, str(threads), folder]))

    def through(
        self,
        mount: Command,
        way: str = "sequential",
        threads: int = 1,
        times: int = 1,
        cold: bool = False,
    ) -> list[float]:
        """Read all tensors through a fresh mount, whose own time is not counted."""
        # Some machines reclaim page cache that has been idle for a few seconds.
        (evict if cold else fetch)(Path(mount[1]))
        with resident_free_memory(), mounted(mount, self.point):
            folder = self.point / "params" if mount[0] == self.weightfs else self.point
            return [self.read(folder, way, threads) for _ in range(times)]

    def mount_and_cat(self, mount: Command, path: str) -> list[float]:
        with mounted(mount, self.point) as seconds:
            return [seconds + timed((self.point / path).read_bytes)]

    def mounts(self) -> dict[str, Command]:
        cache = self.data.cache()
        return {
            "no digests": self.ours(cache),
            "receipts": self.ours(self.data.summed(cache), self.receipts),
            "bindfs": ["bindfs", self.data.files(), self.point, "--no-allow-other", "-r"],
            "squashfuse_ll": ["squashfuse_ll", self.data.squashfs(), self.point],
        }

    def one_tensor(self) -> None:
        model = self.data.safetensors()
        script = (
            "import sys, safetensors;"
            "safetensors.safe_open(sys.argv[1], 'np').get_tensor('param_42')"
        )
        warm(model)
        samples = interleave(
            3 * self.rounds,
            {
                "ours": partial(self.mount_and_cat, self.ours(model), "params/param_42.f32"),
                "Python, safe_open": lambda: [
                    run([sys.executable, "-c", script, model / "model.safetensors"])
                ],
            },
        )
        work = "Mount and read one 40 KB tensor"
        self.report.row(work, samples, "ours", "Python, safe_open", faster=True)

    def one_verified_tensor(self) -> None:
        model = self.data.lightning()
        file, path = model / "last.ckpt", "params/state_dict.layer.60.f32"
        summed, sealed = self.data.summed(model), self.data.sealed(model)
        script = "import sys, torch; torch.load(sys.argv[1])['state_dict']['layer.60']"
        warm(file)
        samples = interleave(
            self.rounds,
            {
                "receipt": partial(self.mount_and_cat, self.ours(summed, self.receipts), path),
                "seal": partial(self.mount_and_cat, self.ours(sealed), path),
                "verify": lambda: [run([self.weightfs, "verify", sealed, "-o", "cache=none"])],
                "openssl dgst": lambda: [run(["openssl", "dgst", "-sha256", file])],
                "torch.load": lambda: [run([sys.executable, "-c", script, file])],
            },
        )
        work = "Mount and read a verified 10 KB tensor of 2.3 GB"
        self.report.row(f"{work}, by receipt", samples, "receipt", "openssl dgst", faster=True)
        self.report.row(f"{work}, by seal", samples, "seal", "openssl dgst", faster=True)
        self.report.row("The same", samples, "seal", "torch.load", faster=True)
        self.report.row("`verify`, one sealed file", samples, "verify", "openssl dgst")
        with watched(self.ours(model), self.point) as daemon:
            run(["ls", "-l", self.point / "params"])
            (self.point / "index.json").read_bytes()
            share = daemon.bytes_read() / file.stat().st_size
            self.report.notes.append(
                f"Listing the 2.3 GB checkpoint, with its index.json, reads {share:.3%} of it "
                f"and peaks at {daemon.peak_bytes() / MIB:.1f} MiB."
            )

    def sweep(self) -> None:
        files, mounts = self.data.files(), self.mounts()
        mounts["ratarmount"] = [
            Path(sys.executable).parent / "ratarmount",
            self.data.tar(),
            self.point,
        ]
        warm(files, self.data.cache(), self.data.squashfs(), self.data.tar())
        contenders: dict[str, Contender] = {
            name: partial(self.through, mount, times=2) for name, mount in mounts.items()
        }
        contenders["real files"] = lambda: [self.read(files) for _ in range(3)][1:]
        samples = interleave(self.rounds, contenders)
        peers = ["bindfs", "squashfuse_ll"]
        row = self.report.row
        row("First read of all tensors, no digests", samples, "no digests", *peers)
        row("The same", samples, "no digests", "real files")
        row("The same", samples, "no digests", "ratarmount")
        row("First read, with receipts, each block checked", samples, "receipts", *peers)
        row("Second read", samples, "receipts, again", *(f"{peer}, again" for peer in peers))
        row("The same", samples, "receipts, again", "real files, again")
        with watched(self.ours(self.data.summed(self.data.cache())), self.point) as daemon:
            names = sorted(os.listdir(files))
            equal, _, _ = filecmp.cmpfiles(files, self.point / "params", names, shallow=False)
            self.report.notes.append(
                f"{len(equal)} of the model's {len(names)} files equal their slices; hashing and "
                f"serving them peaks at {daemon.peak_bytes() / MIB:.1f} MiB."
            )

    def patterns(self) -> None:
        mounts = self.mounts()
        del mounts["no digests"]
        warm(self.data.files(), self.data.cache(), self.data.squashfs())
        for work, way, threads in [
            ("4 KiB random reads", "random", 1),
            ("Eight readers at once", "sequential", 8),
            ("`mmap` faults from 16 threads", "mmap", 16),
        ]:
            samples = interleave(
                self.rounds,
                {
                    name: partial(self.through, mount, way, threads)
                    for name, mount in mounts.items()
                },
            )
            self.report.row(
                f"{work}, with receipts", samples, "receipts", "bindfs", "squashfuse_ll"
            )

    def cold(self) -> None:
        mounts = self.mounts()
        samples = interleave(
            self.rounds,
            {name: partial(self.through, mount, cold=True) for name, mount in mounts.items()},
        )
        for name in ["no digests", "receipts"]:
            self.report.row(
                f"First read of a cold source, {name}", samples, name, "bindfs", "squashfuse_ll"
            )

    def hashing(self) -> None:
        summed, files = self.data.summed(self.data.cache()), self.data.files()
        digest: Command = ["openssl", "dgst", "-sha256", *sorted(summed.glob("*.bin"))]

        def mount_and_read() -> list[float]:
            fetch(summed)
            with resident_free_memory(), mounted(self.ours(summed), self.point) as seconds:
                return [seconds + self.read(self.point / "params")]

        warm(summed, files)
        samples = interleave(
            self.rounds,
            {
                "mount": mount_and_read,
                "verify": lambda: [run([self.weightfs, "verify", summed, "-o", "cache=none"])],
                "openssl dgst": lambda: [run(digest)],
                "openssl dgst, then real files": lambda: [run(digest) + self.read(files)],
                "sha256sum -c": lambda: [run(["sha256sum", "-c", "SHA256SUMS"], summed)],
            },
        )
        work = "Mount, SHA-256 and read everything, no receipts"
        self.report.row(work, samples, "mount", "openssl dgst, then real files")
        self.report.row("`verify`, 51 shards", samples, "verify", "openssl dgst")
        self.report.row("The same", samples, "verify", "sha256sum -c")

    def decode(self, label: str, file: Path, peer: str, work: Callable[[], object]) -> None:
        """The peer's time is that of its call alone, on data in memory. Ours is a whole process."""
        command: Command = [self.weightfs, "cat", file, f"f32/{label.lower()}.f32"]
        samples = interleave(
            self.rounds, {"ours": lambda: [run(command)], peer: lambda: [timed(work)]}
        )
        self.report.row(f"{label} to f32, by `weightfs cat`", samples, "ours", peer, faster=True)

    def decoding(self) -> None:
        blocks, halves = (
            self.data.encoded() / name for name in ["blocks.gguf", "halves.safetensors"]
        )
        warm(blocks, halves)
        for label, tensor in zip(QUANTISED, gguf.GGUFReader(blocks).tensors, strict=True):
            work = partial(gguf.quants.dequantize, np.array(tensor.data), tensor.tensor_type)
            self.decode(label, blocks, "gguf-py", work)
        for label, dtype in [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]:
            stored = subprocess.check_output(
                [self.weightfs, "cat", halves, f"params/{label}.{label}"]
            )
            values = np.frombuffer(stored, dtype).reshape(SIDE, SIDE).copy()
            self.decode(label, halves, "NumPy astype", partial(values.astype, np.float32))

    def transposing(self) -> None:
        rows, transposed = (self.data.layouts() / name for name in ["rows", "transposed"])
        sealed = [self.data.sealed(rows), self.data.sealed(transposed)]
        warm(self.data.layouts())
        for kind, (plain, turned) in {"no digest": [rows, transposed], "receipt": sealed}.items():
            samples = interleave(
                self.rounds,
                {
                    "ours": partial(self.through, self.ours(turned, self.receipts)),
                    "the same, row-major": partial(self.through, self.ours(plain, self.receipts)),
                },
            )
            work = f"A transposed 256 MB tensor, {kind}"
            self.report.row(work, samples, "ours", "the same, row-major")

    def scale(self) -> None:
        for count in [20_000, 200_000, 1_000_000]:
            model, times, peak = self.data.many(count), [], 0
            for _ in range(3):
                with watched(self.ours(model), self.point) as daemon:
                    times.append(daemon.seconds + run(["ls", "-l", self.point / "params"]))
                    peak = max(peak, daemon.peak_bytes())
            middle = statistics.median(times)
            self.report.notes.append(
                f"Mount and `ls -l` of {count:,} tensors: {middle:.2f} s, or "
                f"{middle / count * 1e6:.1f} µs each; the peak is {peak / count:.0f} bytes each."
            )

    def average(self) -> None:
        warm(self.data.members())
        with watched(self.ours(self.data.members()), self.point) as daemon:
            seconds = self.read(self.point / "average" / "params")
            self.report.notes.append(
                f"Reading a 1 GiB average of 20 members takes {seconds:.1f} s and peaks at "
                f"{daemon.peak_bytes() / MIB:.1f} MiB."
            )


PARTS: dict[str, Callable[[Bench], None]] = {
    "one": Bench.one_tensor,
    "verified": Bench.one_verified_tensor,
    "sweep": Bench.sweep,
    "cold": Bench.cold,
    "patterns": Bench.patterns,
    "hashing": Bench.hashing,
    "decoding": Bench.decoding,
    "transposing": Bench.transposing,
    "scale": Bench.scale,
    "average": Bench.average,
}


def main() -> None:
    parser = argument_parser(__doc__, gigabytes=13)
    parser.add_argument("--reader", required=True)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    options = parser.parse_args()
    missing = [name for name in ["bindfs", "squashfuse_ll", "mksquashfs"] if not shutil.which(name)]
    if missing:
        sys.exit(f"not found: {' '.join(missing)}; install bindfs, squashfuse and squashfs-tools")
    bench = Bench(options)
    version = subprocess.check_output([bench.weightfs, "--version"], text=True).strip()
    print(f"{version}, Linux {platform.release()}, {len(os.sched_getaffinity(0))} cores\n")
    bench.report.start()
    for name in options.only:
        PARTS[name](bench)
    bench.report.finish()


if __name__ == "__main__":
    main()
