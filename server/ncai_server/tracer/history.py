"""A session's recent events."""

import heapq
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

_KEPT_BYTES = 2 << 20
_OVERHEAD = 512


class Record(NamedTuple):
    seq: int
    event: dict[str, Any]
    audience: set[int] | None
    """The only clients that may see it."""
    size: int

    def visible_to(self, client: int) -> bool:
        return self.audience is None or client in self.audience


class _Ring:
    def __init__(self) -> None:
        self.records: deque[Record] = deque()
        self.dropped_until = 0
        self._size = 0

    def add(self, record: Record) -> None:
        self.records.append(record)
        self._size += record.size + _OVERHEAD
        while self._size > _KEPT_BYTES and len(self.records) > 1:
            oldest = self.records.popleft()
            self._size -= oldest.size + _OVERHEAD
            self.dropped_until = oldest.seq


class History:
    """Stops are kept apart from the rest, so that a flood of output does not push them out."""

    def __init__(self) -> None:
        self._stops, self._others = _Ring(), _Ring()

    def add(self, record: Record) -> None:
        (self._others if record.event["suspended"] == "none" else self._stops).add(record)

    def after(self, seq: int) -> Iterator[Record]:
        merged = heapq.merge(self._stops.records, self._others.records, key=lambda r: r.seq)
        return (record for record in merged if record.seq > seq)

    def complete_after(self, seq: int, stops_only: bool) -> bool:
        rings = [self._stops] if stops_only else [self._stops, self._others]
        return all(ring.dropped_until <= seq for ring in rings)
