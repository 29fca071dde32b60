"""Output that never blocks its writer."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from ncai_protocol.framing import Buffer
from ncai_server.service.channel import Channel
from ncai_server.service.loop import Bell, Loop

_IOV_MAX = 1024


class Outbox:
    """Sends at the end of the turn, straight from the writer's buffers.

    Only what the kernel has no room for is copied and left to `drain`. So a piece may be a view
    that is valid for no longer than the turn.
    """

    def __init__(self, loop: Loop, channel: Channel) -> None:
        self.unsent = 0
        """The bytes left over from earlier turns."""
        self.closed = False
        self.on_change: Callable[[], None] = lambda: None
        """Called when `unsent` or `closed` has changed."""
        self._loop = loop
        self._channel = channel
        self._fresh: list[Buffer] = []
        self._backlog: deque[memoryview] = deque()
        self._backlogged = Bell()

    def write(self, *pieces: Buffer) -> None:
        first = not self._fresh
        self._fresh += pieces
        if first:
            self._loop.defer(self._flush)

    def close(self) -> None:
        """Drops what is unsent, and all that is written from now on."""
        if not self.closed:
            self.closed = True
            self._backlog.clear()
            self.unsent = 0
            self.on_change()

    async def drain(self) -> None:
        """Sends the backlog whenever there is one, until cancelled."""
        while True:
            await self._backlogged.until(lambda: self._backlog)
            await self._channel.wait_writable()
            with self._loop:
                self._send_backlog()

    def _flush(self) -> None:
        pieces, self._fresh = self._fresh, []
        if len(pieces) > _IOV_MAX:
            pieces = [b"".join(pieces)]
        sent = 0 if self._backlog else self._send(pieces)
        if self.closed or sent == sum(map(len, pieces)):
            return
        rest = []
        for piece in pieces:
            if sent < len(piece):
                rest.append(memoryview(piece)[sent:])
            sent = max(0, sent - len(piece))
        self._backlog.append(memoryview(b"".join(rest)))
        self.unsent += len(self._backlog[-1])
        self._backlogged.ring()
        self.on_change()

    def _send_backlog(self) -> None:
        sent = self._send(list(islice(self._backlog, _IOV_MAX)))
        self.unsent -= sent
        while sent:
            piece = self._backlog.popleft()
            if sent < len(piece):
                self._backlog.appendleft(piece[sent:])
                break
            sent -= len(piece)
        self.on_change()

    def _send(self, pieces: list[Buffer]) -> int:
        if not self.closed:
            try:
                return self._channel.send(pieces)
            except OSError:
                self.close()
        return 0
