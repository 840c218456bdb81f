"""Changes source files at the worst moments, and checks that no wrong byte is ever served.

A trial is one checkpoint with its own kind of change, moment and basis of trust. Many trials share
a mount. Every read must give the original bytes or EIO, and a control that nobody touches must be
served. Half of the mounts stand on faultfs, which can stop a check half way and hide all times.
"""

import argparse
import collections
import contextlib
import errno
import itertools
import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor

import harness
import writers
from harness import expect

BASES = ["fresh", "receipt", "seal"]
CHANGES = ["flip", "truncate", "mapping", "rename", "header"]
# "before" is before the mount, "mounted" is after it but before the first open.
MOMENTS = ["before", "mounted", "during", "after", "open"]
FORMATS = ["safetensors", "gguf", "pt", "npz"]
NAMES = ["alpha", "bravo", "gamma"]
TRIALS_PER_MOUNT = 50


class Trial:
    def __init__(self, rng, source, number, change, moment):
        self.rng, self.change, self.moment = rng, change, moment
        self.stem, self.format = f"t{number}", rng.choice(FORMATS)
        self.path = source / f"{self.stem}.{self.format}"
        size = rng.choice([16, 3000, 12000, 20000])
        self.tensors = [writers.random_tensor(rng, name, "f32", [size]) for name in NAMES]
        self.write(self.tensors)
        self.original = self.path.read_bytes()
        self.offset = rng.randrange(len(self.original))
        self.refused = 0
        self.mapping = None

    def map(self):
        """Once its page is dirty, a write through a mapping changes no time at all."""
        if self.change == "mapping":
            with self.path.open("r+b") as file:
                self.mapping = mmap.mmap(file.fileno(), 0)
            self.mapping[self.offset] = self.original[self.offset]

    def __str__(self):
        return f"{self.path.name} ({self.change} at {self.offset}, {self.moment})"

    def write(self, tensors):
        if self.format == "pt":
            writers.put_torch(self.path, tensors)
        elif self.format == "npz":
            writers.put_zip(self.path, [(f"{t.name}.npy", writers.npy(t)) for t in tensors])
        else:
            writers.put(self.path, getattr(writers, self.format)(tensors))

    @contextlib.contextmanager
    def times_restored(self):
        before = self.path.stat()
        yield
        os.utime(self.path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def overwrite(self, data):
        with self.times_restored(), self.path.open("r+b") as file:
            file.write(data)

    def swap_header(self):
        """Exchanges two names, and leaves a sound file of the same size with the same data."""
        first, second, third = self.tensors
        with self.times_restored():
            self.write(
                [
                    writers.Tensor(second.name, "f32", first.shape, first.data),
                    writers.Tensor(first.name, "f32", second.shape, second.data),
                    third,
                ]
            )

    def tamper(self):
        flipped = bytearray(self.original)
        flipped[self.offset] ^= 1 << self.rng.randrange(8)
        if self.change == "flip":
            self.overwrite(flipped)
        elif self.change == "mapping":
            self.mapping[self.offset] = flipped[self.offset]
        elif self.change == "header":
            self.overwrite(self.original)
        elif self.change == "truncate":
            with self.times_restored():
                os.truncate(self.path, self.offset)
                if self.rng.random() < 0.5:
                    os.truncate(self.path, len(self.original))
        elif self.change == "rename":
            with self.times_restored():
                writers.put(self.path.with_suffix(".new"), flipped).rename(self.path)

    def before_mount(self):
        """The header is swapped for the mount to parse, and put back at the trial's moment."""
        if self.change == "header":
            self.swap_header()
        elif self.moment == "before":
            self.tamper()

    def views(self, mount):
        """Each path that rests on the file, with the only bytes that it may give."""
        checkpoint = mount.path / "checkpoints" / self.stem
        views = [(mount.path / "files" / self.path.name, self.original)]
        for tensor in self.tensors:
            views.append(
                (checkpoint / self.rng.choice(["params", "f32"]) / tensor.file, tensor.data)
            )
        self.rng.shuffle(views)
        return views

    def open(self, path):
        try:
            return os.open(path, os.O_RDONLY)
        except OSError as error:
            # Damage to a header, from before the mount or seen since, takes names out of the tree.
            unlisted = error.errno == errno.ENOENT and (self.moment == "before" or self.visible)
            expect(error.errno == errno.EIO or unlisted, f"{self}: {error}")
            self.refused += 1
            return None

    def read(self, fd, path, wanted):
        """Reads on past errors, since a later piece must not be wrong either."""
        if fd is None:
            return
        step = self.rng.choice([20000, 70000, 1 << 20])
        for offset in range(0, len(wanted) + 1, step):
            try:
                got = os.pread(fd, step, offset)
            except OSError as error:
                expect(error.errno == errno.EIO, f"{self}: {error}")
                self.refused += 1
                continue
            # The kernel gives what it has when only the later pages of a read fail.
            expected = wanted[offset : offset + (len(got) or step)]
            expect(got == expected, f"WRONG BYTES from {path} at {offset}: {self}")
        os.close(fd)

    def read_all(self, views):
        for path, wanted in views:
            self.read(self.open(path), path, wanted)

    def tamper_during_check(self, views, faultfs, pool):
        """Returns whether a read of the source was really held while the file changed."""
        hold = faultfs.control / f"{self.path.name}.hold"
        held = hold.with_suffix(".held")
        hold.write_text(str(self.rng.randrange(len(self.original))))
        reading = pool.submit(self.read_all, views)
        harness.wait_until(lambda: held.exists() or reading.done(), "the check is held")
        self.tamper()
        hold.unlink()
        reading.result()
        return held.exists()

    def run(self, mount, faultfs, pool, counts):
        views = self.views(mount)
        self.visible = self.change in (["truncate", "rename"] if faultfs else CHANGES)
        if self.moment == "mounted" or (self.moment, self.change) == ("before", "header"):
            self.tamper()
        elif self.moment == "during":
            counts["held in mid-check"] += self.tamper_during_check(views, faultfs, pool)
        elif self.moment in ("after", "open"):
            opened = [(self.open(path), path, wanted) for path, wanted in views]
            self.tamper()
            for fd, path, wanted in opened:
                if self.moment == "open":
                    self.read(fd, path, wanted)
                elif fd is not None:
                    os.close(fd)
        if self.change == "header" and self.visible:
            self.refused = 0  # where stat shows that it was put back, the sound file may be served
        self.read_all(views)
        if self.change is None:
            expect(not self.refused, f"{self}: refused, though nothing touched it")
            return
        counts["trials"] += 1
        counts["refused with EIO" if self.refused else "served the original bytes"] += 1


def run_mount(rng, basis, on_faultfs, counts):
    moments = MOMENTS if on_faultfs else [moment for moment in MOMENTS if moment != "during"]
    kinds = list(itertools.product(CHANGES, moments))
    rng.shuffle(kinds)
    kinds = [(None, None), *itertools.islice(itertools.cycle(kinds), TRIALS_PER_MOUNT)]
    with contextlib.ExitStack() as stack:
        top = stack.enter_context(harness.scratch())
        source = top / "source"
        trials = [Trial(rng, source, number, *kind) for number, kind in enumerate(kinds)]
        if basis == "seal":
            harness.succeed("seal", source, "-o", "cache=none")
        else:
            writers.put_sums(source, [trial.path.name for trial in trials])
        for trial in trials:
            trial.map()
        faultfs = None
        if on_faultfs:
            faultfs = stack.enter_context(harness.FaultFs(source, top / "control", top / "faulty"))
            (faultfs.control / "frozen").touch()
            source = faultfs.path
        options = f"cache={top}/cache" if basis == "receipt" else "cache=none"
        if basis == "receipt":
            harness.succeed("verify", source, "-o", options)
            expect(any((top / "cache").glob("*.receipt")), "verify left no receipt")
        for trial in trials:
            trial.before_mount()
        mount = stack.enter_context(harness.Mount(source, top / "mount", options))
        mount.states()  # has every header parsed before it is tampered with
        pool = stack.enter_context(ThreadPoolExecutor(1))
        for trial in trials:
            trial.run(mount, faultfs, pool, counts)
        states = mount.states()
        for trial in trials:
            if trial.refused:
                state = states[trial.path.name]
                expect(state != "verified", f"{trial}: refused, but still called verified")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--trials", type=int, default=1200)
    arguments = parser.parse_args()
    counts = collections.Counter()
    for number, (on_faultfs, basis) in enumerate(itertools.cycle(itertools.product([0, 1], BASES))):
        if counts["trials"] >= arguments.trials:
            break
        try:
            run_mount(random.Random(f"{arguments.seed}/{number}"), basis, on_faultfs, counts)
        except harness.Failure as failure:
            where = f"seed {arguments.seed}, mount {number}, {basis}, faultfs={on_faultfs}"
            raise harness.Failure(f"{failure} [{where}]") from None
    # Original bytes come only from a cache, a replaced file, or a change that was undone in time.
    expect(
        counts["refused with EIO"] > counts["trials"] / 2, f"the changes had no effect: {counts}"
    )
    print(", ".join(f"{count} {what}" for what, count in counts.most_common()))


if __name__ == "__main__":
    harness.main(main)
