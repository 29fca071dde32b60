"""Hits that a probe records for a breakpoint that suspends nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from ncai_protocol.series import events_of
from ncai_server.arch import ir
from ncai_server.control.probing.actions import Recorder, Run
from ncai_server.control.reports import LONGEST_SERIES, Report, Series
from ncai_server.values import compiling
from ncai_server.values.compiling.captures import Capture, Captured
from ncai_server.values.description import describe
from ncai_server.values.expressions import Expression
from ncai_server.values.text import LONGEST_TEXT
from ncai_server.values.types import SCALAR

if TYPE_CHECKING:
    from ncai_server.control.breakpoints import Breakpoint
    from ncai_server.control.probing.engine import Probing

_POINTER, _FIELDS = 8, 16
_SERIES_BYTES = 128 << 10
_GROWTH = 16
"""About how much longer an event may be than its record. This bounds what a full ring becomes."""
_EVENT_BYTES = _VARIABLE_BYTES = 100


class _Wanted(NamedTuple):
    capture: Capture
    offset: int


def recorder(probing: Probing, breakpoint: Breakpoint, locus: compiling.Locus) -> Recorder:
    if breakpoint.request.drops and breakpoint.request.thread:
        raise ir.UnfitError("a dropped record does not say which thread's it was")
    return _Hits(probing, breakpoint, locus)


class _Hits:
    mark = None

    def __init__(self, probing: Probing, breakpoint: Breakpoint, locus: compiling.Locus) -> None:
        request = breakpoint.request
        self.client, self.drops = request.owner, request.drops
        self.fields: list[ir.Field] = []
        self._probing = probing
        self._breakpoint = breakpoint
        self._address = locus.address
        self._thread = request.thread
        self._collect = request.trigger.collect
        self._log = log = request.trigger.parsed_log
        self._wanted: dict[str, _Wanted] = {}
        for part in (*request.trigger.parsed_collect, *(log.parts if log else ())):
            if not isinstance(part, str) and part.text not in self._wanted:
                self._want(part, locus)
        if (padding := (self._event_bytes() // _GROWTH - self._stride) & ~7) > 0:
            self.fields.append(ir.Text(ir.FALSE, padding))

    def deliver(self, run: Run) -> None:
        stride = run.stride
        step = stride * min(_SERIES_BYTES // stride, LONGEST_SERIES)
        for start in range(0, len(run.data), step):
            data, threads = self._own(run, run.data[start : start + step])
            if threads:
                self._breakpoint.hits += len(threads)
                self._report(data, stride, threads)

    def dropped(self, count: int) -> None:
        self._breakpoint.hits += count
        events = 2 * count if self._log and self._collect else count
        lost = Report("lost", None, fields={"count": events}, owners={self.client})
        self._probing.observer.report(lost)

    def _want(self, expression: Expression, locus: compiling.Locus) -> None:
        try:
            capture = Capture(locus.target, compiling.operand(expression, locus))
        except ir.UnfitError as error:
            raise ir.UnfitError(f"in `{expression.text}`, {error}") from None
        self._wanted[expression.text] = _Wanted(capture, self._stride)
        self.fields += capture.fields

    @property
    def _stride(self) -> int:
        return _FIELDS + sum(field.size for field in self.fields)

    def _event_bytes(self) -> int:
        size = _EVENT_BYTES
        for part in (*self._collect, *(self._log.parts if self._log else ())):
            name = part if isinstance(part, str) else part.text
            size += len(name)
            if wanted := self._wanted.get(name):
                type = wanted.capture.type
                size += len(type.name) + (_VARIABLE_BYTES if type.kind in SCALAR else LONGEST_TEXT)
        return size

    def _own(self, run: Run, data: bytes) -> tuple[bytes, list[int]]:
        """The records that are hits, and the thread of each."""
        pointers = Captured(data, run.stride, _POINTER).numbers("Q")
        owners = {pointer: run.thread_of(pointer) for pointer in set(pointers)}
        ids = {
            pointer: thread.id if thread and self._thread in (None, thread) else 0
            for pointer, thread in owners.items()
        }
        threads = list(map(ids.__getitem__, pointers))
        if all(ids.values()):
            return data, threads
        if self._thread is None:
            self.dropped(threads.count(0))
        starts = compress(range(0, len(data), run.stride), threads)
        return b"".join(data[at : at + run.stride] for at in starts), list(filter(None, threads))

    def _report(self, data: bytes, stride: int, threads: list[int]) -> None:
        report = self._probing.observer.report_series
        if self._log is None:
            report(self._hits(data, stride, threads))
        elif not self._collect:
            report(self._messages(data, stride, threads))
        else:
            # Each hit's message comes just before its event.
            both = self._messages(data, stride, threads), self._hits(data, stride, threads)
            for pair in zip(*map(_singly, both), strict=True):
                for single in pair:
                    report(single)

    def _hits(self, data: bytes, stride: int, threads: list[int]) -> Series:
        fields: dict[str, Any] = {"address": self._address, "breakpoints": [self._breakpoint.id]}
        columns: dict[tuple[str | int, ...], Sequence[Any]] = {("thread",): threads}
        for index, name in enumerate(self._collect):
            capture, offset = self._wanted[name]
            fields.setdefault("collected", []).append(describe(capture.value(data, offset), name))
            for path, values in capture.variables(name, Captured(data, stride, offset)).items():
                columns["collected", index, *path] = values
        return Series("breakpoint", len(threads), fields, columns, {self.client})

    def _messages(self, data: bytes, stride: int, threads: list[int]) -> Series:
        assert self._log
        parts = [
            repeat(part) if isinstance(part, str) else self._texts(part.text, data, stride)
            for part in self._log.parts
        ]
        texts = list(map("".join, zip(repeat("", len(threads)), *parts, strict=False)))
        columns: dict[tuple[str | int, ...], Sequence[Any]] = {
            ("thread",): threads,
            ("message",): texts,
        }
        fields = {"address": self._address, "breakpoint": self._breakpoint.id}
        return Series("debugOutput", len(threads), fields, columns, {self.client})

    def _texts(self, name: str, data: bytes, stride: int) -> list[str]:
        capture, offset = self._wanted[name]
        return capture.texts(Captured(data, stride, offset))


def _singly(series: Series) -> list[Series]:
    columns = [{"path": path, "values": values} for path, values in series.columns.items()]
    whole = {"event": series.fields | {"seq": 0}, "count": series.length, "columns": columns}
    events = list(events_of(whole))
    for event in events:
        del event["seq"]
    return [series._replace(length=1, fields=event, columns={}) for event in events]
