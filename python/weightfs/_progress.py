"""One line on standard error while a read takes long, on a terminal or in a notebook."""

import sys
import time

_DELAY_SECONDS = 0.5
_FRAME_SECONDS = 0.1
_CELLS = 20


class Progress:
    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self._due = time.monotonic() + _DELAY_SECONDS
        self._width = 0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def draw(self, checked: int = 0, to_check: int = 0) -> None:
        """Until the first byte has come, it shows the check that is being waited for."""
        self._due = time.monotonic() + _FRAME_SECONDS
        if not ("ipykernel" in sys.modules or sys.stderr and sys.stderr.isatty()):
            return
        checking = self.done == 0 and checked < to_check
        done, total = (checked, to_check) if checking else (self.done, self.total)
        share = done / max(total, 1)
        bar = ("#" * int(share * _CELLS)).ljust(_CELLS, "-")
        label = "checking" if checking else "loading"
        line = f"weightfs: {label} [{bar}] {share:4.0%} of {total / 2**20:,.0f} MiB"
        self._width = max(self._width, len(line))
        print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)
