"""The standard streams of a launched program: three pipes, or one terminal."""

import fcntl
import os
import struct
import sys
import termios

from ncai_server.linux import heir

_CHUNK = 64 << 10


class Console:
    """Our ends of the streams, none of which blocks. `child_ends` are the program's."""

    def __init__(self, terminal: bool, pair: tuple[int, int] | None = None) -> None:
        """`pair` is a master and a slave to take over, instead of a terminal of our own."""
        self.terminal = terminal
        self.unsent = bytearray()
        self.input_closed = False
        self.input: int | None
        if terminal:
            master, slave = pair or os.openpty()
            self.input = os.dup(master)
            self.outputs = {master: "stdout"}
            self.child_ends = (slave, slave, slave)
            self.resize(24, 80)
        else:
            (stdin, self.input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.outputs = {out: "stdout", err: "stderr"}
            self.child_ends = (stdin, stdout, stderr)
        for descriptor in (self.input, *self.outputs):
            os.set_blocking(descriptor, False)
        self._heir = _appoint_heir(list(self.outputs))

    def close_child_ends(self) -> None:
        for descriptor in set(self.child_ends):
            os.close(descriptor)

    def resize(self, rows: int, columns: int) -> None:
        assert self.input is not None
        fcntl.ioctl(self.input, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, descriptor: int) -> bytes | None:
        """What the program has written: empty at the end, None if there is nothing yet."""
        try:
            return os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return None
        except OSError:
            # A terminal says EIO, not end-of-file, when its last user has closed it.
            return b""

    def write(self, data: bytes, close: bool) -> None:
        """Queues input for `flush`."""
        self.unsent += data
        if close and self.terminal:
            assert self.input is not None
            end_of_file = termios.tcgetattr(self.input)[6][termios.VEOF]
            # In the middle of a line, the first one only hands over that line.
            self.unsent += end_of_file * (2 if data and not data.endswith(b"\n") else 1)
        elif close:
            self.input_closed = True

    def flush(self) -> None:
        if self.input is None:
            return
        try:
            while self.unsent:
                del self.unsent[: os.write(self.input, self.unsent[:_CHUNK])]
        except BlockingIOError:
            return
        except OSError:
            self.unsent.clear()
            self.input_closed = True
        if self.input_closed and not self.terminal:
            os.close(self.input)
            self.input = None

    def close(self) -> None:
        """Lets go. While any process may still write, a reader stays behind to discard it."""
        if self.input is not None:
            os.close(self.input)
            self.input = None
        for descriptor in (self._heir, *self.outputs):
            os.close(descriptor)
        self.outputs = {}


def _appoint_heir(outputs: list[int]) -> int:
    """Returns the descriptor whose closing sets it to work."""
    watch, alive = os.pipe()
    descriptors = [watch, *outputs]
    # Above all of these, so that moving one does not overwrite another.
    first = max(descriptors) + 1
    places = range(first, first + len(descriptors))
    try:
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-S", heir.__file__, *map(str, places)],
            {},
            # Whoever waits for our standard error to close must not wait for this too.
            file_actions=[
                *(
                    (os.POSIX_SPAWN_DUP2, old, new)
                    for old, new in zip(descriptors, places, strict=True)
                ),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
            setsid=True,
        )
    finally:
        os.close(watch)
    return alive
