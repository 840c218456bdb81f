#!/usr/bin/env python3
"""What a verified tensor costs over S3, and what happens when the server goes away.

A sealed model is served by "rclone serve s3" on loopback and mounted with "rclone mount". Several
weightfs mounts sit on top, each with an empty cache. A relay between the two rclones counts the
bytes that the server sends, HTTP headers included. Needs rclone 1.65 or later.
"""

import argparse
import contextlib
import errno
import json
import os
import random
import secrets
import shutil
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LAYERS = 16
BIAS_BYTES = 10240
WEIGHT_BYTES = 125_000_000
MOUNTS = 4
TARGET = 0.02
LOOPBACK = "127.0.0.1"
# As in docs/deployment.md. Without them rclone asks for 128 MiB at a time and buffers 16 MiB ahead.
RCLONE_TUNING = "--buffer-size 0 --vfs-read-chunk-size 256k --vfs-read-chunk-size-limit 64M".split()


def bias(layer: int) -> bytes:
    return random.Random(layer).randbytes(BIAS_BYTES)


def write_model(path: Path) -> None:
    """Each small tensor lies between two large ones."""
    table = {}
    start = 0
    for layer in range(LAYERS):
        for name, size in (("bias", BIAS_BYTES), ("weight", WEIGHT_BYTES)):
            place = [start, start + size]
            table[f"{layer}.{name}"] = {"dtype": "F32", "shape": [size // 4], "data_offsets": place}
            start += size
    header = json.dumps(table).encode()
    weight = random.Random("weight").randbytes(WEIGHT_BYTES)
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for layer in range(LAYERS):
            file.write(bias(layer))
            file.write(weight)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.02)


@contextlib.contextmanager
def running(command: list[str], log: Path, env: dict[str, str]) -> Iterator[None]:
    with log.open("ab") as file:
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def mounted(command: list[str], point: Path, env: dict[str, str]) -> Iterator[Path]:
    point.mkdir()
    log = point.with_suffix(".log")
    with running(command, log, env):
        try:
            wait_until(point.is_mount, f"{point} to be mounted")
            yield point
        except BaseException:
            print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
            raise
        finally:
            subprocess.run(["fusermount3", "-uqz", point], check=False)


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the server's socket, and counts what comes back."""

    daemon_threads = True

    def __init__(self, upstream: Path) -> None:
        super().__init__((LOOPBACK, 0), Connection)
        self.upstream = upstream
        self.sent = 0
        self.lock = threading.Lock()

    def settled(self) -> int:
        """The count once it has stopped growing, so that read-ahead is charged to its reader."""
        before = -1
        while before != self.sent:
            before = self.sent
            time.sleep(0.3)
        return before


class Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as upstream:
            upstream.connect(str(self.server.upstream))
            threading.Thread(target=self.pass_requests, args=[upstream], daemon=True).start()
            while data := upstream.recv(1 << 20):
                with self.server.lock:
                    self.server.sent += len(data)
                # What the client no longer wants was still sent, so it is drained and counted.
                with contextlib.suppress(OSError):
                    self.request.sendall(data)

    def pass_requests(self, upstream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := self.request.recv(1 << 16):
                upstream.sendall(data)
        with contextlib.suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)


class Bucket:
    """The S3 server, which can be stopped and started behind one address."""

    def __init__(self, rclone: str, work: Path, stack: contextlib.ExitStack) -> None:
        self.rclone = rclone
        self.work = work
        self.secret = secrets.token_hex(16)
        # Nothing of the user's own: no configuration, no keys, no proxy.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(work),
            "RCLONE_CONFIG": str(work / "rclone.conf"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        sockets = stack.enter_context(tempfile.TemporaryDirectory())
        self.relay = stack.enter_context(Relay(Path(sockets) / "s3"))
        threading.Thread(target=self.relay.serve_forever, daemon=True).start()
        stack.callback(self.relay.shutdown)
        self.server = stack.enter_context(contextlib.ExitStack())

    def start(self) -> None:
        self.relay.upstream.unlink(missing_ok=True)
        command = [self.rclone, "serve", "s3", str(self.work / "store"), "--read-only"]
        command += ["--addr", f"unix://{self.relay.upstream}", "--etag-hash", ""]
        command += ["--auth-key", f"bench,{self.secret}"]
        self.server.enter_context(running(command, self.work / "server.log", self.env))
        wait_until(self.relay.upstream.exists, "the S3 server")

    def stop(self) -> None:
        self.server.close()

    def mount(self, point: Path) -> contextlib.AbstractContextManager[Path]:
        (self.work / "rclone.conf").write_text(
            "[s3]\ntype = s3\nprovider = Rclone\nenv_auth = false\n"
            f"access_key_id = bench\nsecret_access_key = {self.secret}\n"
            f"endpoint = http://{LOOPBACK}:{self.relay.server_address[1]}\n"
        )
        command = [self.rclone, "mount", "s3:models", str(point), "--read-only", *RCLONE_TUNING]
        return mounted([*command, "--low-level-retries", "1"], point, self.env)


def read_bias(mount: Path, layer: int) -> bool:
    """False on EIO. Any other error, and any wrong byte, ends the run."""
    try:
        data = (mount / "params" / f"{layer}.bias.f32").read_bytes()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return False
    if data != bias(layer):
        sys.exit(f"{mount}: wrong bytes in {layer}.bias")
    return True


def check_outage(bucket: Bucket, mounts: list[Path]) -> None:
    unread = list(zip(mounts, range(LAYERS - MOUNTS, LAYERS), strict=True))
    bucket.stop()
    failed = sum(not read_bias(mount, layer) for mount, layer in unread)
    print(f"server away: {failed} of {len(unread)} reads gave EIO, none a wrong byte")
    bucket.start()
    worked = sum(read_bias(mount, layer) for mount, layer in unread)
    print(f"server back: {worked} of the same {len(unread)} reads worked, with no remount")
    if failed != len(unread) or worked != len(unread):
        sys.exit("reads must fail while the server is away, and work once it is back")


def measure(weightfs: str, rclone: str, work: Path, stack: contextlib.ExitStack) -> None:
    model = work / "store/models/model/model.safetensors"
    write_model(model)
    size = model.stat().st_size
    said = subprocess.check_output([weightfs, "seal", model.parent, "-o", "cache=none"], text=True)
    pin = next(word for word in said.split() if word.startswith("pin="))
    seal_size = model.with_name("weightfs.seal").stat().st_size
    print(f"S3 on loopback: a {size:,}-byte file with a {seal_size:,}-byte seal")

    bucket = Bucket(rclone, work, stack)
    bucket.start()
    source = stack.enter_context(bucket.mount(work / "s3")) / "model"
    mounts = []
    worst = 0
    for number in range(MOUNTS):
        before = bucket.relay.settled()
        point = work / f"mount{number}"
        options = f"{pin},cache={work / f'cache{number}'}"
        command = [weightfs, str(source), str(point), "-f", "-o", options]
        mounts.append(stack.enter_context(mounted(command, point, bucket.env)))
        if not read_bias(point, 2 * number + 1):
            sys.exit(f"{point}: the tensor could not be read")
        cost = bucket.relay.settled() - before
        worst = max(worst, cost)
        print(
            f"mount {number} and one {BIAS_BYTES:,}-byte tensor: {cost:,} bytes, {cost / size:.3%}"
        )
    if worst >= TARGET * size:
        sys.exit(f"a tensor must cost under {TARGET:.0%} of the file")
    check_outage(bucket, mounts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weightfs", required=True, help="the program to measure")
    parser.add_argument("--work", required=True, type=Path, help="a folder with 2 GB free")
    parser.add_argument("--rclone", default=os.environ.get("RCLONE", "rclone"))
    arguments = parser.parse_args()
    rclone = shutil.which(arguments.rclone)
    if not rclone or " s3 " not in subprocess.check_output([rclone, "serve", "--help"], text=True):
        sys.exit('this needs rclone 1.65 or later, for "serve s3"; put it on PATH or set RCLONE')
    arguments.work.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.work.resolve()))
        measure(arguments.weightfs, rclone, Path(work), stack)


if __name__ == "__main__":
    main()
