"""Drives an `Exchange` from the threads that wait on it.

No background thread reads, so a call costs no hand-over. Of the threads that wait, one leads:
it sleeps on the socket, and wakes the others after each read. Callbacks run between reads, with
no lock held, so they may make calls.
"""

import select
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import Any, TypeVar

from ncai._core.encoding import Params
from ncai._core.exchange import Exchange, Pending, Result, ResultHook
from ncai._core.listeners import Listener
from ncai._interrupts import HeldInterrupt
from ncai._pulse import Pulse
from ncai._transport import Transport

T = TypeVar("T")

# Windows delivers Ctrl-C only between calls to select.
_LONGEST_SLEEP = 0.2 if sys.platform == "win32" else 3600.0


class Connection:
    def __init__(self, transport: Transport, redial: Callable[[], Transport]) -> None:
        self.exchange = Exchange()
        self._transport = transport
        self._redial = redial
        self._pulse: Pulse | None = None
        self._descriptor = transport.socket.fileno()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._leader: int | None = None
        self._followers = 0
        self._dispatcher: int | None = None
        self._writers: set[int] = set()
        self._muted: set[int] = set()

    def call(self, method: str, params: Params, hook: ResultHook | None = None) -> Result:
        pending = self.exchange.prepare(hook)
        try:
            self.send(pending, method, params)
            self.wait(pending.answered)
        except BaseException:
            self.cancel(pending)
            raise
        return pending.result()

    def send(self, pending: Pending, method: str, params: Params) -> None:
        with HeldInterrupt(), self._lock:
            self.exchange.request(pending, method, params)
            self._transport.flush(self.exchange)
        self._drain()

    def send_batch(self, calls: Sequence[tuple[str, Params]]) -> list[Pending]:
        with HeldInterrupt(), self._lock:
            batch = self.exchange.batch(calls)
        self._drain()
        return batch

    def cancel(self, pending: Pending) -> None:
        with HeldInterrupt(), self._lock:
            self.exchange.cancel(pending)
            self._transport.flush(self.exchange)

    def wait(self, take: Callable[[], T | None], timeout: float | None = None) -> T | None:
        """Reads until `take`, which runs under the lock, gives something; None on timeout."""
        deadline = None if timeout is None else monotonic() + timeout
        expired = False
        due = self.exchange.listeners.due
        while True:
            if due:
                self._run_callbacks()
            with self._lock:
                if (taken := take()) is not None or expired:
                    break
                self.exchange.check()
                left = _LONGEST_SLEEP if deadline is None else max(0, deadline - monotonic())
                expired = not left
                if due and self._may_dispatch():
                    continue
                if self._leader is not None:
                    self._follow(min(left, _LONGEST_SLEEP))
                    continue
                reads = self.exchange.reads
            self._lead(reads, min(left, _LONGEST_SLEEP))
        if due:
            # Another thread has read these since, and they may precede what was taken.
            self._run_callbacks()
        return taken

    def wake(self) -> None:
        """Has every thread that waits try its `take` again."""
        with HeldInterrupt(), self._lock:
            self.exchange.echo()
            self._transport.flush(self.exchange)

    @contextmanager
    def without_callbacks(self) -> Iterator[None]:
        """This thread's waits leave the callbacks to other threads, or for later."""
        me = threading.get_ident()
        if me in self._muted:
            yield
            return
        try:
            self._muted.add(me)
            yield
        finally:
            self._muted.discard(me)

    def listen(
        self, session: int | None, kind: str | None, callback: Callable[[Any], object]
    ) -> Listener:
        with self._lock:
            return self.exchange.listeners.add(session, kind, callback)

    def shielded(self) -> AbstractContextManager[object]:
        """A scope for cleaning up. Only trio has a cancellation that would last into it."""
        return nullcontext()

    def keep_pulse(self, seconds: float) -> None:
        self._pulse = Pulse(seconds, self.exchange, self._transport, self._lock)

    def reopen(self) -> None:
        self.close()
        transport = self._redial()
        with self._lock:
            self._transport, self._descriptor = transport, transport.socket.fileno()
            self.exchange.restart()

    def close(self) -> None:
        with self._lock:
            if self._pulse is not None:
                self._pulse.stop()
            self.exchange.fail("the client is closed")
            self._transport.hang_up()
            # The descriptor's number must not be reused while a thread still sleeps on it.
            while self._leader not in (None, threading.get_ident()) or self._others_write():
                self._follow(_LONGEST_SLEEP)
        self._transport.close()

    def _follow(self, timeout: float) -> None:
        self._followers += 1
        try:
            self._changed.wait(timeout)
        finally:
            self._followers -= 1

    def _lead(self, reads: int, timeout: float) -> None:
        """Reads once, unless another thread has since the exchange counted `reads`."""
        me = threading.get_ident()
        try:
            with self._lock:
                if self._leader is not None or self.exchange.reads != reads:
                    return
                self.exchange.check()
                self._leader = me
            _sleep(self._descriptor, bool(self.exchange.outbox), timeout)
            with HeldInterrupt(), self._lock:
                self._transport.fill(self.exchange)
                if self.exchange.outbox:
                    self._transport.flush(self.exchange)
        finally:
            if self._leader == me:
                with self._lock:
                    self._leader = None
                    if self._followers:
                        self._changed.notify_all()

    def _drain(self) -> None:
        """Sends all of the outbox. It reads meanwhile, since the server may wait for that."""
        me = threading.get_ident()
        while self.exchange.outbox:
            try:
                with self._lock:
                    if not self.exchange.outbox:
                        return
                    self._writers.add(me)
                _sleep(self._descriptor, True, _LONGEST_SLEEP)
            finally:
                with HeldInterrupt(), self._lock:
                    self._writers.discard(me)
                    self._transport.flush(self.exchange)
                    if self.exchange.failure is not None:
                        self._changed.notify_all()
            if self.exchange.outbox:
                self._lead(self.exchange.reads, 0)

    def _others_write(self) -> bool:
        return bool(self._writers - {threading.get_ident()})

    def _may_dispatch(self) -> bool:
        return self._dispatcher is None and threading.get_ident() not in self._muted

    def _run_callbacks(self) -> None:
        """One thread at a time, and never inside a callback, so that events keep their order.

        It runs only those that are due now: other threads may read on for ever, and the caller
        has a wait of its own to finish.
        """
        me = threading.get_ident()
        listeners = self.exchange.listeners
        if not self._may_dispatch():
            return
        try:
            with self._lock:
                if self._dispatcher is not None:
                    return
                self._dispatcher = me
            for _ in range(len(listeners.due)):
                with self._lock:
                    event = listeners.due.take()
                if event is not None:
                    listeners.run(event)
        finally:
            if self._dispatcher == me:
                with HeldInterrupt(), self._lock:
                    self._dispatcher = None
                    # Whoever read the rest left them to us, and has gone back to sleep.
                    stranded = listeners.due and (self._leader is not None or self._followers)
                if stranded:
                    self.wake()


def _sleep(descriptor: int, for_room: bool, timeout: float) -> None:
    """Until the socket is readable or, if asked, writable."""
    if sys.platform == "win32":
        select.select([descriptor], [descriptor] if for_room else [], [], timeout)
    else:
        # Unlike select, poll takes descriptors beyond 1023.
        poll = select.poll()
        poll.register(descriptor, select.POLLIN | (select.POLLOUT if for_room else 0))
        poll.poll(timeout * 1000)
