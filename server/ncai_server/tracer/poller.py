"""The descriptors that the tracer waits on."""

import os
import select
from collections.abc import Callable
from time import monotonic

READABLE, WRITABLE = select.POLLIN, select.POLLOUT

# A core that goes idle comes back with cold caches, which doubles the cost of the next stop. So
# while the work keeps coming this quickly, the tracer yields its core instead of sleeping.
_LINGER = 0.001
_LONGEST_SLEEP = 3600.0


class Poller:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._actions: dict[int, Callable[[], None]] = {}
        self._brisk = False

    def watch(self, descriptor: int, condition: int, action: Callable[[], None]) -> None:
        self._poll.register(descriptor, condition)
        self._actions[descriptor] = action

    def unwatch(self, descriptor: int) -> None:
        if self._actions.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run_once(self, timeout: float | None) -> None:
        poll = self._poll.poll
        ready = poll(0)
        if not ready and timeout != 0:
            soon = monotonic() + _LINGER
            while self._brisk and not ready and monotonic() < soon:
                os.sched_yield()
                ready = poll(0)
            ready = ready or poll(min(timeout or _LONGEST_SLEEP, _LONGEST_SLEEP) * 1000)
            self._brisk = monotonic() < soon
        for descriptor, _ in ready:
            if action := self._actions.get(descriptor):
                action()
