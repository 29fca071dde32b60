"""Drives an `Exchange` from the tasks that wait on it.

Of the tasks that wait, one leads: it sleeps on the socket, and wakes the others after each read.
While nobody waits and there is no callback, nothing is read, so a slow consumer slows the target
instead of losing its events.
"""

import inspect
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

import trio
from trio.lowlevel import ParkingLot, checkpoint_if_cancelled

from ncai._core.encoding import Params
from ncai._core.exchange import Exchange, Pending, Result, ResultHook
from ncai._core.listeners import Listener
from ncai._failures import ConnectionLost
from ncai._pulse import Pulse
from ncai._transport import Transport

T = TypeVar("T")

_CLEANUP_SECONDS = 10.0


class Connection:
    def __init__(
        self, transport: Transport, redial: Callable[[], Transport], nursery: trio.Nursery
    ) -> None:
        self.exchange = Exchange()
        self._transport = transport
        self._redial = redial
        self._pulse: Pulse | None = None
        self._lock = threading.Lock()
        """Keeps the pulse's thread off the transport. It is never held across a wait."""
        self._nursery = nursery
        self._followers = ParkingLot()
        self._reading = False
        self._writing = False
        self._listening = False

    async def call(self, method: str, params: Params, hook: ResultHook | None = None) -> Result:
        pending = self.exchange.prepare(hook)
        await self.send(pending, method, params)
        try:
            await self.wait(pending.answered)
        except BaseException:
            self.cancel(pending)
            raise
        return pending.result()

    async def send(self, pending: Pending, method: str, params: Params) -> None:
        await checkpoint_if_cancelled()
        self.exchange.request(pending, method, params)
        self._flush()

    async def send_batch(self, calls: Sequence[tuple[str, Params]]) -> list[Pending]:
        await checkpoint_if_cancelled()
        batch = self.exchange.batch(calls)
        self._flush()
        return batch

    def cancel(self, pending: Pending) -> None:
        self.exchange.cancel(pending)
        self._flush()

    async def wait(self, take: Callable[[], T | None], timeout: float | None = None) -> T | None:
        """Reads until `take` gives something; None on timeout."""
        await checkpoint_if_cancelled()
        if (taken := take()) is not None:
            await trio.lowlevel.cancel_shielded_checkpoint()
            return taken
        with trio.move_on_after(math.inf if timeout is None else timeout):
            while taken is None:
                self.exchange.check()
                await (self._followers.park() if self._reading else self._lead())
                taken = take()
            return taken
        if not self._reading:
            self._read()
        return take()

    def wake(self) -> None:
        """Has every task that waits try its `take` again."""
        self.exchange.echo()
        self._flush()

    def listen(
        self, session: int | None, kind: str | None, callback: Callable[[Any], object]
    ) -> Listener:
        if inspect.iscoroutinefunction(callback):
            raise TypeError("a callback cannot be async; use `async for` over events() instead")
        self._read_in_background()
        return self.exchange.listeners.add(session, kind, callback)

    def shielded(self) -> AbstractContextManager[object]:
        """A scope for cleaning up, even when the task is cancelled."""
        return trio.CancelScope(shield=True, deadline=trio.current_time() + _CLEANUP_SECONDS)

    def keep_pulse(self, seconds: float) -> None:
        self._pulse = Pulse(seconds, self.exchange, self._transport, self._lock)

    async def reopen(self) -> None:
        await self.close()
        self._transport = await trio.to_thread.run_sync(self._redial)
        self.exchange.restart()
        self._read_in_background()

    async def close(self) -> None:
        with self._lock:
            if self._pulse is not None:
                self._pulse.stop()
            self.exchange.fail("the client is closed")
        if self._transport.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._transport.socket)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._transport.close)

    async def _lead(self) -> None:
        self._reading = True
        try:
            with suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._transport.socket)
                self._read()
        finally:
            self._reading = False
            self._followers.unpark_all()

    @trio.lowlevel.enable_ki_protection
    def _read(self) -> None:
        with self._lock:
            if self.exchange.failure is None:
                self._transport.fill(self.exchange)
        while (event := self.exchange.listeners.due.take()) is not None:
            try:
                self.exchange.listeners.run(event)
            except Exception as error:
                # It ends the client's block, not whichever task happened to be reading.
                self._nursery.start_soon(_raise, error)

    def _read_in_background(self) -> None:
        if not self._listening:
            self._listening = True
            self._nursery.start_soon(self._read_for_listeners)

    async def _read_for_listeners(self) -> None:
        with suppress(ConnectionLost):
            while self.exchange.listeners.active:
                await self.wait(lambda: not self.exchange.listeners.active or None)
        self._listening = False

    @trio.lowlevel.enable_ki_protection
    def _flush(self) -> None:
        with self._lock:
            self._transport.flush(self.exchange)
        if self.exchange.outbox and not self._writing:
            self._writing = True
            self._nursery.start_soon(self._write_the_rest)

    async def _write_the_rest(self) -> None:
        """Not the caller's job: cancelled halfway through a frame, it would ruin the stream."""
        with trio.CancelScope(shield=True), suppress(trio.ClosedResourceError):
            while self.exchange.outbox:
                await trio.lowlevel.wait_writable(self._transport.socket)
                self._flush()
        self._writing = False


async def _raise(error: Exception) -> None:
    raise error
