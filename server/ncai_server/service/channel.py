"""A byte stream as non-blocking descriptors: a socket, or standard input and output."""

import contextlib
import fcntl
import os
import select
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import trio

from ncai_protocol.framing import Buffer
from ncai_server.service.options import StartupError

_SOCKET_BUFFER = 4 << 20
_PIPE_BUFFER = 1 << 20


@dataclass(frozen=True, slots=True)
class Channel:
    input: int
    output: int
    pollable: bool = True
    """Epoll refuses regular files and /dev/null, which are always ready."""

    @property
    def is_direct(self) -> bool:
        """Whether `receive_now` serves, whenever `input` is readable."""
        return self.pollable

    async def receive_into(self, space: memoryview) -> int:
        """The count of bytes, which is 0 once the peer has no more to say or is gone."""
        while True:
            if self.pollable:
                await trio.lowlevel.wait_readable(self.input)
            else:
                await trio.lowlevel.checkpoint()
            if (count := self.receive_now(space)) is not None:
                return count

    def receive_now(self, space: memoryview) -> int | None:
        try:
            return os.readv(self.input, (space,))
        except BlockingIOError:
            return None
        except OSError:
            return 0

    def send(self, pieces: Sequence[Buffer]) -> int:
        """Sends what fits now. Raises OSError if the peer is gone."""
        try:
            return os.writev(self.output, pieces)
        except BlockingIOError:
            return 0

    async def wait_writable(self) -> None:
        await trio.lowlevel.wait_writable(self.output)

    async def wait_hung_up(self) -> None:
        """Returns when the peer can no longer read, which end-of-file alone does not tell.

        TCP cannot tell it either, until something is sent.
        """
        with contextlib.suppress(OSError), select.epoll() as poller:
            poller.register(self.output, 0)  # Hang-ups and errors are reported unasked.
            await trio.lowlevel.wait_readable(poller.fileno())
            return
        await trio.sleep_forever()


def over_socket(sock: socket.socket) -> Channel:
    """The caller goes on owning the socket."""
    sock.setblocking(False)
    if sock.family == socket.AF_UNIX:
        enlarge_buffer(sock)
    else:
        # TCP sizes its own buffers, and setting them would turn that off.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return Channel(sock.fileno(), sock.fileno())


def enlarge_buffer(sock: socket.socket) -> None:
    """A Unix socket holds what its sender's buffer allows; more means fewer switches a megabyte."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)


@contextlib.contextmanager
def over_stdio() -> Iterator[Channel]:
    """Takes standard input and output for the protocol, where no stray `print` can reach them."""
    with contextlib.ExitStack() as undo:
        try:
            ends = [_private_copy(0, os.O_RDONLY), _private_copy(1, os.O_WRONLY)]
        except OSError as error:
            raise StartupError(f"cannot use standard input and output: {error.strerror}") from None
        for end, blocking in [(end, os.get_blocking(end)) for end in ends]:
            undo.callback(os.close, end)
            undo.callback(os.set_blocking, end, blocking)
            os.set_blocking(end, False)
            with contextlib.suppress(OSError):
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER)
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        yield Channel(ends[0], ends[1], pollable=_is_pollable(ends[0]))


def _private_copy(descriptor: int, mode: int) -> int:
    if os.isatty(descriptor):
        # A duplicate would share O_NONBLOCK with the shell, and with standard error.
        with contextlib.suppress(OSError):
            return os.open(f"/proc/self/fd/{descriptor}", mode | os.O_NOCTTY)
    return os.dup(descriptor)


def _is_pollable(descriptor: int) -> bool:
    with select.epoll() as poller:
        try:
            poller.register(descriptor)
        except PermissionError:
            return False
    return True
