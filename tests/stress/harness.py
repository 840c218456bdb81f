"""Running weightfs and faultfs from the Python tests. The programs are named by the environment."""

import contextlib
import errno
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE_SECONDS = 60


class Failure(Exception):
    """The product broke a promise."""


def expect(condition, message):
    if not condition:
        raise Failure(message)


def program(variable):
    return os.environ[variable]


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="weightfs-") as directory:
        yield Path(directory).resolve()


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        expect(time.monotonic() < deadline, f"timed out waiting until {what}")
        time.sleep(0.0005)


def weightfs(*arguments, **options):
    """Runs a command to its end and returns the CompletedProcess, with its output as bytes."""
    options.setdefault("timeout", PATIENCE_SECONDS)
    command = [program("WEIGHTFS"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=False, **options)


def succeed(*arguments):
    result = weightfs(*arguments)
    expect(result.returncode == 0, f"{arguments} gave {result.returncode}: {result.stderr}")
    return result.stdout


def read_or_eio(path):
    """The whole file, or None if it fails with EIO."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return None


def is_mounted(path):
    """Asks the kernel's table, since the daemon may be one that is meant to fail."""
    listed = os.fsencode(path).replace(b" ", rb"\040")
    return b" %s " % listed in Path("/proc/self/mounts").read_bytes()


class DaemonEnded(Failure):
    def __init__(self, status, log):
        super().__init__(f"the daemon ended with status {status}: {log}")
        self.status = status
        self.log = log


class Daemon:
    """A FUSE program in the foreground. Leaving the block unmounts it and wants status 0."""

    def __init__(self, command, path, **popen_options):
        self.command = [str(word) for word in command]
        self.path = Path(path)
        self.popen_options = popen_options

    def __enter__(self):
        self.path.mkdir(exist_ok=True)
        self.log_file = tempfile.TemporaryFile()
        self.process = subprocess.Popen(self.command, stderr=self.log_file, **self.popen_options)
        wait_until(lambda: self.ended() or is_mounted(self.path), f"{self.path} is mounted")
        if self.ended():
            raise DaemonEnded(self.process.returncode, self.log())
        return self

    def __exit__(self, _kind, error, _traceback):
        subprocess.run(["fusermount3", "-uqz", self.path], check=False)
        if error:
            # The failure may have left files open, which would keep the daemon.
            self.process.terminate()
        try:
            wait_until(self.ended, f"the daemon of {self.path} ends")
        finally:
            self.process.kill()
        if self.process.returncode and not isinstance(error, Failure):
            raise DaemonEnded(self.process.returncode, self.log())

    def ended(self):
        return self.process.poll() is not None

    def log(self):
        return os.pread(self.log_file.fileno(), 1 << 24, 0).decode(errors="replace")


class Mount(Daemon):
    def __init__(self, source, path, options="cache=none", binary=None, **popen_options):
        command = [binary or program("WEIGHTFS"), source, path, "-f", "-o", options]
        super().__init__(command, path, **popen_options)

    def status(self):
        return json.loads((self.path / "status.json").read_bytes())

    def states(self):
        return {entry["path"]: entry["state"] for entry in self.status()["files"]}

    def memory_kib(self, field):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))

    def bytes_read(self):
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class FaultFs(Daemon):
    def __init__(self, backing, control, path):
        self.control = Path(control)
        self.control.mkdir(exist_ok=True)
        super().__init__([program("FAULTFS"), backing, control, path, "-f"], path)


def main(function):
    """Runs a script's entry point, turning a broken promise into a message and status 1."""
    try:
        function()
    except Failure as failure:
        raise SystemExit(f"FAILED: {failure}") from None
