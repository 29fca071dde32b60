"""Tracer processes: starting them, speaking to them, and noticing their end."""

import gc
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_server.link import codec, journal, messages, session_ids
from ncai_server.linux import clocks, procfs
from ncai_server.service.channel import enlarge_buffer, over_socket
from ncai_server.service.loop import Bell, Loop
from ncai_server.service.options import READ_ONLY_VARIABLE, TOKEN_VARIABLE
from ncai_server.service.outbox import Outbox
from ncai_server.symbols.sources import Sources

log = logging.getLogger(__name__)

_PATIENCE = 5.0
"""Seconds for which a tracer may neither answer nor use the CPU."""
_BUSY_PATIENCE = 24
"""So many times longer, if it does use it."""
_REPAIR_SECONDS = 10.0
_LULL, _LONGEST_WITHOUT_SPARE = 0.01, 0.5


class Pending(Protocol):
    """A call that a tracer has yet to answer."""

    def replied(self, payload: memoryview, failed: bool) -> None:
        """The payload is valid for this turn only."""

    def orphaned(self) -> None:
        """The tracer is gone."""


class _Answer:
    def __init__(self) -> None:
        self.came = trio.Event()

    def replied(self, payload: memoryview, failed: bool) -> None:
        self.came.set()

    def orphaned(self) -> None:
        self.came.set()


class Tracer:
    def __init__(
        self, loop: Loop, counter: int, sources: Sources, environment: dict[bytes, bytes]
    ) -> None:
        self.journal = journal.create()
        self._socket, theirs = socket.socketpair()
        with theirs:
            enlarge_buffer(theirs)
            descriptors = (theirs.fileno(), counter, self.journal)
            arguments = (*map(str, descriptors), sources.encode())
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "ncai_server.tracer", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env=environment,
                    start_new_session=True,
                )
            except OSError:
                self._socket.close()
                os.close(self.journal)
                raise
        self.pid = self._process.pid
        self.sessions: set[int] = set()
        self.clients: set[int] = set()
        """All that it has heard of and not yet lost."""
        self._loop = loop
        self._channel = over_socket(self._socket)
        self._outbox = Outbox(loop, self._channel)
        self._tickets = count(1)
        self._reaped = False
        self._pending: dict[int, Pending] = {}
        self._scope = trio.CancelScope()

    @property
    def alive(self) -> bool:
        return not self._scope.cancel_called and self._process.poll() is None

    def send(self, message: messages.ToTracer) -> None:
        self._outbox.write(codec.encode(message))

    def call(
        self,
        pending: Pending,
        client: int,
        session: int,
        method: str,
        params: dict[str, Any],
        *,
        control: bool,
        name: str | None = None,
    ) -> int:
        """Returns the call's ticket."""
        ticket = next(self._tickets)
        self.send(messages.Call(ticket, client, session, method, params, control, name))
        self._pending[ticket] = pending
        self.clients.add(client)
        return ticket

    async def ask(self, message: Callable[[int], messages.ToTracer]) -> None:
        """Sends a message of our own, made from its ticket. Returns once answered or orphaned."""
        ticket, answer = next(self._tickets), _Answer()
        self._pending[ticket] = answer
        self.send(message(ticket))
        await answer.came.wait()

    async def kill_if_hung(self, patience: float) -> None:
        """One that is using the CPU may be in a long request, and gets much longer."""
        while True:
            await trio.sleep(patience / 4)
            if not self.sessions:
                continue
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._kill_when_stuck, patience)
                await self.ask(messages.Ping)
                nursery.cancel_scope.cancel()

    async def _kill_when_stuck(self, patience: float) -> None:
        with suppress(ProcessLookupError):
            for _ in range(_BUSY_PATIENCE):
                # One that is watching a child of its own work uses less than a tick.
                before = clocks.cpu_seconds(self.pid)
                await trio.sleep(patience)
                if clocks.cpu_seconds(self.pid) == before:
                    break
        log.error("tracer %d does not answer; killing it, to repair its targets", self.pid)
        self._process.kill()

    @property
    def in_use(self) -> bool:
        return bool(self.sessions or self._pending)

    async def await_lull(self) -> None:
        await trio.sleep(_LULL)
        while self._pending:  # noqa: ASYNC110  An event would cost every reply.
            await trio.sleep(_LULL)

    def hang_up(self) -> None:
        self._scope.cancel()

    def kill(self) -> None:
        """Only for one that holds nothing: a killed tracer leaves its traps behind."""
        self.hang_up()
        self._process.kill()
        self._process.wait()

    def abandon(self) -> None:
        """Like `kill`, for one that may be stuck in the kernel and so cannot be waited for."""
        self.hang_up()
        self._process.kill()

    async def relay(self, on_message: "Callable[[Tracer, Any, memoryview], None]") -> None:
        """Serves the link until either side hangs up."""
        decoder = codec.Decoder()

        def take(count: int) -> bool:
            with self._loop:
                for message, payload in decoder.received(count):
                    if type(message) is messages.Reply:
                        self._pending.pop(message.ticket).replied(payload, message.failed)
                    else:
                        on_message(self, message, payload)
            return count > 0 and self.in_use

        with self._socket, self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._outbox.drain)
                try:
                    await self._loop.read(self._channel, decoder.space, take, self._scope)
                except Exception:
                    log.exception("hanging up on tracer %d after a fault", self.pid)
                finally:
                    self._outbox.close()
                    self.hang_up()

    def orphan_calls(self) -> None:
        while self._pending:
            self._pending.pop(next(iter(self._pending))).orphaned()

    async def reap(self) -> None:
        if self._reaped:
            return
        if self._process.poll() is None:
            try:
                handle = os.pidfd_open(self.pid)
            except OSError:  # Before Linux 5.3, or under a seccomp filter from that time.
                await trio.to_thread.run_sync(self._process.wait, abandon_on_cancel=True)
            else:
                try:
                    await trio.lowlevel.wait_readable(handle)
                finally:
                    os.close(handle)
        self._reaped = True
        if (status := self._process.wait()) > 0:
            log.error("tracer %d exited with status %d", self.pid, status)
        elif status < 0:
            log.error("tracer %d was ended by a signal: %s", self.pid, signal.strsignal(-status))


