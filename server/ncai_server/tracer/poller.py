"""The descriptors that the tracer waits on."""

import select
from collections.abc import Callable

READABLE, WRITABLE = select.POLLIN, select.POLLOUT


class Poller:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._actions: dict[int, Callable[[], None]] = {}

    def watch(self, descriptor: int, condition: int, action: Callable[[], None]) -> None:
        self._poll.register(descriptor, condition)
        self._actions[descriptor] = action

    def unwatch(self, descriptor: int) -> None:
        if self._actions.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run_once(self, timeout: float | None) -> None:
        # poll takes an int of milliseconds.
        for descriptor, _ in self._poll.poll(
            None if timeout is None else min(timeout, 3600) * 1000
        ):
            if action := self._actions.get(descriptor):
                action()
