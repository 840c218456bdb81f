"""A live mount against a model: random changes to SOURCE while readers read and map.

Every word of a tensor holds the number of the save that wrote it and the tensor's own number, and
its size follows from those. So a whole read is one version if it is all one word, of that size.
Whenever the changes pause, the mount must come to show what a fresh mount shows.
"""

import argparse
import collections
import contextlib
import errno
import hashlib
import itertools
import json
import mmap
import os
import random
import shutil
import struct
import threading
import time

import harness
from harness import expect

TENSORS = ["a", "b", "c"]
NAMES = [f"step_{number}" for number in range(6)]
# What a reader may meet while its checkpoint is being replaced. EFAULT is a mapping's SIGBUS.
HONEST_ERRORS = {errno.ENOENT, errno.EIO, errno.ESTALE, errno.EFAULT, errno.ENOTDIR}
ROUND_SECONDS = 5


def tensor_bytes(save, number):
    """Saves that follow each other mostly have one layout, which is the harder case."""
    return struct.pack("<II", save, number) * (1 + (save // 8 * 7919 + number * 30011) % 70000)


def weights(save, names=TENSORS):
    header, data = {}, b""
    for name in names:
        content = tensor_bytes(save, TENSORS.index(name))
        span = [len(data), len(data) + len(content)]
        header[name] = {"dtype": "U8", "shape": [len(content)], "data_offsets": span}
        data += content
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class Trainer:
    def __init__(self, source, staging, seed):
        self.source, self.staging = source, staging
        self.random = random.Random(seed)
        self.saves = 0
        self.done = collections.Counter()

    def files(self):
        """A whole checkpoint's files, in the order in which they are written."""
        self.saves += 1
        if self.random.random() < 0.3:
            shards = {f"model-0000{i + 1}-of-00003.safetensors": n for i, n in enumerate(TENSORS)}
            files = {path: weights(self.saves, [name]) for path, name in shards.items()}
            index = {"weight_map": {name: path for path, name in shards.items()}}
            files["model.safetensors.index.json"] = json.dumps(index).encode()
        else:
            files = {"model.safetensors": weights(self.saves)}
        if self.random.random() < 0.4:
            lines = [
                f"{hashlib.sha256(data).hexdigest()}  {path}\n" for path, data in files.items()
            ]
            files["SHA256SUMS"] = "".join(lines).encode()
        return files

    def write(self, path, data, mode="wb"):
        cut = self.random.randrange(len(data))
        with open(path, mode, buffering=0) as file:
            file.write(data[:cut])
            time.sleep(self.random.choice([0, 0, 0.003, 0.02]))
            file.write(data[cut:])
            file.truncate()

    def fill(self, folder):
        folder.mkdir()
        for name, data in self.files().items():
            self.write(folder / name, data)

    def save(self, folder):
        self.delete(folder)
        self.fill(folder)

    def save_and_rename(self, folder):
        self.fill(self.staging / "folder")
        self.delete(folder)
        os.rename(self.staging / "folder", folder)

    def delete(self, folder):
        shutil.rmtree(folder, ignore_errors=True)

    def rename(self, folder):
        other = self.source / self.random.choice(NAMES)
        if folder.exists() and not other.exists():
            os.rename(folder, other)

    def change_one_file(self, folder, change):
        for path in list(folder.glob("*.safetensors"))[:1]:
            shard = path.name[10:11]
            self.saves += 1
            change(
                path, weights(self.saves, [TENSORS[int(shard) - 1]] if shard.isdigit() else TENSORS)
            )

    def rename_over(self, folder):
        def change(path, data):
            self.write(self.staging / "file", data)
            os.rename(self.staging / "file", path)

        self.change_one_file(folder, change)

    def rewrite(self, folder):
        mode = self.random.choice(["r+b", "wb"])
        self.change_one_file(folder, lambda path, data: self.write(path, data, mode))

    def truncate(self, folder):
        self.change_one_file(folder, lambda path, _: os.truncate(path, path.stat().st_size // 2))

    def touch(self, folder):
        self.change_one_file(folder, lambda path, _: os.utime(path))

    def finish_saves(self):
        """A live mount that saw a shard change waits for its index, and a fresh one cannot know."""
        for index in self.source.glob("*/*.index.json"):
            shards = index.parent.glob("*.safetensors")
            if any(shard.stat().st_mtime_ns > index.stat().st_mtime_ns for shard in shards):
                os.utime(index)

    def act(self):
        acts = [self.save, self.save_and_rename, self.rename_over, self.rewrite] * 2
        act = self.random.choice([*acts, self.delete, self.rename, self.truncate, self.touch])
        act(self.source / self.random.choice(NAMES))
        self.done[act.__name__] += 1


def read_slowly(file, rng):
    pieces = []
    while piece := file.read(rng.choice([4096, 100000, 1 << 20])):
        pieces.append(piece)
        if len(pieces) == 1:
            time.sleep(rng.choice([0, 0, 0.01, 0.1]))
    return b"".join(pieces)


def read_mapped(file, rng):
    """The kernel does the copying, so a failed page is an error and not a signal."""
    with (
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
        open(os.memfd_create("copy"), "r+b", buffering=0) as copy,
        memoryview(mapping) as view,
    ):
        done = copy.write(view[:1])
        time.sleep(rng.choice([0, 0.01, 0.1]))
        while done < len(view):
            with view[done:] as rest:
                done += copy.write(rest)
        return os.pread(copy.fileno(), done, 0)


class Reader(threading.Thread):
    def __init__(self, mount, seed, stop):
        super().__init__()
        self.mount, self.stop = mount, stop
        self.random = random.Random(seed)
        self.counts = collections.Counter()
        self.fault = None

    def read_one(self):
        folder = self.random.choice(["latest", *(f"checkpoints/{name}" for name in NAMES)])
        number = self.random.randrange(len(TENSORS))
        path = self.mount / folder / "params" / f"{TENSORS[number]}.u8"
        if self.random.random() < 0.05:
            os.listdir(path.parent.parent)
            json.loads((self.mount / "status.json").read_bytes())
        with open(path, "rb", buffering=0) as file:
            data = self.random.choice([read_slowly, read_mapped])(file, self.random)
        save = int.from_bytes(data[:4], "little")
        expect(
            data == tensor_bytes(save, number), f"{path}: {len(data)} bytes are not of save {save}"
        )
        self.counts["whole"] += 1

    def run(self):
        while not self.stop.is_set() and not self.fault:
            try:
                self.read_one()
            except OSError as error:
                self.counts[errno.errorcode[error.errno]] += 1
                self.fault = None if error.errno in HONEST_ERRORS else error
                time.sleep(0.01)
            except Exception as error:
                self.fault = error


class Evictor(threading.Thread):
    """Has large headers parsed anew, again and again, which pushes out those of the readers.

    They get new names each time, since a mount keeps more once what it dropped is wanted again.
    """

    def __init__(self, source, mount, stop):
        super().__init__()
        self.source, self.mount, self.stop = source, mount, stop
        self.fault, self.counts = None, collections.Counter()
        self.unused_names = (f"ballast-{number}.tmp" for number in itertools.count())
        self.names = list(itertools.islice(self.unused_names, 4))
        for name in self.names:
            self.write(name, 3500)

    def write(self, name, tensors):
        record = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
        text = json.dumps({f"{'n' * 4000}{i}": record for i in range(tensors)}).encode()
        (self.source / "ballast").write_bytes(struct.pack("<Q", len(text)) + text)
        (self.source / "ballast").rename(self.file(name))
        return len(text)

    def file(self, name):
        return self.source / f"{name}.safetensors"

    def parse(self, name):
        def opens():
            with contextlib.suppress(FileNotFoundError):
                (self.mount.path / f"checkpoints/{name}/index.json").open().close()
                return True

        harness.wait_until(opens, f"{name} opens")
        self.counts["ballast"] += 1

    def parse_all_anew(self):
        for index, name in enumerate(self.names):
            self.names[index] = next(self.unused_names)
            self.file(name).rename(self.file(self.names[index]))
        for name in self.names:
            self.parse(name)

    def run(self):
        try:
            while not self.stop.wait(0.5):
                self.parse_all_anew()
        except Exception as error:
            self.fault = error

    def check_that_it_evicts(self):
        """While nothing else reads."""
        size = self.write("ballast-small.tmp", 50)
        self.parse("ballast-small.tmp")
        self.parse_all_anew()
        before = self.mount.bytes_read()
        self.parse("ballast-small.tmp")
        expect(self.mount.bytes_read() - before >= size, "the ballast pushes no header out")


def picture(mount):
    """All that a mount shows of its checkpoints. Which is the main one depends on its history."""
    seen = {}
    walks = itertools.chain(os.walk(mount / "checkpoints"), os.walk(mount / "files"))
    for folder, inner, names in walks:
        inner[:] = [name for name in inner if not name.startswith(("npy", "f32", "ballast"))]
        for name in (name for name in names if not name.startswith("ballast")):
            data = harness.read_or_eio(mount / folder / name)
            seen[os.path.relpath(f"{folder}/{name}", mount)] = (
                data and hashlib.md5(data).hexdigest()
            )
    # Only now is it known which files fail their digests. The kernel keeps a link for 0.5 s.
    time.sleep(0.6)
    seen["latest"] = os.path.islink(mount / "latest") and os.readlink(mount / "latest")
    status = json.loads((mount / "status.json").read_bytes())
    rows = (row for row in status["files"] if not row["path"].startswith("ballast"))
    return seen | {f"state of {row['path']}": row["state"] for row in rows}


def compare_with_fresh(live, source, point):
    with harness.Mount(source, point, "cache=none,allow_empty,exclude=ballast*") as fresh:
        wanted = picture(fresh.path)
    deadline, got = time.monotonic() + harness.PATIENCE_SECONDS, {}
    while got != wanted and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError):
            got = picture(live.path)
    differences = {key: (got.get(key), wanted.get(key)) for key in got | wanted}
    differences = {key: pair for key, pair in differences.items() if pair[0] != pair[1]}
    expect(not differences, f"the live mount and a fresh one differ: {differences}")


def churn(options, top):
    for name in ["src", "staging"]:
        (top / name).mkdir()
    trainer, stop = Trainer(top / "src", top / "staging", options.seed), threading.Event()
    memory = []
    with harness.Mount(top / "src", top / "mnt", "cache=none,allow_empty") as mount:
        readers = [Reader(mount.path, f"{options.seed} {n}", stop) for n in range(options.readers)]
        if options.evict:
            readers.append(Evictor(top / "src", mount, stop))
            readers[-1].check_that_it_evicts()
        end = time.monotonic() + options.seconds
        try:
            for reader in readers:
                reader.start()
            while time.monotonic() < end and not any(reader.fault for reader in readers):
                pause = min(end, time.monotonic() + ROUND_SECONDS)
                while time.monotonic() < pause:
                    trainer.act()
                    time.sleep(trainer.random.choice([0, 0.005, 0.05]))
                trainer.finish_saves()
                compare_with_fresh(mount, top / "src", top / "fresh")
                memory.append(mount.memory_kib("VmRSS") / 1024)
        finally:
            stop.set()
            for reader in readers:
                reader.join()
    for reader in readers:
        expect(not reader.fault, f"seed {options.seed}: {reader.fault!r}")
    counts = sum((reader.counts for reader in readers), collections.Counter())
    expect(counts["whole"] > 0, f"no read was whole: {counts}")
    print(f"{trainer.done.total()} changes, {len(memory)} comparisons; reads: {dict(counts)}")
    print(f"memory: {memory[len(memory) // 2]:.0f} MiB half way, {memory[-1]:.0f} MiB at the end")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--evict", action="store_true", help="have headers dropped meanwhile")
    parser.add_argument("--readers", type=int, default=64)
    with harness.scratch() as top:
        churn(parser.parse_args(), top)


if __name__ == "__main__":
    harness.main(main)
