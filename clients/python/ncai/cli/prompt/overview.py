"""What is shown at each stop: the source or the code, the variables and the stack."""

from collections.abc import Iterable
from contextlib import suppress

from ncai._blocking.calls import Reply
from ncai._core.frames import is_pythons_own, machinery
from ncai.cli.prompt import formats, views
from ncai.cli.prompt.points import Points
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import FAINT, Screen
from ncai.cli.prompt.sources import Source, Sources
from ncai.errors import ServerError, Stale, TargetExited, ThreadNotAlive, ThreadNotSuspended

_AROUND = 4
_INSTRUCTIONS = 6
_FRAMES = 6
_AMONG_PYTHONS = 64
_VARIABLES = 12


class Overview:
    def __init__(self, process: Process, screen: Screen, sources: Sources, points: Points) -> None:
        self._process, self._screen, self._sources, self._points = process, screen, sources, points
        self.displays: dict[int, tuple[str, str]] = {}
        """By number, a format letter and an expression to show each time."""
        self.by_instruction = False
        """Whether the code is wanted even where there is source."""
        self.listed: tuple[str, range] | None = None
        """The file and lines that `list` last showed."""
        self._last_frame: object = None
        self._last_values: dict[str, str] = {}

    def show(self, stop: int | None = None) -> None:
        """Everything is asked for before anything is awaited, so it takes one round trip."""
        process, frame = self._process, self._process.frame
        self.listed = None
        here = process.scope() | {"stop": stop}
        start = max(0, process.level - _FRAMES + 2)
        variables = process.send("stack.variables", **here)
        trace = process.send("stack.trace", thread=process.thread, start=start, depth=_FRAMES)
        displays = {
            number: process.send("expression.evaluate", expression=expression, **here)
            for number, (_, expression) in self.displays.items()
        }
        has_line = "line" in frame and "file" in frame
        code = None
        if not (has_line and self._sources.prepare(frame["file"])) or self.by_instruction:
            code = process.send("code.disassemble", address=frame["pc"], count=_INSTRUCTIONS)
        try:
            found, frames = variables.result(), trace.result()
        except (Stale, TargetExited, ThreadNotAlive, ThreadNotSuspended):
            return  # It has gone on already, and the next event says how.
        except ServerError as error:
            found, frames = {"variables": [], "message": error.message}, trace.result()
        shown = has_line and self._source(self._sources.get(frame["file"]), frame["line"])
        # Machine code says little about a managed frame, and may be the interpreter's.
        if code and (self.by_instruction or not (shown or frame.get("managedDepth", -1) >= 0)):
            self._code(code)
        self._variables(found)
        self._displays(displays)
        self._stack(frames, start)

    def list_source(self, source: Source, lines: range) -> None:
        frame = self._process.frame
        is_here = frame.get("file") == source.path and not self._process.running
        places = self._points.locations()
        marked = {each.get("line", 0) for each in places if each.get("file") == source.path}
        current = frame.get("line") if is_here else None
        for line in views.listing(source, lines, current, marked, self._screen.coloured):
            self._screen.say(line)

    def list_code(self, instructions: list[Record]) -> None:
        marked = {each["address"] for each in self._points.locations()}
        pc = None if self._process.running else self._process.frame.get("pc")
        for line in views.code(instructions, pc, marked):
            self._screen.say(line)

    def _source(self, source: Source, line: int) -> bool:
        if not 0 < line <= len(source.lines):
            self._screen.note(source.problem or f"{source.path} has no line {line}")
            return False
        title = source.found_at or source.path
        self._screen.heading(title + (f" ({source.problem})" if source.problem else ""))
        self.list_source(source, range(max(1, line - _AROUND), line + _AROUND + 1))
        return True

    def _code(self, reply: Reply) -> None:
        self._screen.heading("code")
        try:
            self.list_code(reply.result()["instructions"])
        except ServerError as error:
            self._remark(error.message)

    def _variables(self, found: Record) -> None:
        frame, variables = self._process.frame, found["variables"]
        identity = self._process.thread, frame.get("frameAddress"), frame.get("function")
        before = self._last_values if identity == self._last_frame else {}
        values = {each["name"]: each["text"] for each in variables}
        self._last_frame, self._last_values = identity, values
        if not variables and "message" not in found:
            return
        self._screen.heading("locals")
        changed = {name for name, value in values.items() if before.get(name, value) != value}
        # What has just changed is never among those left out.
        kept = sorted(variables, key=lambda each: each["name"] not in changed)[:_VARIABLES]
        for each in variables:
            if each in kept:
                self._screen.glance("   ", views.variable(each, each["name"] in changed))
        if len(variables) > _VARIABLES:
            self._remark(f"... {len(variables) - _VARIABLES} more: `info locals`")
        if "message" in found:
            self._remark(found["message"])

    def _displays(self, replies: dict[int, Reply]) -> None:
        lines = list(self._displayed(replies))
        if lines:
            self._screen.heading("display")
        for number, variable in lines:
            self._screen.glance(f"   {number}: ", views.variable(variable))

    def _displayed(self, replies: dict[int, Reply]) -> Iterable[tuple[int, Record]]:
        for number, reply in replies.items():
            letter, expression = self.displays[number]
            try:
                variable = reply.result()
                value = formats.of_scalar(variable, letter) or variable["text"]
            except ServerError as error:
                value = f"<{error.message}>"
            yield number, {"name": expression, "text": value}

    def _stack(self, trace: Record, start: int) -> None:
        self._screen.heading(f"stack of thread {self._process.thread}")
        hidden: set[int] = set()
        if any(is_pythons_own(f) or f.get("language") == "python" for f in trace["frames"]):
            trace, hidden = self._past_machinery(trace, start)
        for line in views.stack(trace["frames"], start, self._process.level, hidden):
            self._screen.glance(line)
        if "next" in trace:
            self._remark("... more: `bt`")
        elif trace["truncated"]:
            self._remark(f"cut off: {trace.get('reason')}")
        if "runtimeProblem" in trace:
            self._remark(f"incomplete: {trace['runtimeProblem']}")

    def _past_machinery(self, trace: Record, start: int) -> tuple[Record, set[int]]:
        """CPython's own frames would take all the room, so it looks further, and hides them."""
        process = self._process
        if "next" in trace:
            with suppress(ServerError):
                trace = process.call(
                    "stack.trace", thread=process.thread, start=start, depth=_AMONG_PYTHONS
                )
        frames = trace["frames"]
        hidden = machinery(frames, start) - {process.level}
        kept = [number for number in range(len(frames)) if start + number not in hidden]
        if len(kept) > _FRAMES:
            end = kept[_FRAMES]
            trace = trace | {"frames": frames[:end], "next": start + end}
        return trace, hidden

    def _remark(self, message: str) -> None:
        self._screen.say((f"   {message}", FAINT))
