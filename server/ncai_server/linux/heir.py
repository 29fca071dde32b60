"""`python heir.py WATCH DESCRIPTOR...`: reads a program's output once its tracer no longer does.

Without a reader the program would get SIGPIPE at its next write, or SIGHUP at once. WATCH reaches
end-of-file when the tracer lets go, or dies.
"""

import os
import select
import sys


def main(watch: int, *outputs: int) -> None:
    os.read(watch, 1)
    remaining = list(outputs)
    while remaining:
        for descriptor in select.select(remaining, [], [])[0]:
            try:
                ended = not os.read(descriptor, 1 << 16)
            except OSError as error:
                ended = not isinstance(error, BlockingIOError)
            if ended:
                remaining.remove(descriptor)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