class Tracers:
    """Keeps one tracer spare, so that an attach does not wait for Python to start."""

    def __init__(
        self,
        loop: Loop,
        sources: Sources,
        on_message: Callable[[Tracer, Any, memoryview], None],
        on_gone: Callable[[Tracer], None],
    ) -> None:
        self.connected: set[Tracer] = set()
        self.pids: set[int] = set()
        self._loop = loop
        self._sources = sources
        self._on_message = on_message
        self._on_gone = on_gone
        self._counter = session_ids.create()
        self._environment = procfs.original_environment()
        for variable in (TOKEN_VARIABLE, READ_ONLY_VARIABLE):
            self._environment.pop(variable.encode(), None)
        self._spare: Tracer | None = None
        self._stopping = False
        # The imports are done, and the collection after each tracer need not walk them.
        gc.freeze()
        self._one_gone = Bell()

    @property
    def stopping(self) -> bool:
        return self._stopping

    def new_session_id(self) -> int:
        return session_ids.draw(self._counter)

    def take(self) -> Tracer:
        if self._stopping:
            raise RpcError(Code.NOT_AVAILABLE, "the server is shutting down")
        spare, self._spare = self._spare, None
        if spare is not None and spare.alive:
            return spare
        try:
            return self._start()
        except OSError as error:
            raise RpcError(
                Code.LIMIT_EXCEEDED, f"the server cannot start a tracer: {error.strerror}"
            ) from None

    def warm_up(self) -> None:
        if self._stopping or (self._spare is not None and self._spare.alive):
            return
        try:
            self._spare = self._start()
        except OSError as error:
            log.warning("cannot start a spare tracer: %s", error.strerror)

    def warm_up_soon(self, busy: Tracer) -> None:
        """Starting Python takes a core, which the first questions about a process have use for."""

        async def after_a_lull() -> None:
            with trio.move_on_after(_LONGEST_WITHOUT_SPARE):
                await busy.await_lull()
            self.warm_up()

        self._loop.start_soon(after_a_lull)

    async def shut_down(self, seconds: float) -> None:
        self._stopping = True
        if self._spare is not None:
            self._spare.kill()
        for tracer in self.connected:
            tracer.send(messages.Shutdown())
        with trio.move_on_after(seconds):
            await self._one_gone.until(lambda: not self.connected)
        for tracer in self.connected:
            # End-of-file makes it release its targets whenever it comes round.
            log.warning("tracer %d does not answer; leaving it to clean up alone", tracer.pid)
            tracer.hang_up()
        await self._one_gone.until(lambda: not self.connected)

    def _start(self) -> Tracer:
        tracer = Tracer(self._loop, self._counter, self._sources, self._environment)
        self.connected.add(tracer)
        self.pids.add(tracer.pid)
        self._loop.start_soon(self._supervise, tracer)
        return tracer

    async def _supervise(self, tracer: Tracer) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tracer.kill_if_hung, _PATIENCE)
            await tracer.relay(self._on_message)
            nursery.cancel_scope.cancel()
        # Its clients hear that it is gone only once their targets are whole again.
        if tracer.in_use and not self._stopping:
            with trio.move_on_after(_REPAIR_SECONDS):
                await self._clean_up_after(tracer)
        self.connected.remove(tracer)
        with self._loop:
            self._on_gone(tracer)
            tracer.orphan_calls()
        self._one_gone.ring()
        if not self._stopping:
            await self._clean_up_after(tracer)
        os.close(tracer.journal)
        self.pids.discard(tracer.pid)
        # What a session leaves is in cycles, and too old for any but a full collection.
        gc.collect()

    async def _clean_up_after(self, tracer: Tracer) -> None:
        await tracer.reap()
        records = journal.read(tracer.journal)
        os.ftruncate(tracer.journal, 0)
        if records:
            log.warning("repairing what tracer %d has left behind", tracer.pid)
            try:
                await self.take().ask(lambda ticket: messages.Repair(ticket, [*records]))
            except RpcError as error:
                log.error("cannot repair: %s", error.message)
            self.warm_up()
