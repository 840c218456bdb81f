"""Runs load.c against one mount in rounds, and checks that memory and descriptors stay flat.

The model has a source of each kind: hashed, sealed, unhashed, strided and deflated. Their times
change all the while, so that checks start again under the readers.
"""

import argparse
import os
import random
import subprocess

import harness
import writers
from harness import expect

ROUNDS = 10
# The daemon's pool of threads, each with its buffers, may still grow after the first rounds.
MEMORY_SLACK_KIB = 16 * 1024


def random_tensors(rng):
    sizes = [1, 2560, 16384, 50001, 300000]
    return [writers.random_tensor(rng, f"t{size}", "f32", [size]) for size in sizes]


def transposed(rng):
    storage, shape, strides = rng.randbytes(4 * 300 * 400), (400, 300), (1, 400)
    data = writers.gather(storage, 4, 0, shape, strides)
    return writers.Tensor("transposed", "f32", shape, data, (storage, 0, strides))


def write_model(rng, source, reference):
    names = ["sealed", "hashed", "unhashed", "cache", "torch", "deflated"]
    models = {name: random_tensors(rng) for name in names}
    models["torch"].append(transposed(rng))
    writers.put(source / "sealed/model.safetensors", writers.safetensors(models["sealed"]))
    harness.succeed("seal", source, "-o", "cache=none")
    writers.put(source / "hashed/model.gguf", writers.gguf(models["hashed"]))
    writers.put(source / "unhashed/model.safetensors", writers.safetensors(models["unhashed"]))
    writers.put_tensor_cache(source / "cache", [[tensor] for tensor in models["cache"]])
    writers.put_torch(source / "torch/model.pt", models["torch"])
    writers.put_torch(source / "deflated/model.pt", models["deflated"], deflate=True)
    writers.put_sums(source, ["hashed/model.gguf", "torch/model.pt", "deflated/model.pt"])

    weight_files = [path for path in source.glob("*/*") if path.suffix != ".json"]
    for path in weight_files:
        writers.put(reference / "files" / path.relative_to(source), path.read_bytes())
    for name, tensors in models.items():
        for tensor in tensors:
            for view in ("params", "f32"):
                writers.put(reference / "checkpoints" / name / view / tensor.file, tensor.data)
    # Without a digest, a new time has to be taken for new bytes, which fails those who are reading.
    return [path for path in weight_files if path.parent.name != "unhashed"]


def run_round(rng, command, seconds, touchable):
    """Returns the number of operations, and of bytes compared."""
    load = subprocess.Popen([*map(str, command), str(rng.getrandbits(32))], stdout=subprocess.PIPE)
    for _ in range(int(10 * (seconds + harness.PATIENCE_SECONDS))):
        try:
            output, _ = load.communicate(timeout=0.1)
        except subprocess.TimeoutExpired:
            os.utime(rng.choice(touchable))
        else:
            expect(load.returncode == 0, f"the load ended with status {load.returncode}")
            return map(int, output.split())
    load.kill()
    raise harness.Failure("the load hangs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--any-memory", action="store_true", help="for a build with a sanitizer")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    seconds = arguments.seconds / ROUNDS
    with harness.scratch() as top:
        touchable = write_model(rng, top / "source", top / "reference")
        command = [harness.program("LOAD"), top / "mount", top / "reference", arguments.threads]
        memory, descriptors = [], []
        with harness.Mount(top / "source", top / "mount", f"cache={top}/cache") as mount:
            for number in range(1, ROUNDS + 1):
                try:
                    operations, compared = run_round(rng, [*command, seconds], seconds, touchable)
                except harness.Failure as failure:
                    raise harness.Failure(f"{failure}\n{mount.log()}") from None
                memory.append(mount.memory_kib("VmRSS"))
                descriptors.append(mount.descriptors())
                print(
                    f"round {number}: {operations} operations, {compared >> 20} MiB compared, "
                    f"{memory[-1]} KiB resident, {descriptors[-1]} descriptors",
                    flush=True,
                )
        # A check that is still running holds its source and a receipt.
        expect(descriptors[-1] <= max(descriptors[:3]) + 4, "descriptors grow")
        grown = memory[-1] - max(memory[:3])
        expect(arguments.any_memory or grown <= MEMORY_SLACK_KIB, "memory grows")


if __name__ == "__main__":
    harness.main(main)
