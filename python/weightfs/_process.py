"""Running the weightfs program as a child, which ends with this process at the latest."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Mapping

Source = str | os.PathLike[str]

_BUNDLED = os.path.join(os.path.dirname(__file__), "bin", "weightfs")
PROGRAM = _BUNDLED if os.path.exists(_BUNDLED) else "weightfs"
USAGE, UNUSABLE = 2, 3
_GRACE_SECONDS = 5

# The children of this process that have not been waited for, by process id.
_children: dict[int, "Process"] = {}
# Held while there are descriptors that a fork in another thread must not inherit.
no_fork = threading.RLock()


class Error(OSError):
    """A failure, with the command's message. `status` is the command's exit status."""

    def __init__(self, message: str, status: int = UNUSABLE) -> None:
        super().__init__(message)
        self.status = status


def _flags(options: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else value
                flags += ["-o", (name if value is True else f"{name}={text}").replace(",", r"\,")]
    return flags


class Process:
    """Not subprocess.Popen, whose import alone takes longer than opening a model.

    Create it under `no_fork`.
    """

    def __init__(
        self, command: list[str], operands: list[Source], options: Mapping[str, object], output: int
    ) -> None:
        for child in list(_children.values()):
            if child.abandoned:
                child.poll()
        arguments = [PROGRAM, *command, *_flags(options), "--", *map(os.fsdecode, operands)]
        self.abandoned: bool = False  # nobody will wait for it
        self.shared = False  # with a process that was forked since
        self.status: int | None = None
        # Neither end blocks, so a child whose messages nobody reads is not held up.
        said, says = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        held, lifeline = os.pipe()
        self._said, self._lifeline = open(said, "rb", 0), open(lifeline, "wb", 0)
        try:
            # In a group of its own, it does not get the terminal's Ctrl-C.
            self.pid = os.posix_spawnp(
                PROGRAM,
                arguments,
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, fd, number)
                    for number, fd in enumerate([held, output, says])
                ],
                setpgroup=0,
                setsigmask=[],
                setsigdef=[signal.SIGTERM],
            )
            _children[self.pid] = self
            # The kernel signals the child when the lifeline closes, however this process ends.
            # PR_SET_PDEATHSIG would do so as soon as this thread did.
            fcntl.fcntl(held, fcntl.F_SETOWN, self.pid)
            fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(held, fcntl.F_SETFL, os.O_ASYNC)
        except OSError as error:
            raise Error(f"{PROGRAM}: cannot be started: {error.strerror}") from None
        finally:
            os.close(held)
            os.close(says)

    def messages(self) -> list[str]:
        """What it has said since the last call."""
        lines = (self._said.read() or b"").decode(errors="replace").splitlines()
        return [line.removeprefix("weightfs: ").replace(" serve-python", "") for line in lines]

    def log_messages(self) -> None:
        for line in self.messages():
            import logging

            logging.getLogger("weightfs").warning("weightfs: %s", line)

    def poll(self) -> bool:
        """Whether it has ended. Only the process that started it can tell."""
        if _children.get(self.pid) is not self:
            return True
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid == 0:
                return False
            self.status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:  # another thread has waited, or SIGCHLD is ignored
            pass
        _children.pop(self.pid, None)
        self._lifeline.close()
        return True

    def wait(self, seconds: float) -> bool:
        start = time.monotonic()
        while not self.poll():
            waited = time.monotonic() - start
            if waited > seconds:
                return False
            time.sleep(waited / 8)
        return True

    def stop(self, patience: float = 0) -> None:
        """One that is stuck in the kernel, on storage that hangs, is waited for later."""
        self.abandoned = True
        if not self.wait(patience):
            self._lifeline.close()
            if not self.wait(_GRACE_SECONDS):
                os.kill(self.pid, signal.SIGKILL)

    def failure(self) -> Error:
        """Why it no longer answers."""
        self.wait(1)
        lines = self.messages()
        if self.status is not None and self.status > 0 and lines:
            return Error("\n".join(lines), self.status)
        killed = f": {signal.strsignal(-self.status)}" if self.status and self.status < 0 else ""
        return Error("\n".join([*lines, f"the weightfs process no longer answers{killed}"]))

    def __del__(self) -> None:
        if hasattr(self, "_said"):
            self._said.close()
            self._lifeline.close()


def _note_fork() -> None:
    no_fork.acquire()
    for child in list(_children.values()):
        child.shared = True


def _disown_children() -> None:
    while _children:
        _children.popitem()[1]._lifeline.close()
    no_fork.release()


os.register_at_fork(
    before=_note_fork, after_in_parent=no_fork.release, after_in_child=_disown_children
)
