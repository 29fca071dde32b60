"""The editor's breakpoints of every kind, and their counterparts on the server.

The editor always sends a whole group, such as a file's. Only what differs is sent on, in one round
trip, so the others keep their hit counts and a running target cannot slip past them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from ncai.dap.debuggee import Debuggee
from ncai.dap.editor import Editor, Json, present
from ncai.dap.hit_counts import HitCount
from ncai.dap.link import Call, outcome
from ncai.errors import ServerError

DATA = "data breakpoint"


@dataclass(frozen=True, slots=True)
class Wish:
    """One breakpoint as the editor wants it."""

    reason: str
    """What a stop at it is called."""
    place: object
    """While this stays the same, so does its id."""
    condition: str | None = None
    log: str | None = None
    hits: HitCount = field(default_factory=HitCount)
    params: Json = field(default_factory=dict, compare=False)
    """The place, as the server takes it."""
    source: Json | None = field(default=None, compare=False)
    problem: str | None = None
    """Why it cannot be asked for."""

    @property
    def noun(self) -> str:
        return "watchpoint" if self.reason == DATA else "breakpoint"


@dataclass(eq=False, slots=True)
class Point:
    id: int
    wish: Wish
    placed: Json | None = None
    """The server's description of it."""
    failure: str | None = None
    lost: bool = False
    """What it watched is gone, and whatever has that name or address now is something else."""


class Points:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._ids = count(1)
        self._groups: dict[object, list[Point]] = {}
        self._placed: dict[tuple[str, int], Point] = {}

    async def replace(
        self, debuggee: Debuggee | None, group: object, wishes: Sequence[Wish]
    ) -> list[Json]:
        """Without a debuggee they wait for one."""
        old = {point.wish: point for point in self._groups.get(group, ())}
        gone = [point for wish, point in old.items() if wish not in wishes]
        ids = {point.wish.place: point.id for point in gone}
        new = {
            wish: old.get(wish) or Point(ids.pop(wish.place, 0) or next(self._ids), wish)
            for wish in dict.fromkeys(wishes)
        }
        for wish, point in new.items():
            if not point.placed:
                point.wish = wish  # It is tried again, and a frame that the old one named has gone.
        self._groups[group] = list(new.values())
        if debuggee is not None:
            await self._apply(debuggee, new.values(), gone)
        return [self.describe(new[wish]) for wish in wishes]

    async def renew(self, debuggee: Debuggee) -> None:
        """Sets them all in a new process."""
        self._placed.clear()
        for point in self._groups.pop(DATA, ()):
            # Its address meant something only in the old one.
            self._editor.event("breakpoint", reason="removed", breakpoint=self.describe(point))
        points = list(self._all())
        for point in points:
            point.placed = point.failure = None
        await self._apply(debuggee, points, ())
        for point in points:
            self.announce(point)

    def find(self, noun: str, number: int | None) -> Point | None:
        """None if it is another client's."""
        return self._placed.get((noun, number or 0))

    def hit_by(self, event: Json) -> list[Point]:
        noun = event["kind"]
        numbers = event.get("breakpoints", [event.get("watchpoint")])
        return [point for number in numbers if (point := self.find(noun, number))]

    async def rearm(self, debuggee: Debuggee, points: Iterable[Point]) -> None:
        """Does what their hit counts call for after a stop. It does not wait."""
        calls: list[Call] = []
        for point in points:
            if point.wish.hits.repeats:
                calls.append(
                    ("breakpoint.update", _name(point) | {"ignore": point.wish.hits.ignore})
                )
            elif point.wish.hits.once and point.wish.reason == DATA:
                calls.append(("watchpoint.clear", _name(point)))
        await debuggee.send(calls)

    async def refresh(self, debuggee: Debuggee) -> None:
        """Learns where the breakpoints are, now that modules have come or gone."""
        for placed in (await debuggee.call("breakpoint.list"))["breakpoints"]:
            if point := self.find("breakpoint", placed["breakpoint"]):
                before, point.placed = self.describe(point), placed
                if self.describe(point) != before:
                    self.announce(point)

    def lose(self, point: Point, why: str) -> None:
        self._unplace(point)
        point.failure, point.lost = why, True
        self.announce(point)

    def announce(self, point: Point) -> None:
        self._editor.event("breakpoint", reason="changed", breakpoint=self.describe(point))

    def describe(self, point: Point) -> Json:
        wish, placed = point.wish, point.placed or {}
        location: Json = next(iter(placed.get("locations", ())), {})
        verified = bool(location) or "watchpoint" in placed
        problem = wish.problem or point.failure
        line = location.get("line", wish.params["line"]) if wish.source else None
        return present(
            {
                "id": point.id,
                "verified": verified,
                "reason": None if verified else "failed" if problem else "pending",
                "message": problem or placed.get("message"),
                "source": wish.source,
                "line": None if line is None else self._editor.its_line(line),
                "instructionReference": hex(location["address"]) if location else None,
            }
        )

    def _all(self) -> Iterator[Point]:
        for group in self._groups.values():
            yield from group

    async def _apply(
        self, debuggee: Debuggee, wanted: Iterable[Point], gone: Iterable[Point]
    ) -> None:
        if debuggee.ended or debuggee.settings.no_debug:
            return
        fresh = [
            point for point in wanted if not (point.placed or point.lost or point.wish.problem)
        ]
        sets = [_setting(point.wish) for point in fresh]
        before: list[Call] = []
        after: list[Call] = []
        for point in gone:
            if point.placed:
                # A breakpoint stays until its successor is there, unless it would be in the way:
                # debug registers are few, and the server refuses a duplicate.
                in_the_way = point.wish.reason == DATA or _setting(point.wish) in sets
                (before if in_the_way else after).append((f"{point.wish.noun}.clear", _name(point)))
                self._unplace(point)
        replies = await debuggee.send([*before, *sets, *after])
        results = [await outcome(reply) for reply in replies]
        for point, result in zip(fresh, results[len(before) :], strict=False):
            if isinstance(result, ServerError):
                point.failure = str(result)
            else:
                point.placed, point.failure = result, None
                self._placed[point.wish.noun, result[point.wish.noun]] = point

    def _unplace(self, point: Point) -> None:
        del self._placed[point.wish.noun, _name(point)[point.wish.noun]]
        point.placed = None


def _name(point: Point) -> Json:
    assert point.placed is not None
    return {point.wish.noun: point.placed[point.wish.noun]}


def _setting(wish: Wish) -> Call:
    params = wish.params | {"condition": wish.condition, "ignore": wish.hits.ignore or None}
    if wish.reason != DATA:
        params |= {"log": wish.log, "temporary": wish.hits.once}
    return f"{wish.noun}.set", params
