"""The user's breakpoints and watchpoints. They keep their numbers from one run to the next."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.syntax import Refusal, number
from ncai.errors import ServerError


@dataclass(slots=True)
class Point:
    spelling: str
    """Its place, or the expression that it watches."""
    mode: str | None = None
    """A watchpoint's."""
    condition: str | None = None
    temporary: bool = False
    hardware: bool = False
    enabled: bool = True
    catches: str | None = None
    """The kind of event, for one that stops at those. `spelling` then names the system calls."""
    number: int = 0
    state: Record = field(default_factory=dict)
    """What the server last said of it."""
    id: int | None = None
    """The server's, while it is set there."""

    @property
    def group(self) -> str:
        return "catchpoint" if self.catches else "watchpoint" if self.mode else "breakpoint"

    @property
    def title(self) -> str:
        kind = f"temporary {self.group}" if self.temporary else self.group
        return f"{kind.capitalize()} {self.number}"


def anchored(spelling: str, process: Process) -> str:
    """A place that is relative to the selected frame, spelt so that it holds anywhere."""
    if spelling and not re.fullmatch(r"[-+]?[0-9]+", spelling):
        return spelling
    process.stopped_thread()
    frame = process.frame
    if spelling.isdigit() and (main := position_of_main(process)):
        return f"{main['file']}:{spelling}"
    if "line" not in frame or "file" not in frame:
        if spelling or not frame:
            raise Refusal("this frame has no source file; give FILE:LINE, a function or *ADDRESS")
        return f"*{frame['pc']:#x}"
    offset = int(spelling or 0)
    return f"{frame['file']}:{offset if spelling.isdigit() else max(1, frame['line'] + offset)}"


def position_of_main(process: Process) -> Record | None:
    """Before the program has begun, its `main` stands in for the frame that has no source."""
    if process.frame.get("function") != "_start":
        return None
    for symbol in process.call("symbol.lookup", name="main")["symbols"][:1]:
        found = process.call("symbol.resolve", address=symbol["address"])
        return found if "file" in found else None
    return None


def place_of(spelling: str, process: Process) -> Record:
    """As `breakpoint.set` and `thread.runTo` take it."""
    if spelling.startswith("*"):
        return {"address": process.address_of(spelling[1:])}
    if found := re.fullmatch(r"(.*[^:]):([0-9]+)", spelling):
        return {"file": found[1], "line": number(found[2])}
    return {"function": spelling.strip("'")}


class Points:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._points: dict[int, Point] = {}
        self._numbers = count(1)

    def __iter__(self) -> Iterator[Point]:
        return iter(list(self._points.values()))

    def add(self, point: Point) -> None:
        if self._process.session or point.mode:
            self._set(point)
        point.number = next(self._numbers)
        self._points[point.number] = point

    def numbered(self, text: str) -> list[Point]:
        """By numbers and ranges such as `2-4`; without any, all."""
        chosen: dict[int, Point] = {}
        for word in text.split():
            first, _, last = word.partition("-")
            wanted = range(number(first), number(last or first) + 1)
            found = {each.number: each for each in self if each.number in wanted}
            if not found:
                raise Refusal(f"there is no breakpoint {word}; `info breakpoints` lists them")
            chosen |= found
        return list(chosen.values() if text else self)

    def by_id(self, group: str, id: int) -> Point | None:
        return next((each for each in self if (each.group, each.id) == (group, id)), None)

    def delete(self, point: Point) -> None:
        self._clear(point)
        self.forget(point)

    def forget(self, point: Point) -> None:
        self._points.pop(point.number, None)

    def change(self, point: Point, enabled: bool, condition: str | None) -> None:
        if point.catches:
            if condition:
                raise Refusal("a catchpoint takes no condition")
            self._catch(point, enabled)
        elif point.mode:
            self._rewatch(point, enabled, condition)
        elif point.id:
            point.state = self._process.call(
                "breakpoint.update", breakpoint=point.id, enabled=enabled, condition=condition or ""
            )
        point.enabled, point.condition = enabled, condition

    def unset(self) -> None:
        """Their process is gone."""
        for point in self:
            point.id, point.state = None, {}

    def restore(self) -> Iterator[str]:
        """Sets them in a new process, and says which could not be."""
        for point in self:
            try:
                if point.enabled or not point.mode:
                    self._set(point)
            except (ServerError, Refusal) as error:
                self.forget(point)
                yield f"{point.title} is deleted: {error}"

    def locations(self) -> list[Record]:
        return [each for p in self if p.enabled for each in p.state.get("locations", ())]

    def _set(self, point: Point) -> None:
        process = self._process
        if point.catches:
            self._catch(point, point.enabled)
            return
        if point.mode:
            params = {"expression": point.spelling, "mode": point.mode, **process.scope()}
        else:
            params = place_of(point.spelling, process) | {"temporary": point.temporary}
            params["mechanism"] = "hardware" if point.hardware else None
        point.state = process.call(f"{point.group}.set", condition=point.condition, **params)
        point.id = point.state[point.group]
        if not point.enabled and not point.mode:
            self.change(point, False, point.condition)

    def _catch(self, point: Point, enabled: bool) -> None:
        if self._process.session:
            how = {"suspend": "all", "syscalls": point.spelling.split() or None} if enabled else {}
            self._process.call("event.setMode", kind=point.catches, enabled=enabled, **how)

    def _clear(self, point: Point) -> None:
        if point.catches:
            self._catch(point, False)
        elif point.id:
            self._process.call(f"{point.group}.clear", **{point.group: point.id})
            point.id = None

    def _rewatch(self, point: Point, enabled: bool, condition: str | None) -> None:
        """The server cannot change a watchpoint, so it is set anew."""
        if not enabled or not self._process.session:
            self._clear(point)
            return
        now = self._process.evaluate(point.spelling).get("address")
        if point.state.get("address", now) != now:
            raise Refusal(f"`{point.spelling}` names other memory here than it watched")
        was_set, before = point.id is not None, point.condition
        self._clear(point)
        point.condition = condition
        try:
            self._set(point)
        except ServerError:
            point.condition = before
            if was_set:
                self._set(point)
            raise
