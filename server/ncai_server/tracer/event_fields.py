"""Turns what run control reports into the fields of an event."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ncai_server.control.reports import Policy, Report
from ncai_server.tracer import references
from ncai_server.tracer.frames import top_frame
from ncai_server.values import description
from ncai_server.values.value import Value

if TYPE_CHECKING:
    from ncai_server.tracer.session import Session

_VALUES = frozenset({"returnValue", "oldValue", "newValue"})
_LISTS = frozenset({"collected", "variables"})


def fields_of(session: "Session", report: Report) -> dict[str, Any]:
    thread, fields = report.thread, report.fields
    if thread is None:
        return fields
    fields["thread"] = thread.id
    if thread.stopped and report.policy is not Policy.NONE:
        with suppress(ProcessLookupError):
            fields["frame"] = top_frame(session.control.program, thread)
    for name in _VALUES.intersection(fields):
        fields[name] = _variable(session, report, name, fields[name])
    for name in _LISTS.intersection(fields):
        fields[name] = [_variable(session, report, *each) for each in fields[name]]
    return fields


def _variable(session: "Session", report: Report, name: str, value: Value | str) -> dict[str, Any]:
    if isinstance(value, str):
        return {"name": name, "type": "", "text": f"<{value}>", "unavailable": value}
    # Only a thread that stays suspended can be asked for a value's children.
    if report.policy is Policy.NONE:
        return description.describe(value, name)
    return references.describe(session, report.thread, value, name)
