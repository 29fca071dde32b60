"""Hits that a probe records for a breakpoint that suspends nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ncai_server.arch import ir
from ncai_server.control.probing.actions import Recorder, Run
from ncai_server.control.reports import Report
from ncai_server.values.compiling import Locus

if TYPE_CHECKING:
    from ncai_server.control.breakpoints import Breakpoint
    from ncai_server.control.probing.engine import Probing


def recorder(probing: Probing, breakpoint: Breakpoint, locus: Locus) -> Recorder:
    trigger = breakpoint.request.trigger
    if trigger.collect or trigger.log is not None:
        raise ir.UnfitError("only the hit itself can be")
    return _Hits(probing, breakpoint, locus.address)


class _Hits:
    fields: Sequence[ir.Field] = ()
    mark = None

    def __init__(self, probing: Probing, breakpoint: Breakpoint, address: int) -> None:
        self._probing = probing
        self._breakpoint = breakpoint
        self._address = address
        self.client = breakpoint.request.owner
        self.drops = breakpoint.request.drops

    def deliver(self, run: Run) -> None:
        breakpoint = self._breakpoint
        for pointer in memoryview(run.data).cast("Q")[1 :: run.stride // 8]:
            if (thread := run.thread_of(pointer)) is None:
                self.dropped(1)
            elif breakpoint.request.thread in (None, thread):
                breakpoint.hits += 1
                fields = {"address": self._address, "breakpoints": [breakpoint.id]}
                report = Report("breakpoint", thread, fields=fields, owners={self.client})
                self._probing.observer.report(report)

    def dropped(self, count: int) -> None:
        self._breakpoint.hits += count
        lost = Report("lost", None, fields={"count": count}, owners={self.client})
        self._probing.observer.report(lost)
