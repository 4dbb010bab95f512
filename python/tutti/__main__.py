"""The `tutti` command, which is a program next to the library."""

import os
import signal
import sys

from tutti._library import library_path


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would what `tutti run` starts
        signal.signal(number, signal.SIG_DFL)
    program = library_path().absolute().parent.parent / "bin" / "tutti"
    try:
        os.execv(program, ["tutti", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tutti: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
