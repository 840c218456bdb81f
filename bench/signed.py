"""A signed model: one small tensor, and all of it, beside "model_signing verify"."""

import json
import os
import shutil
import struct
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Command, Report, argument_parser, interleave, run, warm

FILES = 4
FILE_BYTES = 256 << 20
SMALL_BYTES = 10 << 10
SHARD_BYTES = 16 << 20
ROUNDS = 3
PEER = "model_signing verify"


def write_model(folder: Path) -> None:
    """Each file has one small tensor and one large."""
    folder.mkdir(parents=True)
    noise = os.urandom(1 << 20)
    weight_map: dict[str, str] = {}
    for number in range(FILES):
        name = f"model-{number + 1:05}-of-{FILES:05}.safetensors"
        places = {f"small{number}": (0, SMALL_BYTES), f"large{number}": (SMALL_BYTES, FILE_BYTES)}
        entries = {
            tensor: {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}
            for tensor, (start, end) in places.items()
        }
        header = json.dumps(entries).encode()
        with (folder / name).open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.writelines([noise] * (FILE_BYTES // len(noise)))
        weight_map |= dict.fromkeys(places, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def sign(model: Path, work: Path) -> None:
    """Once by files, as the command line does, and once in shards, which only the library can."""
    import model_signing

    private = work / "private.pem"
    run(["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", private])
    run(["openssl", "pkey", "-in", private, "-pubout", "-out", work / "public.pem"])
    config = model_signing.signing.Config().use_elliptic_key_signer(private_key=private)
    config.sign(model, work / "files.sig")
    shards = model_signing.hashing.Config().use_shard_serialization(shard_size=SHARD_BYTES)
    config.set_hashing_config(shards).sign(model, work / "shards.sig")


def measure(weightfs: Path, model: Path, work: Path) -> None:
    def trusting(signature: str) -> Command:
        return ["-o", f"cache=none,key={work / 'public.pem'},signature={work / signature}"]

    small: Command = [weightfs, "cat", model, "params/small0.u8"]
    peer: Command = [sys.executable, "-m", "model_signing", "verify", "key", model]
    commands: dict[str, Command] = {
        "A verified 10 KiB tensor of a signed 1 GiB model": [*small, *trusting("files.sig")],
        "The same, signed in shards of 16 MiB": [*small, *trusting("shards.sig")],
        "Verify all of it": [weightfs, "verify", model, *trusting("files.sig")],
        PEER: [*peer, "--signature", work / "files.sig", "--public_key", work / "public.pem"],
    }

    def timing(command: Command) -> Callable[[], list[float]]:
        return lambda: [run(command)]

    warm(model)
    samples = interleave(ROUNDS, {name: timing(command) for name, command in commands.items()})
    report = Report(["Whole processes, with the model in the page cache and no receipts."])
    report.start()
    for name in list(commands)[:-1]:
        report.row(name, samples, name, PEER, faster=True)
    report.finish()


def main() -> None:
    parser = argument_parser(__doc__)
    options = parser.parse_args()
    work = options.work
    model = work / "model"
    shutil.rmtree(model, ignore_errors=True)
    try:
        write_model(model)
        sign(model, work)
        measure(options.weightfs, model, work)
    finally:
        shutil.rmtree(model, ignore_errors=True)


if __name__ == "__main__":
    main()
