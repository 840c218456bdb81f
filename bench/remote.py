#!/usr/bin/env python3
"""What a model on the Hub costs: the bytes that each use fetches, and the time to load all of it.

tests/remote/server.py serves a 2 GB model on loopback, with 30 ms before each answer and 50 MB/s
for each connection, and counts the bytes that it sends. The peers are "hf" and rclone. With one
stream each takes most of a minute, since the server's rate decides its time, and so runs once.
"""

import hashlib
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import (
    Report,
    argument_parser,
    fetch,
    interleave,
    mounted,
    resident_free_memory,
    run,
    timed,
    watched,
)

SERVER = Path(__file__).resolve().parents[1] / "tests/remote/server.py"
MODEL = "hf://test/model"
LAYERS = 16
BIAS_BYTES = 10240
MIB = 1 << 20
ROUNDS = 3


def bias(layer: int) -> bytes:
    return random.Random(layer).randbytes(BIAS_BYTES)


def write_model(path: Path, weight_bytes: int) -> int:
    """Each small tensor lies between two large ones. Returns the size of the header."""
    table = {}
    start = 0
    for layer in range(LAYERS):
        for name, size in (("bias", BIAS_BYTES), ("weight", weight_bytes)):
            place = [start, start + size]
            table[f"{layer}.{name}"] = {"dtype": "F32", "shape": [size // 4], "data_offsets": place}
            start += size
    header = json.dumps(table).encode()
    weight = random.Random("weight").randbytes(weight_bytes)
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for layer in range(LAYERS):
            file.write(bias(layer))
            file.write(weight)
    return 8 + len(header)


@contextmanager
def serving(folder: Path, state: Path) -> Iterator[str]:
    state.mkdir()
    command = [sys.executable, str(SERVER), str(folder), str(state)]
    with subprocess.Popen(
        [*command, "--latency", "30", "--rate", "50", "--page", "1000"]
    ) as server:
        try:
            while not (state / "url").exists():
                if server.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.01)
            yield (state / "url").read_text()
        finally:
            server.terminate()


def isolate(work: Path, url: str) -> None:
    """Nothing of the user's own: no token, no cache, no configuration, no proxy."""
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}:{path}",
        HOME=str(work),
        HF_ENDPOINT=url,
        HF_HUB_DISABLE_XET="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_UPDATE_CHECK="1",
    )


class Bench:
    def __init__(self, weightfs: str, work: Path, url: str) -> None:
        self.weightfs = weightfs
        self.work = work
        self.url = url
        self.point = work / "mnt"
        self.point.mkdir()
        self.cache = work / "cache"
        self.log = work / "server/log"
        self.peak = 0
        self.report = Report()

    def start(self, keep_cache: bool = False) -> None:
        if not keep_cache:
            shutil.rmtree(self.cache, ignore_errors=True)
        self.log.write_text("")

    def sent(self) -> int:
        time.sleep(0.3)  # so that what was still being read ahead is counted too
        lines = self.log.read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("sent "))

    def at_most(self, what: str, figure: int, limit: int) -> None:
        verdict = "within" if figure <= limit else "MORE THAN"
        self.report.notes.append(f"{what}: {figure:,} bytes, {verdict} the target of {limit:,}.")

    def mount_command(self, *options: str) -> list[str]:
        return [
            self.weightfs,
            MODEL,
            str(self.point),
            "-o",
            ",".join([f"cache={self.cache}", *options]),
        ]

    def list_tensors(self, header_bytes: int) -> None:
        self.start()
        run([self.weightfs, "ls", MODEL, "-o", f"cache={self.cache}"])
        self.at_most("`ls` fetches, beyond the header", self.sent() - header_bytes, 2 * MIB)

    def read_small_tensor(self, how: str, *options: str) -> None:
        self.start()
        with mounted(self.mount_command(*options), self.point):
            if (self.point / "params/7.bias.f32").read_bytes() != bias(7):
                sys.exit(f"wrong bytes in a tensor, {how}")
            self.at_most(f"A mount and one 10 KB tensor, {how}, fetch", self.sent(), 4 * MIB)

    def load(self, keep_cache: bool = False) -> float:
        self.start(keep_cache)
        with watched(self.mount_command(), self.point) as daemon:
            seconds = daemon.seconds + run(["cat", *(self.point / "params").iterdir()])
            files = json.loads((self.point / "status.json").read_text())["files"]
            if [file["state"] for file in files] != ["verified"]:
                sys.exit(f"the model was not verified: {files}")
            self.peak = max(self.peak, daemon.peak_bytes_with_children())
        return seconds

    def load_with_hf(self, digest: str) -> float:
        folder = self.work / "download"

        def load() -> None:
            run(["hf", "download", "test/model", "model.safetensors", "--local-dir", folder])
            said = subprocess.check_output(["sha256sum", folder / "model.safetensors"], text=True)
            if not said.startswith(digest):
                sys.exit("hf downloaded other bytes")

        seconds = timed(load)
        shutil.rmtree(folder)
        return seconds

    def load_with_rclone(self, *options: str) -> float:
        """It checks nothing, and is not charged for that."""
        cache = self.work / "rclone"
        command = ["rclone", "mount", ":http:", str(self.point), "--http-url", f"{self.url}/web/"]
        command += ["--daemon", "--read-only", "--vfs-cache-mode=full", f"--cache-dir={cache}"]
        with mounted([*command, *options], self.point):
            seconds = run(["cat", self.point / "model.safetensors"])
        shutil.rmtree(cache, ignore_errors=True)
        return seconds


