"""Keeps breakpoints in managed code on its current compilations, in spare debug registers."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from time import monotonic

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.hooks import Hook
from ncai_server.control.placement import Placement
from ncai_server.control.places import Place
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.slots import execution_slot
from ncai_server.control.thread import Thread
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.steering import Change, Found, Point, Steering, Unit, Wanted

NO_TRAPS = "the runtime decodes and rewrites the code that it has generated, and would crash on it"

_SHORTEST_POLL = 0.1
_POLL_SHARE = 10
"""Polling takes at most one part in this many of the time."""
_MOST_NAMED = 3
_ATTEMPTS = 3


@dataclass(eq=False, slots=True)
class _Pursuit:
    """One breakpoint's compilations."""

    steering: Steering
    name: str
    wanted: Wanted | None
    """None while it is at an address."""
    successor: Wanted | None = None
    """What that address stands for."""
    found: dict[int, Found] = field(default_factory=dict)
    enabled: bool = True
    known: bool = True
    lost: bool = False
    problem: str | None = None

    @property
    def points(self) -> list[Point]:
        """The likeliest to run first."""
        ranked = sorted(self.found.values(), key=lambda f: (f.rank, f.unit.number), reverse=True)
        return [point for each in ranked for point in each.points]

    def add(self, found: Iterable[Found]) -> bool:
        new = {each.unit.address: each for each in found}
        self.found |= new
        if new:
            self.known = True
        if any(each.points for each in new.values()):
            self.lost = False
        return bool(new)


