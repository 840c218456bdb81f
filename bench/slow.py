"""Loading from slow storage, with and without weightfs. The latency is simulated: see slowfs.c."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from data import Data, once
from harness import (
    Command,
    Report,
    argument_parser,
    evict,
    fetch,
    files_of,
    interleave,
    mounted,
    resident_free_memory,
    run,
    timed,
    watched,
)
from huggingface_hub import hf_hub_download

MIB = 1 << 20
SHARDS = 160
# Imports, and a model that is built and thrown away, come before the clock starts.
FORWARD = """
import gc, sys, time, torch, transformers
transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=12))(torch.tensor([[1]]))
print(flush=True)
for folder in sys.stdin:
    start = time.perf_counter()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder.strip())
    with torch.no_grad():
        total = model(torch.arange(8)[None]).logits.sum().item()
    seconds = time.perf_counter() - start
    del model
    gc.collect()
    print(seconds, total, flush=True)
"""


def make_whole(folder: Path) -> None:
    values = np.random.default_rng(6).integers(0, 256, (64, 4 * MIB), dtype=np.uint8)
    tensors = {f"layer.{i}": row for i, row in enumerate(values)}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def make_shards(folder: Path) -> None:
    weight_map: dict[str, str] = {}
    for shard in range(SHARDS):
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        names = [f"model.layers.{shard}.mlp.experts.{i}.up_proj.weight" for i in range(64)]
        safetensors.numpy.save_file({name: np.ones(2048) for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def make_gpt2(folder: Path) -> None:
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(hf_hub_download("openai-community/gpt2", name), folder)


def read_header(path: Path) -> object:
    with path.open("rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))


def cached_bytes(folder: Path) -> int:
    command: Command = ["fincore", "--bytes", "--noheadings", "-oRES", *files_of(folder)]
    return sum(map(int, subprocess.check_output(command).split()))


class Bench:
    def __init__(self, weightfs: Path, work: Path, rounds: int) -> None:
        self.weightfs = weightfs
        self.tools = weightfs.parent.parent / "bench"
        self.work = work
        self.rounds = rounds
        self.data = Data(work, str(weightfs))
        self.slow, self.point = work / "slow", work / "mnt"
        self.slow.mkdir(exist_ok=True)
        self.point.mkdir(exist_ok=True)
        self.receipts = f"cache={work / 'receipts'}"
        self.report = Report()

    @contextmanager
    def slowly(self, folder: Path) -> Iterator[None]:
        """Show a folder at self.slow."""
        fetch(folder)
        with mounted([self.tools / "slowfs", folder, self.slow], self.slow):
            yield

    def ours(self, options: str, source: Path | None = None) -> Command:
        return [self.weightfs, source or self.slow, self.point, "-o", options]

    def read(self, way: str, path: Path) -> float:
        return float(subprocess.check_output([self.tools / "reader", way, "1", path]))

    def through(self, options: str, work: Callable[[], float]) -> float:
        with mounted(self.ours(options), self.point) as seconds:
            return seconds + work()

    def race(self, rounds: int, sides: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
        def cold(side: Callable[[], float]) -> Sequence[float]:
            for file in files_of(self.slow):
                with file.open("rb") as opened:
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return [side()]

        with resident_free_memory():
            contenders = {name: partial(cold, side) for name, side in sides.items()}
            return interleave(rounds, contenders, warm_up=False)

    def whole(self) -> None:
        with self.slowly(self.data.summed(once(self.work / "whole", make_whole))):
            mapping = partial(self.read, "mmap", self.point / "files")
            peer = "mapping the file itself"
            samples = self.race(
                self.rounds,
                {
                    "hashed": partial(self.through, "cache=none", mapping),
                    "off": partial(self.through, "cache=none,verify=off", mapping),
                    peer: partial(self.read, "mmap", self.slow),
                },
            )
        self.report.row("Mount, hash and map a 256 MiB file", samples, "hashed", peer, faster=True)
        self.report.row("The same with `verify=off`", samples, "off", peer, faster=True)

    def gpt2(self) -> None:
        model = once(self.work / "gpt2", make_gpt2)
        totals: set[str] = set()
        command = [sys.executable, "-c", FORWARD]
        environment = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}

        def load(folder: Path) -> float:
            assert loader.stdin
            assert loader.stdout
            print(folder, file=loader.stdin, flush=True)
            seconds, total = loader.stdout.readline().split()
            totals.add(total)
            return float(seconds)

        with (
            self.slowly(self.data.summed(model)),
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
            ) as loader,
        ):
            assert loader.stdout
            loader.stdout.readline()
            load(model)
            loading, peer = partial(load, self.point / "files"), "the same without weightfs"
            samples = self.race(
                self.rounds,
                {
                    "hashed": partial(self.through, "cache=none", loading),
                    "off": partial(self.through, "cache=none,verify=off", loading),
                    peer: partial(load, self.slow),
                },
            )
        if len(totals) != 1:
            raise RuntimeError(f"the logits differ: {totals}")
        work = "Mount, hash, `from_pretrained` of GPT-2 and a forward pass"
        self.report.row(work, samples, "hashed", peer, faster=True)
        self.report.row("The same with `verify=off`", samples, "off", peer, faster=True)

    def tensors(self) -> None:
        reading = partial(self.read, "by-name", self.point / "params")
        with self.slowly(self.data.summed(self.data.cache())):
            run([self.weightfs, "verify", self.slow, "-o", self.receipts])
            samples = self.race(
                self.rounds, {"ours": partial(self.through, self.receipts, reading)}
            )
        with self.slowly(self.data.files()):
            samples |= self.race(1, {"real files": partial(self.read, "by-name", self.slow)})
        work = "All 710 tensors by name, with receipts"
        self.report.row(work, samples, "ours", "real files", faster=True)

    def verify(self) -> None:
        with self.slowly(self.data.summed(once(self.work / "whole", make_whole))):
            samples = self.race(
                self.rounds,
                {
                    "ours": partial(run, [self.weightfs, "verify", self.slow, "-o", "cache=none"]),
                    "sha256sum -c": partial(run, ["sha256sum", "-c", "SHA256SUMS"], self.slow),
                },
            )
        self.report.row("`verify`, 256 MiB", samples, "ours", "sha256sum -c", faster=True)

    def listing(self) -> None:
        def read_headers() -> float:
            return timed(lambda: [read_header(file) for file in self.slow.glob("*.safetensors")])

        with self.slowly(once(self.work / "shards", make_shards)):
            peer = "their headers, read in turn"
            ours = partial(run, [self.weightfs, "ls", self.slow, "-o", "cache=none"])
            samples = self.race(3 * self.rounds, {"ours": ours, peer: read_headers})
        self.report.row(f"`ls` of {SHARDS} shards", samples, "ours", peer, faster=True)

    def lone(self) -> None:
        def fetched() -> int:
            return int(os.getxattr(self.slow, "user.bytes"))

        with self.slowly(self.data.cache()), mounted(self.ours("cache=none"), self.point):
            os.listdir(self.point / "params")
            before = fetched()
            size = len((self.point / "params" / "param_42.f32").read_bytes())
            self.report.notes.append(
                f"One tensor of {size:,} bytes fetches {fetched() - before:,} beyond the headers."
            )

    def cold(self) -> None:
        """On the real disk."""
        model = self.data.summed(self.data.cache())
        size = sum(file.stat().st_size for file in files_of(model))
        run([self.weightfs, "verify", model, "-o", self.receipts])
        for kind, options in {"with receipts": self.receipts, "hashed first": "cache=none"}.items():
            evict(model)
            with watched(self.ours(options, model), self.point) as daemon:
                self.read("by-name", self.point / "params")
                from_disk = daemon.figure("io", "read_bytes:")
                self.report.notes.append(
                    f"A cold model read once, {kind}: {cached_bytes(model) / size:.0%} of the "
                    f"source stays cached, {from_disk / size:.2f}x its size comes from the disk, "
                    f"and the daemon peaks at {daemon.peak_bytes() / MIB:.0f} MiB."
                )


PARTS = ["whole", "gpt2", "tensors", "verify", "listing", "lone", "cold"]


def main() -> None:
    parser = argument_parser(__doc__, gigabytes=4)
    parser.add_argument("--keep", action="store_true", help="leave the data for the next run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as passing:
        work = options.work if options.keep else Path(passing)
        bench = Bench(options.weightfs, work, options.rounds)
        bench.report.start()
        for name in options.only:
            getattr(bench, name)()
        bench.report.finish()


if __name__ == "__main__":
    main()
