"""Makes each allocation of a command fail in turn, with the binary that has fail_alloc.c.

The command must then give its usual result, or fail with a message. It may never crash, hang,
leak (in a build with AddressSanitizer), or succeed with another result. One source is damaged, so
a claim that is dropped for want of memory shows as a wrong result.
"""

import argparse
import errno
import itertools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import harness
import make_model
import writers
from harness import expect

GOOD = ["torch", "deflated", "gguf", "npz", "sharded", "cache"]
TENSORS = [writers.Tensor(name, "f32", (2,), name.encode() * 8) for name in "ab"]


def write_source(source, damaged):
    writers.put_torch(source / "torch.pt", TENSORS)
    writers.put_torch(source / "deflated.pt", TENSORS, deflate=True)
    writers.put(source / "gguf.gguf", writers.gguf(TENSORS))
    writers.put_zip(source / "npz.npz", [(f"{t.name}.npy", writers.npy(t)) for t in TENSORS])
    writers.put_safetensors_shards(source / "sharded", [TENSORS[:1], TENSORS[1:]])
    writers.put_tensor_cache(source / "cache", [TENSORS])
    make_model.signature(source / "signature")
    if damaged:
        harness.succeed("seal", source, "-o", "cache=none")
    bad = writers.put(source / "bad.safetensors", writers.safetensors(TENSORS))
    writers.put_sums(source, ["bad.safetensors", "torch.pt"])
    if damaged:
        bad.write_bytes(bad.read_bytes()[:-1] + b"!")


def tree_paths():
    paths = [f"checkpoints/{name}/params/a.f32" for name in GOOD]
    views = ["npy/b.npy", "f32/b.f32", "safetensors/model.safetensors", "index.json"]
    return paths + [f"checkpoints/sharded/{view}" for view in views]


def run_command(words, environment):
    command = [harness.program("WEIGHTFS_FAIL_ALLOC"), *map(str, words)]
    result = subprocess.run(command, capture_output=True, env=environment, timeout=60, check=False)
    expect(0 <= result.returncode <= 4, f"status {result.returncode}: {result.stderr}")
    expect(result.returncode == 0 or result.stderr or result.stdout, "it failed in silence")
    return result


def try_cat(source, work, environment, usual):
    """cat ends with the damaged tensor, so it always fails, having given only usual bytes."""
    paths = [*tree_paths(), "checkpoints/bad/params/b.f32"]
    result = run_command(["cat", source, *paths, "-o", f"cache={work}"], environment)
    expect(result.returncode != 0 and b"bbb!" not in result.stdout, "it served a damaged tensor")
    if usual and result.stdout != usual:
        expect(b"memory" in result.stderr, f"no cause is given: {result.stderr}")
    return result.stdout


def try_verify(source, work, environment, _):
    result = run_command(["verify", source, "--json", "-o", f"cache={work}"], environment)
    expect(result.returncode != 0, "it passed a damaged file")


def try_ls(source, _, environment, usual):
    result = run_command(["ls", source, "--json", "-o", "cache=none"], environment)
    if usual and result.stdout != usual:
        expect(b"memory" in result.stderr, f"the listing differs in silence: {result.stderr}")
    return result.stdout


def try_seal(source, work, environment, usual):
    seal = work / "out.seal"
    result = run_command(["seal", source, "--output", seal, "-o", "cache=none"], environment)
    expect(result.returncode or seal.exists(), "it wrote no seal")
    expect(os.listdir(work) in ([], [seal.name]), f"it left {os.listdir(work)}")
    written = seal.read_bytes() if seal.exists() else None
    expect(not usual or written in (usual, None), "it wrote another seal")
    return written


def read_unless_refused(path):
    try:
        return path.read_bytes()
    except OSError as error:
        # Any other error is from a daemon that has ended, and is judged by its status.
        if error.errno not in (errno.EIO, errno.ENOMEM, errno.ENOENT):
            raise
        return None


def try_mount(source, work, environment, usual):
    binary = harness.program("WEIGHTFS_FAIL_ALLOC")
    try:
        with harness.Mount(
            source, work / "mount", f"cache={work}", binary, env=environment
        ) as mount:
            seen = [read_unless_refused(mount.path / path) for path in tree_paths()]
            damaged = read_unless_refused(mount.path / "checkpoints/bad/params/b.f32")
            read_unless_refused(mount.path / "status.json")
            list(os.walk(mount.path / "checkpoints/sharded"))
    except harness.DaemonEnded as refusal:
        expect(1 <= refusal.status <= 4 and refusal.log, refusal)
        return None
    expect(damaged is None, "it served a damaged tensor")
    for path, got, wanted in zip(tree_paths(), seen, usual or seen, strict=True):
        expect(got in (wanted, None), f"{path}: WRONG BYTES")
    return seen


COMMANDS = {
    "cat": try_cat,
    "ls": try_ls,
    "verify": try_verify,
    "seal": try_seal,
    "mount": try_mount,
}


def attempt(top, command, setting, usual):
    """Returns its result, and whether the failure was reached."""
    work, mark = top / f"work{setting}", top / f"mark{setting}"
    work.mkdir(mode=0o700)
    environment = {**os.environ, "FAIL_ALLOC": setting, "FAIL_ALLOC_MARK": str(mark)}
    try:
        result = COMMANDS[command](top / "source", work, environment, usual)
    except (harness.Failure, OSError) as failure:
        raise harness.Failure(f"{command} with FAIL_ALLOC={setting}: {failure}") from None
    shutil.rmtree(work)
    return result, mark.stat().st_size > 0


def sweep(top, command, usual, suffix, step):
    for count, number in enumerate(itertools.count(1, step)):
        if not attempt(top, command, f"{number}{suffix}", usual)[1]:
            return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=COMMANDS)
    parser.add_argument("--step", type=int, default=1, help="try only every Nth allocation")
    arguments = parser.parse_args()
    for command in arguments.commands:
        with harness.scratch() as top, ThreadPoolExecutor(2) as pool:
            write_source(top / "source", damaged=command != "seal")
            usual, _ = attempt(top, command, "0", None)
            once, onwards = (
                pool.submit(sweep, top, command, usual, suffix, arguments.step)
                for suffix in ("", "+")
            )
            expect(once.result() * arguments.step > 50, "hardly any allocation failed")
            print(f"{command}: {once.result()} single and {onwards.result()} lasting failures")


if __name__ == "__main__":
    harness.main(main)
