"""Keeps a connection from falling silent, and notices a server that has."""

import threading
import weakref
from contextlib import AbstractContextManager

from ncai._core.exchange import Exchange
from ncai._transport import Transport

_BEATS = 4


class Pulse:
    """It has a thread, since a user at a prompt makes no calls and runs no event loop.

    That thread never reads, so a client that takes no events still slows its targets.
    """

    def __init__(
        self,
        seconds: float,
        exchange: Exchange,
        transport: Transport,
        lock: AbstractContextManager[object],
    ) -> None:
        self._seconds = seconds
        self._exchange = exchange
        self._transport = transport
        self._lock = lock
        self._reads = exchange.reads
        self._missed = 0
        self._stopped = threading.Event()
        # The reference is weak so that a client that is forgotten does not hold its targets.
        arguments = (weakref.ref(self), self._stopped, seconds / _BEATS)
        threading.Thread(target=_run, args=arguments, name="ncai heartbeat", daemon=True).start()

    def stop(self) -> None:
        """Called under the lock, it ensures that the transport is not touched again."""
        self._stopped.set()

    def beat(self) -> None:
        exchange, transport = self._exchange, self._transport
        with self._lock:
            if self._stopped.is_set() or exchange.failure is not None:
                self.stop()
                return
            heard = exchange.reads != self._reads or transport.has_input()
            self._reads, self._missed = exchange.reads, 0 if heard else self._missed + 1
            if self._missed >= _BEATS:
                exchange.fail(f"{transport.name} has been silent for {self._seconds:g} seconds")
                transport.hang_up()
                return
            if not exchange.outbox:
                exchange.ping()
            transport.flush(exchange)


def _run(reference: "weakref.ref[Pulse]", stopped: threading.Event, interval: float) -> None:
    while not stopped.wait(interval) and (pulse := reference()) is not None:
        pulse.beat()
        del pulse