class CompiledCode:
    """A runtime is hooked, or polled, only while a breakpoint is in its code."""

    def __init__(self, program: Program, changed: Callable[[], None]) -> None:
        self._program = program
        self._changed = program.slots.squeezed = changed
        self._pursuits: dict[Hashable, _Pursuit] = {}
        self._hooks: dict[Steering, list[Hook]] = {}
        self._polled: dict[Steering, set[Unit]] = {}
        self._due = 0.0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pursuits

    def follow(self, key: Hashable, place: Place, mechanism: str) -> bool:
        """Returns False if it is no place in a runtime's compiled methods."""
        if pursuit := self._pursuits.get(key):
            if pursuit.problem:
                self._search(pursuit)
            return True
        if not (pursuit := self._begin(place)):
            return False
        if mechanism == "trap":
            raise RpcError(
                Code.INVALID_LOCATION, f"cannot put a trap in {pursuit.name}: {NO_TRAPS}"
            )
        self._pursuits[key] = pursuit
        try:
            # First, so that nothing is compiled unseen between the search and the hooks.
            self._watch(pursuit.steering)
            self._search(pursuit)
        except BaseException:
            self.drop(key)
            raise
        return True

    def addresses(self, place: Place) -> list[int] | None:
        """Where the place is at this moment. None as for `follow`."""
        if not (pursuit := self._begin(place)):
            return None
        self._search(pursuit)
        if not pursuit.points:
            raise RpcError(Code.NOT_COMPILED, _why_none(pursuit).removeprefix("pending: "))
        return [point.address for point in pursuit.points]

    def enable(self, key: Hashable, enabled: bool) -> None:
        if key in self._pursuits:
            self._pursuits[key].enabled = enabled
            self._share()

    def drop(self, key: Hashable) -> None:
        if pursuit := self._pursuits.pop(key, None):
            if not any(other.steering is pursuit.steering for other in self._pursuits.values()):
                self._polled.pop(pursuit.steering, None)
                for hook in self._hooks.pop(pursuit.steering, ()):
                    self._program.hooks.remove(hook)
            self._share()

    def placement(self, key: Hashable) -> Placement:
        pursuit, granted = self._pursuits[key], self._program.slots.current
        placement, points = Placement(followed=True, lost=pursuit.lost), pursuit.points
        for point in points:
            if pursuit.enabled and execution_slot(point.address) not in granted:
                placement.unarmed.append(point.address)
                continue
            placement.locations[point.address] = "hardware"
            placement.inlines[point.address] = point.inlines
            if point.file and point.line:
                placement.lines[point.address] = point.file, point.line
        notes = [] if points else [_why_none(pursuit)]
        if placement.unarmed:
            notes.append(
                f"no debug register is free for {len(placement.unarmed)} of its {len(points)}"
                " locations, which threads pass unseen"
            )
        if points and (blind := _blind(pursuit)):
            notes.append(f"{blind}, which threads pass unseen")
        placement.message = "; ".join(notes) or None
        return placement

    def confirms(self, key: Hashable, address: int) -> bool:
        """At a hit. Between two polls, other code may have come to that address."""
        pursuit = self._pursuits.get(key)
        if pursuit is None or pursuit.steering not in self._polled:
            return True
        homes = (f for f in pursuit.found.values() if any(p.address == address for p in f.points))
        return any(pursuit.steering.is_intact(each.unit, current=False) for each in homes)

    def tend(self) -> float | None:
        """Polls if that is due, and returns when it next will be."""
        if not self._polled:
            return None
        if (began := monotonic()) >= self._due:
            for steering in list(self._polled):
                with suppress(UnreadableError):
                    self._poll(steering)
            self._due = monotonic() + max(_SHORTEST_POLL, _POLL_SHARE * (monotonic() - began))
        return self._due

    def _begin(self, place: Place) -> _Pursuit | None:
        wanted = Wanted(place.function, place.file, place.line)
        for runtime in self._program.runtimes:
            steering = runtime.steering
            if place.address is None:
                if place.module is None and not place.entry and steering.understands(wanted):
                    line = "" if place.line is None else f":{place.line}"
                    return _Pursuit(steering, f"{place.function or place.file}{line}", wanted)
            elif steering.generates(place.address):
                with suppress(UnreadableError):
                    if identity := steering.identify(place.address):
                        found, successor = identity
                        pursuit = _Pursuit(steering, found.function, None, successor)
                        pursuit.add([found])
                        return pursuit
        return None

    def _search(self, pursuit: _Pursuit) -> None:
        """A runtime that runs may change what is being read."""
        for _ in range(_ATTEMPTS):
            if not pursuit.wanted:
                return
            try:
                found = pursuit.steering.search(pursuit.wanted)
            except UnreadableError as error:
                pursuit.problem = error.message
            else:
                pursuit.known, pursuit.problem = found is not None, None
                pursuit.add(found or ())
                return

    def _watch(self, steering: Steering) -> None:
        if steering in self._hooks:
            return
        hooks = self._hooks[steering] = []
        for address, change in steering.hooks().items():
            hooks.append(self._program.hooks.add(address, partial(self._told, steering, change)))
        if not hooks:
            self._polled[steering] = set()
            with suppress(UnreadableError):
                self._polled[steering] = steering.units()

    def _told(self, steering: Steering, change: Change, thread: Thread) -> list[Report]:
        address = thread.task.context.argument(0, self._program.sites)
        installed = [address] if change is Change.INSTALLED else []
        with suppress(UnreadableError):
            self._update(steering, lambda found: found.unit.address == address, installed)
        return []

    def _poll(self, steering: Steering) -> None:
        def is_gone(found: Found) -> bool:
            return not steering.is_intact(found.unit, found.current)

        before, self._polled[steering] = self._polled[steering], steering.units()
        self._update(steering, is_gone, [unit.address for unit in self._polled[steering] - before])

    def _update(
        self, steering: Steering, is_gone: Callable[[Found], bool], installed: list[int]
    ) -> None:
        changed = False
        for pursuit in self._pursuits.values():
            if pursuit.steering is not steering:
                continue
            if gone := [each for each in pursuit.found.values() if is_gone(each)]:
                if pursuit.successor:
                    pursuit.wanted, pursuit.successor = pursuit.successor, None
                    self._search(pursuit)
                for each in gone:
                    del pursuit.found[each.unit.address]
                pursuit.lost |= any(each.points for each in gone) and not pursuit.points
                changed = True
            if pursuit.wanted and installed:
                changed |= pursuit.add(steering.examine(installed, pursuit.wanted))
        if changed:
            self._share()

    def _share(self) -> None:
        """Each breakpoint gets one register before any gets two."""
        rounds = zip_longest(*(each.points for each in self._pursuits.values() if each.enabled))
        self._program.slots.wish(execution_slot(p.address) for turn in rounds for p in turn if p)
        self._changed()


def _why_none(pursuit: _Pursuit) -> str:
    if pursuit.lost:
        until = "until it is compiled again" if pursuit.wanted else "for good"
        return f"unresolved {until}: the code of {pursuit.name} has been thrown away"
    if blind := _blind(pursuit):
        return f"pending: {blind}; it records calls and the ends of loops"
    if not pursuit.known:
        return f"pending: no module or class had {pursuit.name} when it was looked for"
    why = f" ({pursuit.problem})" if pursuit.problem else ""
    return f"pending: {pursuit.name} is not compiled{why}, and interpreted code does not stop"


def _blind(pursuit: _Pursuit) -> str | None:
    names = sorted({each.function for each in pursuit.found.values() if not each.points})
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED])
    return f"the compiler has recorded no address for it in code of {listed}{more}"
