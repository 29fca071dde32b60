"""One connection, from its first byte to its last."""

import logging
from collections.abc import Callable

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import BrokenFraming, Framing, Reader
from ncai_protocol.limits import MESSAGE_BYTES, UNAUTHENTICATED_MESSAGE_BYTES
from ncai_server.service.access import Peer
from ncai_server.service.channel import Channel
from ncai_server.service.client import Client
from ncai_server.service.feed import HIGH_WATER
from ncai_server.service.liveness import watch_tcp
from ncai_server.service.loop import Loop
from ncai_server.service.outbox import Outbox
from ncai_server.service.output import Output
from ncai_server.service.router import Router
from ncai_server.service.sessions import Sessions

log = logging.getLogger(__name__)

_LOW_WATER = 1 << 20

_STRANGER_BYTES = 16 << 10
_STRANGER_MESSAGE_BYTES = 256
"""All that is answered before authentication, and the least that a message counts for. Errors are
far longer than the nonsense that causes them."""

_OVERHEARD_BYTES = 1 << 20
"""What is read while no request is taken: days of heartbeats."""

_LINGER_SECONDS = 15.0
"""How long a client that has stopped sending is served while nothing moves."""


class Connection:
    def __init__(
        self,
        loop: Loop,
        channel: Channel,
        framing: Framing,
        client_id: int,
        peer: Peer,
        router: Router,
        sessions: Sessions,
    ) -> None:
        self._loop = loop
        self._channel = channel
        self._sessions = sessions
        self._reader: Reader = framing.reader()
        self._outbox = Outbox(loop, channel)
        self._outbox.on_change = self._output_changed
        self._client = Client(client_id, loop, Output(loop, self._outbox, framing), router.start)
        self._calls = self._client.calls
        self._client.hang_up = self._hang_up
        self._presence = router.presence
        self._allowance = _STRANGER_BYTES
        self._overheard = self._unsent_at_beat = 0
        self._scope = trio.CancelScope()
        self._client.peer = peer
        if peer.granted is not None:
            self._client.admit(peer.granted)

    async def run(self, first_bytes: bytes) -> None:
        self._reader.feed(first_bytes)
        self._presence.arrive(self._client)
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._outbox.drain)
                    nursery.start_soon(self._hang_up_if_silent)
                    nursery.start_soon(watch_tcp, self._channel.input)
                    await self._read()
                    await self._answer_what_was_sent()
                    self._scope.cancel()
        finally:
            with self._loop:
                self._hang_up()
                self._outbox.close()
                self._presence.depart(self._client)
            # A connection is part of a cycle, and its buffer should not wait for the collector.
            del self._reader

    async def flush(self) -> None:
        await self._calls.progress.until(lambda: not self._outbox.unsent)

    def _hang_up(self) -> None:
        self._scope.cancel()
        self._calls.abandon()

    async def _hang_up_if_silent(self) -> None:
        heartbeat = self._client.heartbeat
        await heartbeat.until_silent(self._beat)
        log.warning("client %d has been silent for %g s", self._client.id, heartbeat.seconds)
        self._scope.cancel()

    def _beat(self) -> None:
        client, unsent = self._client, self._outbox.unsent
        if self._overheard >= _OVERHEARD_BYTES:
            # It cannot be heard, which is its fault only if it does not read either.
            client.heartbeat.heard |= not client.behind or unsent < self._unsent_at_beat
        self._unsent_at_beat = unsent
        if not unsent:
            with self._loop:
                client.output.heartbeat()

    async def _wait_for_room(self) -> None:
        async with trio.open_nursery() as nursery:
            if self._client.heartbeat.seconds:
                nursery.start_soon(self._overhear)
            await self._wait_unless_hung_up(lambda: self._calls.has_room)
            nursery.cancel_scope.cancel()

    async def _overhear(self) -> None:
        space = memoryview(bytearray(4096))
        while self._overheard < _OVERHEARD_BYTES:
            if not (count := await self._channel.receive_into(space)):
                return
            self._reader.feed(space[:count])
            self._overheard += count
            self._client.heartbeat.heard = True

    async def _read(self) -> None:
        reader, heartbeat = self._reader, self._client.heartbeat
        more = True

        def take(count: int) -> bool:
            nonlocal more
            if not count:
                reader.finish()
                more = False
                return False
            reader.received(count)
            heartbeat.heard = True
            with self._loop:
                return self._take_frames()

        try:
            while True:
                with self._loop:
                    starved = self._take_frames()
                if starved:
                    self._overheard = 0
                if not starved:
                    await self._wait_for_room()
                elif not more:
                    return
                else:
                    await self._loop.read(self._channel, reader.space, take, self._scope)
        except BrokenFraming as error:
            log.info("closing client %d: %s", self._client.id, error.message)
            self._client.output.refuse(error)

    def _take_frames(self) -> bool:
        """Says whether it stopped for want of bytes."""
        client, reader = self._client, self._reader
        while self._calls.has_room:
            reader.limit = MESSAGE_BYTES if client.authenticated else UNAUTHENTICATED_MESSAGE_BYTES
            try:
                if (frame := reader.next_frame()) is None:
                    return True
                if not client.authenticated:
                    self._charge(len(frame))
                self._calls.receive(frame)
            except BrokenFraming:
                raise
            except RpcError as error:
                client.output.refuse(error)
        return False

    def _charge(self, size: int) -> None:
        self._allowance -= max(size, _STRANGER_MESSAGE_BYTES)
        if self._allowance < 0:
            raise BrokenFraming(Code.UNAUTHENTICATED, "too much was sent before authentication")

    async def _answer_what_was_sent(self) -> None:
        """End-of-file may be only a half-close, as from `echo … | nc`, whose sender still reads."""
        with self._loop:
            self._calls.refuse_waits()
        self._client.heartbeat.expect(0)

        def done() -> bool:
            self._scope.deadline = trio.current_time() + _LINGER_SECONDS
            return self._calls.idle and not self._outbox.unsent

        await self._wait_unless_hung_up(done)

    async def _wait_unless_hung_up(self, condition: Callable[[], bool]) -> None:
        async def watch() -> None:
            await self._channel.wait_hung_up()
            self._scope.cancel()

        if not condition():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                await self._calls.progress.until(condition)
                nursery.cancel_scope.cancel()

    def _output_changed(self) -> None:
        client = self._client
        unsent = self._outbox.unsent + client.output.held_bytes
        behind = unsent > (_LOW_WATER if client.behind else HIGH_WATER)
        if behind != client.behind:
            client.behind = behind
            self._sessions.throttle(client)
            self._calls.pause(behind)
        # A dead socket ends in end-of-file, after the client's last requests. A pipe need not.
        if self._outbox.closed and self._channel.input != self._channel.output:
            self._scope.cancel()
        self._calls.progress.ring()
