"""Callbacks for events."""

from collections.abc import Callable
from typing import Any, Self

from ncai._record import as_event
from ncai_protocol.series import Series

from .backlog import Backlog, RawEvent

# Events pile up here only while a callback makes calls of its own, which read on.
_DUE_EVENTS = 100_000


class Listener:
    """A registered callback. As a context manager, it is removed when the block ends."""

    def __init__(
        self,
        registry: "Listeners",
        session: int | None,
        kind: str | None,
        callback: Callable[[Any], object],
    ) -> None:
        self._registry = registry
        self._session = session
        self._kind = kind
        self._callback = callback

    def remove(self) -> None:
        """Ends the calls. Removing twice does nothing."""
        self._registry.active.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _wants(self, event: RawEvent) -> bool:
        return self._kind in (None, event["kind"]) and self._session in (None, event["session"])


class Listeners:
    def __init__(self) -> None:
        self.active: dict[Listener, None] = {}
        self.due = Backlog(_DUE_EVENTS)

    def add(
        self, session: int | None, kind: str | None, callback: Callable[[Any], object]
    ) -> Listener:
        listener = Listener(self, session, kind, callback)
        self.active[listener] = None
        return listener

    def offer(self, event: RawEvent) -> None:
        if any(listener._wants(event) for listener in tuple(self.active)):
            self.due.put(event)

    def offer_series(self, series: Series, size: int) -> None:
        if any(listener._wants(series["event"]) for listener in tuple(self.active)):
            self.due.put_series(series, size)

    def run(self, event: RawEvent) -> None:
        for listener in tuple(self.active):
            if listener._wants(event) and listener in self.active:
                listener._callback(as_event(event))