def measure(bench: Bench, model: Path, header_bytes: int, peers: bool) -> None:
    run([bench.weightfs, "ls", MODEL, "-o", "cache=none"])  # the server takes its digests now
    bench.list_tensors(header_bytes)
    bench.read_small_tensor("with `verify=stream`", "verify=stream")

    def prepared(load: Callable[[], float]) -> list[float]:
        """Each has the model in the page cache twice, in its own cache and in the mount."""
        bench.start()
        fetch(model)
        with resident_free_memory(5 << 30):
            return [load()]

    loads: dict[str, Callable[[], float]] = {"weightfs": bench.load}
    if peers:
        streams = ["--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=4M"]
        loads["`rclone mount`, 16 streams"] = partial(bench.load_with_rclone, *streams)
    contenders = {name: partial(prepared, load) for name, load in loads.items()}
    samples = interleave(ROUNDS, contenders, warm_up=False)
    bench.load()
    bench.at_most("Memory of both processes while loading", bench.peak, 192 * MIB)
    again = bench.load(keep_cache=True)
    bench.at_most(f"A second mount reads it all in {again:.1f} s, and fetches", bench.sent(), 0)
    shutil.rmtree(bench.cache)

    bench.report.start()
    if peers:
        with model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        samples["`hf download`, then `sha256sum`"] = [bench.load_with_hf(digest)]
        samples["`rclone mount`, full cache"] = [bench.load_with_rclone()]
    work = f"Fetch, check and read {model.stat().st_size / 1e9:.1f} GB"
    for peer in (name for name in samples if name != "weightfs"):
        bench.report.row(work, samples, "weightfs", peer, faster=True)
    bench.report.notes.append(f"{work}: {statistics.median(samples['weightfs']):.1f} s.")

    run([bench.weightfs, "seal", model.parent, "-o", "cache=none"])
    bench.read_small_tensor("sealed")
    bench.report.finish()


def main() -> None:
    parser = argument_parser(__doc__, gigabytes=4)
    parser.add_argument("--megabytes", type=int, default=2000, help="the size of the model")
    parser.add_argument("--no-peers", action="store_true", help="measure weightfs alone")
    arguments = parser.parse_args()
    if not arguments.no_peers and not shutil.which("rclone"):
        sys.exit("this needs rclone 1.68 or later on PATH, or --no-peers")
    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        work = Path(folder)
        model = work / "model/model.safetensors"
        header_bytes = write_model(model, arguments.megabytes * 10**6 // LAYERS)
        with serving(model.parent, work / "server") as url:
            isolate(work, url)
            bench = Bench(str(arguments.weightfs), work, url)
            measure(bench, model, header_bytes, not arguments.no_peers)


if __name__ == "__main__":
    main()
