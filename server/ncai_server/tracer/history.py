"""A session's recent events."""

import heapq
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack

from ncai_protocol.series import events_of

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


class PackedSeries(NamedTuple):
    """Few are ever looked at again, so their events are made only then."""

    seq: int
    """Of its last."""
    payload: bytes
    audience: set[int] | None
    size: int


class _Ring:
    def __init__(self) -> None:
        self.records: deque[Record | PackedSeries] = deque()
        self.dropped_until = 0
        self._size = 0

    def after(self, seq: int) -> Iterator[Record]:
        for record in self.records:
            if record.seq <= seq:
                continue
            if isinstance(record, Record):
                yield record
                continue
            series = msgpack.unpackb(record.payload)
            for event in events_of(series, max(0, seq + 1 - series["event"]["seq"])):
                yield Record(event["seq"], event, record.audience, 0)

    def add(self, record: Record | PackedSeries) -> None:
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

    def add_series(self, seq: int, count: int, payload: bytes, audience: set[int] | None) -> None:
        size = len(payload) + count * _OVERHEAD // 2
        self._others.add(PackedSeries(seq, payload, audience, size))

    def after(self, seq: int) -> Iterator[Record]:
        return heapq.merge(self._stops.after(seq), self._others.after(seq), key=lambda r: r.seq)

    def complete_after(self, seq: int, stops_only: bool) -> bool:
        rings = [self._stops] if stops_only else [self._stops, self._others]
        return all(ring.dropped_until <= seq for ring in rings)
