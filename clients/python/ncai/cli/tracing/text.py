"""Calls as lines of text or of JSON, and the table that sums them up."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from ncai.cli.colour import Paint, Style, joined, painter
from ncai.cli.tracing.calls import Call, Event, Sink, name_of
from ncai_protocol.schema import contract
from ncai_protocol.spelling import outgoing_json

_DEEPEST_INDENT = 32


def span(seconds: float) -> str:
    if seconds < 0.0000009995:
        return f"{seconds * 1e9:.0f} ns"
    if seconds < 0.00099995:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 0.99995 else f"{seconds:.2f} s"


def result_of(exit: Event) -> str | None:
    if "returnValue" in exit:
        return str(exit["returnValue"]["text"])
    return f"{exit['result']:#x}?" if "result" in exit else None


def note_of(event: Event) -> str | None:
    match event["kind"]:
        case "lost":
            return f"{event['count']:,} events were lost; --lossless slows the process instead"
        case "exec":
            return f"the process now runs {event['path']}"
        case "signal":
            return f"thread {event['thread']} got {event['name']}"
        case "exit" if "exitCode" in event:
            return f"the process exited with status {event['exitCode']}"
        case "exit":
            return f"the process was killed by {event.get('name', 'a signal')}"
    return None


class Text(Sink):
    """A call's line is held back for a moment, so that a quick return can share it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._paint = painter(stream)
        self._origin: float | None = None
        self._held: Call | None = None

    def entered(self, call: Call) -> None:
        self._release()
        self._held = call

    def returned(self, call: Call | None, exit: Event) -> None:
        result = result_of(exit)
        outcome = () if result is None else (" = ", result)
        took = span(exit["duration"])
        if call and call is self._held:
            self._held = None
            self._line(call.entry, took, call.depth, self._head(call), *outcome, self._extras(call))
            return
        self._release()
        name = self._paint(name_of(exit), Style.FUNCTION)
        self._line(exit, took, call.depth if call else 0, "} " if call else "... ", name, *outcome)

    def abandoned(self, call: Call) -> None:
        self._release()
        name, why = self._paint(call.function, Style.FUNCTION), "(no return seen)"
        ending = "} ", name, " ", self._paint(why, Style.WARNING)
        self._line({"thread": call.thread}, "", call.depth, *ending)

    def noted(self, event: Event) -> None:
        if note := note_of(event):
            self._release()
            print(self._paint(f"-- {note}", Style.WARNING), file=self._stream)

    def flush(self, quiet: bool) -> None:
        if quiet:
            self._release()
        self._stream.flush()

    def close(self) -> None:
        self.flush(quiet=True)

    def _release(self) -> None:
        call, self._held = self._held, None
        if call:
            self._line(call.entry, "", call.depth, self._head(call), self._extras(call), " {")

    def _head(self, call: Call) -> str:
        arguments = call.entry.get("variables")
        listed = "?" if arguments is None else self._values(arguments)
        return joined(self._paint(call.function, Style.FUNCTION), "(", listed, ")")

    def _extras(self, call: Call) -> str:
        collected = call.entry.get("collected")
        return joined("  [", self._values(collected), "]") if collected else ""

    def _values(self, variables: list[Event]) -> str:
        parts: list[str] = []
        for each in variables:
            parts += ", ", self._paint(each["name"], Style.VARIABLE), "=", each["text"]
        return joined(*parts[1:])

    def _line(self, event: Event, took: str, depth: int, *parts: str) -> None:
        paint, when = self._paint, ""
        if "time" in event:
            if self._origin is None:
                self._origin = event["time"]
                titles = f"{'TIME':>10} {'THREAD':>7} {'DURATION':>9}  CALL"
                print(paint(titles, Style.HEADING), file=self._stream)
            when = f"{event['time'] - self._origin:.6f}"
        indent = "  " * min(depth, _DEEPEST_INDENT)
        if depth > _DEEPEST_INDENT:
            indent += f"[{depth}] "
        margin = paint(f"{when:>10}", Style.FAINT), paint(f" {event['thread']:>7}", Style.THREAD)
        print(joined(*margin, f" {took:>9}  ", indent, *parts), file=self._stream)


class JsonLines(Sink):
    """The events as a JSON connection spells them, with each call's `depth`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._respell = outgoing_json(contract().types["Event"]) or dict

    def entered(self, call: Call) -> None:
        self._write(call.entry | {"depth": call.depth})

    def returned(self, call: Call | None, exit: Event) -> None:
        self._write(exit | {"depth": call.depth} if call else exit)

    def noted(self, event: Event) -> None:
        if note_of(event):
            self._write(event)

    def flush(self, quiet: bool) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.flush()

    def _write(self, event: Event) -> None:
        print(json.dumps(self._respell(_copy(event))), file=self._stream)


def _copy(value: Any) -> Any:
    """Respelling works in place, and `copy.deepcopy` is several times slower."""
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


@dataclass(slots=True)
class _Tally:
    calls: int = 0
    returns: int = 0
    total: float = 0.0
    longest: float = 0.0


class Summary(Sink):
    def __init__(self) -> None:
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._lost = 0

    def entered(self, call: Call) -> None:
        self._tallies[call.function].calls += 1

    def returned(self, call: Call | None, exit: Event) -> None:
        if call:
            tally = self._tallies[call.function]
            tally.returns += 1
            tally.total += exit["duration"]
            tally.longest = max(tally.longest, exit["duration"])

    def noted(self, event: Event) -> None:
        if event["kind"] == "lost":
            self._lost += event["count"]

    def lines(self, paint: Paint) -> Iterator[str]:
        if not self._tallies:
            yield "No calls were seen."
            return
        yield ""
        yield paint(f"{'CALLS':>10} {'MEAN':>9} {'LONGEST':>9}  FUNCTION", Style.HEADING)
        for name, tally in sorted(self._tallies.items(), key=lambda item: -item[1].total):
            mean = span(tally.total / tally.returns) if tally.returns else ""
            longest = span(tally.longest) if tally.returns else ""
            yield joined(
                f"{tally.calls:>10,} {mean:>9} {longest:>9}  ", paint(name, Style.FUNCTION)
            )
        if self._lost:
            yield paint(f"This leaves out {self._lost:,} events that were lost.", Style.WARNING)
