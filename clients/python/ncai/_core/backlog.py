"""Events that wait for a consumer, in bounded memory."""

from collections import deque
from typing import Any

RawEvent = dict[str, Any]

EVENTS = 10_000
DATA_BYTES = 16 << 20


class Backlog:
    """When it is full its oldest events give way, and a `lost` event stands in for them."""

    def __init__(self, capacity: int = EVENTS) -> None:
        self._capacity = capacity
        self._events: deque[RawEvent] = deque()
        self._data_bytes = 0
        self._lost: dict[int, RawEvent] = {}

    def __bool__(self) -> bool:
        return bool(self._events or self._lost)

    def __len__(self) -> int:
        return len(self._events) + len(self._lost)

    def put(self, event: RawEvent) -> None:
        self._events.append(event)
        if "data" in event:
            self._data_bytes += len(event["data"])
        while len(self._events) > self._capacity or self._data_bytes > DATA_BYTES:
            self._lose(self._oldest())

    def take(self) -> RawEvent | None:
        if self._lost:
            return self._lost.popitem()[1]
        return self._oldest() if self._events else None

    def _oldest(self) -> RawEvent:
        event = self._events.popleft()
        if "data" in event:
            self._data_bytes -= len(event["data"])
        return event

    def _lose(self, event: RawEvent) -> None:
        session = event["session"]
        if (lost := self._lost.get(session)) is None:
            lost = {"session": session, "kind": "lost", "suspended": "none", "count": 0}
            self._lost[session] = lost
        lost["seq"] = event["seq"]
        lost["count"] += event["count"] if event["kind"] == "lost" else 1
