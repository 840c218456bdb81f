"""The weightfs command, as pip installs it."""

import os
import signal
import sys

from ._process import PROGRAM


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execvp(PROGRAM, [PROGRAM, *sys.argv[1:]])


if __name__ == "__main__":
    main()
