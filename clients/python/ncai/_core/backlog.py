"""Events that wait for a consumer, in bounded memory."""

from collections import deque
from typing import Any

from ncai_protocol.series import Series, event_at, last_seq

RawEvent = dict[str, Any]

EVENTS = 10_000
DATA_BYTES = 16 << 20

_EVENT_BYTES = 128
"""A series counts as one event for so many of its bytes on the wire."""


class Rest:
    """What is left of a series. Its events are made only as they are taken."""

    __slots__ = ("series", "start", "weight")

    def __init__(self, series: Series, weight: int) -> None:
        self.series = series
        self.start = 0
        self.weight = weight


class Backlog:
    """When it is full its oldest events give way, and a `lost` event stands in for them."""

    def __init__(self, capacity: int = EVENTS) -> None:
        self._room = capacity
        self._events: deque[RawEvent | Rest] = deque()
        self._data_bytes = 0
        self._lost: dict[int, RawEvent] = {}

    def __bool__(self) -> bool:
        return bool(self._events or self._lost)

    def __len__(self) -> int:
        return len(self._events) + len(self._lost)

    def put(self, event: RawEvent) -> None:
        self._events.append(event)
        self._room -= 1
        if "data" in event:
            self._data_bytes += len(event["data"])
        while self._room < 0 or self._data_bytes > DATA_BYTES:
            self._lose(self._oldest())

    def put_series(self, series: Series, size: int) -> None:
        """`size` is in bytes on the wire."""
        rest = Rest(series, min(1 + size // _EVENT_BYTES, EVENTS // 4))
        self._events.append(rest)
        self._room -= rest.weight
        while self._room < 0:
            self._lose(self._oldest())

    def take(self) -> RawEvent | None:
        if self._lost:
            return self._lost.popitem()[1]
        if not self._events:
            return None
        first = self._events[0]
        if not isinstance(first, Rest):
            self._oldest()
            return first
        first.start += 1
        if first.start == first.series["count"]:
            self._oldest()
        return event_at(first.series, first.start - 1)

    def take_whole(self) -> RawEvent | Rest | None:
        """The same, but a series is taken at once."""
        return self._oldest() if self._events and not self._lost else self.take()

    def _oldest(self) -> RawEvent | Rest:
        oldest = self._events.popleft()
        if isinstance(oldest, Rest):
            self._room += oldest.weight
            return oldest
        self._room += 1
        if "data" in oldest:
            self._data_bytes -= len(oldest["data"])
        return oldest

    def _lose(self, oldest: RawEvent | Rest) -> None:
        if isinstance(oldest, Rest):
            series = oldest.series
            session, seq = series["event"]["session"], last_seq(series)
            count = series["count"] - oldest.start
        else:
            session, seq = oldest["session"], oldest["seq"]
            count = oldest["count"] if oldest["kind"] == "lost" else 1
        if (lost := self._lost.get(session)) is None:
            lost = {"session": session, "kind": "lost", "suspended": "none", "count": 0}
            self._lost[session] = lost
        lost["seq"] = seq
        lost["count"] += count
