"""A mount that lasts for a with block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._process import Process, Source, no_fork

if TYPE_CHECKING:
    from pathlib import Path


def _device(path: Source) -> int | None:
    try:
        return os.stat(path).st_dev
    except OSError:  # the program will say why
        return None


@contextmanager
def mount(source: Source, mountpoint: Source | None = None, **options: object) -> Iterator["Path"]:
    """Mount SOURCE, by default on a temporary folder. This alone needs FUSE."""
    import tempfile
    from pathlib import Path

    path = Path(tempfile.mkdtemp(prefix="weightfs-") if mountpoint is None else mountpoint)
    owner = os.getpid()
    try:
        before = _device(path)
        with no_fork, open(os.devnull, "wb") as nowhere:
            daemon = Process(["mount", "-f"], [source, path], options, nowhere.fileno())
        try:
            while _device(path) == before:
                if daemon.wait(0.005):
                    raise daemon.failure()
            daemon.log_messages()
            yield path
        finally:
            daemon.stop()
            daemon.log_messages()
    finally:
        if mountpoint is None and os.getpid() == owner:
            path.rmdir()
