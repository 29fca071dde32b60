"""Notices a link that has gone silent."""

import fcntl
import os
import socket
import stat
import struct
import termios
from collections.abc import Callable
from contextlib import suppress

import trio

_BEATS = 4

_TCP_IDLE_SECONDS = 30
_TCP_PROBE_SECONDS = 10
_TCP_PROBES = 3
_TCP_PATIENCE_SECONDS = _TCP_IDLE_SECONDS + _TCP_PROBES * _TCP_PROBE_SECONDS

_SIOCOUTQNSD = 0x894B


class Heartbeat:
    """TCP proves only that the next hop lives, so a client may promise never to be long silent."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.heard = False
        self._beat = trio.CancelScope()

    def expect(self, seconds: float) -> None:
        self.seconds = seconds
        self.heard = True
        self._beat.cancel()

    async def until_silent(self, on_beat: Callable[[], None]) -> None:
        """It counts beats and not time, so that a pause of the server's own drops nobody."""
        missed = 0
        while missed < _BEATS:
            self._beat = trio.CancelScope()
            with self._beat:
                await trio.sleep(self.seconds / _BEATS or float("inf"))
                on_beat()
            missed = 0 if self.heard else missed + 1
            self.heard = False


async def watch_tcp(descriptor: int) -> None:
    """Has the kernel give up on a peer that acknowledges nothing for a minute."""
    sock = socket.socket(fileno=descriptor) if _is_socket(descriptor) else None
    if sock is None:
        return
    try:
        with suppress(OSError):  # It is not TCP, or has been reset.
            for option, value in (
                (socket.TCP_KEEPIDLE, _TCP_IDLE_SECONDS),
                (socket.TCP_KEEPINTVL, _TCP_PROBE_SECONDS),
                (socket.TCP_KEEPCNT, _TCP_PROBES),
            ):
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
            while True:
                # The kernel counts a closed window against the timeout too, though the peer
                # answers every probe. That is a client that does not read, which is its right.
                patience = 0 if _window_is_closed(descriptor) else _TCP_PATIENCE_SECONDS
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience * 1000)
                await trio.sleep(_TCP_PROBE_SECONDS)
    finally:
        sock.detach()


def _is_socket(descriptor: int) -> bool:
    return stat.S_ISSOCK(os.fstat(descriptor).st_mode)


def _window_is_closed(descriptor: int) -> bool:
    """Data is waiting, and none is in flight."""
    unacknowledged, unsent = (
        struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))[0]
        for request in (termios.TIOCOUTQ, _SIOCOUTQNSD)
    )
    return bool(unsent and unsent == unacknowledged)
