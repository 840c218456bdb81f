"""The client of the child. src/cli/cmd_serve.c and serve/channel.h give the protocol."""

import ctypes
import mmap
import os
import socket
import struct
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from ._process import USAGE, Error, Process, Source, no_fork
from ._progress import Progress

SLOT_BYTES = 1 << 20
PIECES_MAX = 512
_PIECE = struct.Struct("<5Q")
_REPLY = struct.Struct("<2I2Q")
_REPLY_BYTES_MAX = 4096
_ASK_PROGRESS = b"?"
_TICK_SECONDS = 0.2
_TURN = 4  # requests that a thread takes at once, so that two seldom clear the same huge page
_THREADS_MAX = 16

# The index of a tensor or file, the start and size of a window in it, the address to copy that to,
# and the object that owns the address.
Read = tuple[int, int, int, int, object]
# Its pieces, packed, and the address and length that each is copied to.
_Request = tuple[list[bytes], list[tuple[int, int]]]

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def _requests(reads: Sequence[Read]) -> Iterator[_Request]:
    pieces: list[bytes] = []
    copies: list[tuple[int, int]] = []
    room = SLOT_BYTES
    for index, start, size, address, _ in reads:
        for offset in range(0, size or 1, SLOT_BYTES):  # an empty tensor is checked too
            length = min(size - offset, SLOT_BYTES)
            if length > room or len(pieces) == PIECES_MAX:
                yield pieces, copies
                pieces, copies, room = [], [], SLOT_BYTES
            pieces.append(_PIECE.pack(index, start, size, offset, length))
            copies.append((address + offset, length))
            room -= length
    if pieces:
        yield pieces, copies


@contextmanager
def _socket_pair(kind: int) -> Iterator[tuple[socket.socket, int]]:
    """Our end, and theirs to hand over. A fork that kept theirs would hide the child's death."""
    with no_fork:
        ours, theirs = socket.socketpair(socket.AF_UNIX, kind)
        with theirs:
            for end in ours, theirs:
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            try:
                yield ours, theirs.fileno()
            except BaseException:
                ours.close()
                raise


def _hang_up(process: Process, sockets: set[socket.socket]) -> None:
    while sockets:
        sockets.pop().close()
    if process.shared:  # it serves the forked processes until they have closed it too
        process.abandoned = True
    else:
        process.stop(patience=1)


class Client:
    """Any thread may read through it, and so may any process that is forked from this one."""

    def __init__(self, source: Source, options: Mapping[str, object]) -> None:
        with _socket_pair(socket.SOCK_STREAM) as (self._control, theirs):
            self.process = Process(["serve-python"], [source], options, theirs)
        self._sockets = {self._control}
        self._idle: list[socket.socket] = []
        self.close = weakref.finalize(self, _hang_up, self.process, self._sockets)
        _clients.add(self)

    def abort(self) -> None:
        self.process.stop()
        self.close()

    def receive_contents(self) -> Any:
        """Call it once, before any read."""
        import json  # while the child starts

        length, fds, _, _ = socket.recv_fds(self._control, 8, 1, socket.MSG_CMSG_CLOEXEC)
        if not fds:
            raise self.process.failure()
        with open(fds[0], "r+b", 0) as shared, self._control.makefile("rb") as stream:
            self._shared = mmap.mmap(shared.fileno(), 0)
            text = stream.read(int.from_bytes(length, "little"))
        if len(text) != int.from_bytes(length, "little"):
            raise self.process.failure()
        self._slots = ctypes.addressof(ctypes.c_char.from_buffer(self._shared))
        self._slot_count = len(self._shared) // SLOT_BYTES
        self.process.log_messages()
        return json.loads(text)

    def _take_channel(self) -> socket.socket:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        with _socket_pair(socket.SOCK_SEQPACKET) as (ours, theirs):
            tick = struct.pack("@2l", 0, int(_TICK_SECONDS * 1e6))  # a struct timeval
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, tick)
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", theirs)
            self._control.sendmsg([b"c"], [rights], socket.MSG_NOSIGNAL)
            self._sockets.add(ours)
        return ours

    def _drop_channel(self, channel: socket.socket) -> None:
        self._sockets.discard(channel)
        channel.close()

    def leave_channels(self) -> None:
        """After a fork they are the parent's."""
        self._idle.clear()
        for channel in self._sockets - {self._control}:
            self._drop_channel(channel)

    def _exchange(self, request: _Request, waiting: Callable[[], None]) -> tuple[int, int]:
        pieces, copies = request
        channel = self._take_channel()
        try:
            channel.send(b"".join(pieces), socket.MSG_NOSIGNAL)
            while True:
                try:
                    reply = channel.recv(_REPLY_BYTES_MAX)
                    break
                except BlockingIOError:
                    waiting()
            if len(reply) < _REPLY.size:
                raise ConnectionResetError
            status, slot, checked, to_check = _REPLY.unpack_from(reply)
            if status:
                self.process.messages()  # it has logged the same failure
                raise Error(reply[_REPLY.size :].decode(errors="replace"), status)
            source = self._slots + slot % self._slot_count * SLOT_BYTES
            for address, length in copies:
                ctypes.memmove(address, source, length)
                source += length
            if not self.close.alive:  # so the slot may have gone to another process meanwhile
                raise ConnectionResetError
        except BaseException:  # as on Ctrl-C, after which a reply may yet come
            self._drop_channel(channel)
            raise
        self._idle.append(channel)
        return checked, to_check

    def ask(self, request: _Request, waiting: Callable[[], None]) -> tuple[int, int]:
        """Copy the pieces into place, and return how far the checks have got."""
        try:
            return self._exchange(request, waiting)
        except OSError as error:
            if not self.close.alive:
                raise Error("the model has been closed", USAGE) from None
            if isinstance(error, ConnectionError):
                raise self.process.failure() from None
            raise

    def read(self, reads: Sequence[Read]) -> None:
        _Transfer(self, reads).run()


class _Transfer:
    """Fills memory on all cores. Each thread copies what its channel's thread has just checked."""

    def __init__(self, client: Client, reads: Sequence[Read]) -> None:
        self._client = client
        self._reads = reads  # so their memory lasts as long as any thread may write to it
        self._requests = _requests(reads)
        self._lock = threading.Lock()
        self._failures: list[BaseException] = []
        self._progress = Progress(sum(read[2] for read in reads))

    def run(self) -> None:
        turns = self._progress.total // (2 * _TURN * SLOT_BYTES)
        count = turns and min(turns, len(os.sched_getaffinity(0)), _THREADS_MAX)
        threads = [threading.Thread(target=self._help) for _ in range(count - 1)]
        try:
            for thread in threads:
                with suppress(RuntimeError):  # as under a limit on processes; fewer will do
                    thread.start()
            self._work(self._report)
            for thread in threads:
                while thread.is_alive():
                    self._report()
                    thread.join(_TICK_SECONDS)
            self._give_up_on_failure()
        except BaseException as failure:
            self._failures.append(failure)
            raise
        finally:
            self._progress.close()

    def _help(self) -> None:
        try:
            self._work(self._give_up_on_failure)
        except BaseException as failure:
            self._failures.append(failure)

    def _work(self, waiting: Callable[[], None]) -> None:
        while True:
            with self._lock:
                turn = list(islice(self._requests, _TURN))
            for request in turn:
                self._client.ask(request, waiting)
                self._progress.done += sum(length for _, length in request[1])
            if len(turn) < _TURN:
                return
            waiting()

    def _give_up_on_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def _report(self) -> None:
        self._give_up_on_failure()
        if self._progress.is_due():
            self._client.process.log_messages()
            self._progress.draw(*self._client.ask(([_ASK_PROGRESS], []), self._give_up_on_failure))


def _leave_channels() -> None:
    for client in _clients:
        client.leave_channels()


os.register_at_fork(after_in_child=_leave_channels)
