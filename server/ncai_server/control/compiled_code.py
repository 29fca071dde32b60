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
    """One breakpoint's compilations in one runtime."""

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
        self._pursuits: dict[Hashable, list[_Pursuit]] = {}
        self._hooks: dict[Steering, list[Hook]] = {}
        self._polled: dict[Steering, set[Unit]] = {}
        self._unheard: set[Steering] = set()
        """Those that may throw code away without a hook."""
        self._due = 0.0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pursuits

    def follow(self, key: Hashable, place: Place, mechanism: str) -> bool:
        """Returns False if it is no place in a runtime's compiled methods."""
        old = self._pursuits.get(key, [])
        for pursuit in old:
            if pursuit.problem:
                self._search(pursuit)
        if old and place.address is not None:
            return True
        # A name may be that of a runtime which is loaded later.
        if not (new := self._begin(place, {pursuit.steering for pursuit in old})):
            return bool(old)
        if mechanism == "trap":
            raise RpcError(Code.INVALID_LOCATION, f"cannot put a trap in {new[0].name}: {NO_TRAPS}")
        self._pursuits[key] = old + new
        try:
            for pursuit in new:
                # First, so that nothing is compiled unseen between the search and the hooks.
                self._watch(pursuit.steering)
                self._search(pursuit)
        except BaseException:
            self.drop(key)
            raise
        return True

    def addresses(self, place: Place) -> list[int] | None:
        """Where the place is at this moment. None as for `follow`."""
        if not (pursuits := self._begin(place, set())):
            return None
        for pursuit in pursuits:
            self._search(pursuit)
        if not (points := _points(pursuits)):
            why = _why_none(_likeliest(pursuits))
            raise RpcError(Code.NOT_COMPILED, why.removeprefix("pending: "))
        return [point.address for point in points]

    def enable(self, key: Hashable, enabled: bool) -> None:
        if key in self._pursuits:
            for pursuit in self._pursuits[key]:
                pursuit.enabled = enabled
            self._share()

    def drop(self, key: Hashable) -> None:
        if pursuits := self._pursuits.pop(key, None):
            for steering in (each.steering for each in pursuits if not self._in(each.steering)):
                self._polled.pop(steering, None)
                self._unheard.discard(steering)
                for hook in self._hooks.pop(steering, ()):
                    self._program.hooks.remove(hook)
            self._share()

    def placement(self, key: Hashable) -> Placement:
        pursuits, granted = self._pursuits[key], self._program.slots.current
        pursuit, points = _likeliest(pursuits), _points(pursuits)
        placement = Placement(followed=True, lost=pursuit.lost)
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
        if points and pursuit.problem:
            notes.append(f"some of its code may be missing ({pursuit.problem})")
        notes += (note for each in pursuits for f in each.found.values() for note in f.notes)
        placement.message = "; ".join(dict.fromkeys(notes)) or None
        return placement

    def confirms(self, key: Hashable, address: int) -> bool:
        """At a hit. Other code may have come to that address unheard, or between two polls."""
        if key not in self._pursuits or not self._unheard:
            return True
        return any(
            each.steering not in self._unheard or each.steering.is_intact(found.unit, current=False)
            for each in self._pursuits[key]
            for found in each.found.values()
            if any(point.address == address for point in found.points)
        )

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

    def _in(self, steering: Steering) -> list[_Pursuit]:
        return [p for own in self._pursuits.values() for p in own if p.steering is steering]

    def _begin(self, place: Place, begun: set[Steering]) -> list[_Pursuit]:
        wanted, pursuits = Wanted(place.function, place.file, place.line, paths=place.paths), []
        for runtime in self._program.runtimes:
            if (steering := runtime.steering) in begun:
                continue
            if place.address is None:
                if place.module is None and not place.entry and steering.understands(wanted):
                    line = "" if place.line is None else f":{place.line}"
                    name = f"{place.function or place.file}{line}"
                    pursuits.append(_Pursuit(steering, name, wanted))
            elif steering.generates(place.address):
                with suppress(UnreadableError):
                    if identity := steering.identify(place.address):
                        found, successor = identity
                        pursuit = _Pursuit(steering, found.function, None, successor)
                        pursuit.add([found])
                        return [pursuit]
        return pursuits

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
        changes = steering.hooks()
        for address, change in changes.items():
            hooks.append(self._program.hooks.add(address, partial(self._told, steering, change)))
        if Change.DISCARDED not in changes.values():
            self._unheard.add(steering)
        if not hooks:
            self._polled[steering] = set()
            with suppress(UnreadableError):
                self._polled[steering] = steering.units() or set()

    def _told(self, steering: Steering, change: Change, thread: Thread) -> list[Report]:
        if change is Change.ANNOUNCED:
            self._announced(steering, thread)
            return []
        address = thread.task.context.argument(0, self._program.sites)
        installed = [address] if change is Change.INSTALLED else []
        with suppress(UnreadableError):
            self._update(steering, lambda found: found.unit.address == address, installed)
        return []

    def _announced(self, steering: Steering, thread: Thread) -> None:
        context, pursuits = thread.task.context, self._in(steering)
        places = [place for each in pursuits if (place := each.wanted or each.successor)]
        try:
            if address := steering.announced(context.pc, context.get, places):
                # Other threads can find the code already.
                self._program.slots.pause()
                # Code that has a successor is kept, but runs less and less.
                for each in pursuits:
                    if each.successor and steering.examine([address], each.successor):
                        each.wanted, each.successor = each.successor, None
                self._update(steering, partial(_is_gone, steering), [address])
        except UnreadableError as error:
            if any(pursuit.problem is None for pursuit in pursuits):
                for pursuit in pursuits:
                    pursuit.problem = error.message
                self._changed()

    def _poll(self, steering: Steering) -> None:
        if (units := steering.units()) is None:
            for pursuit in self._in(steering):
                self._search(pursuit)
            self._share()
        before, self._polled[steering] = self._polled[steering], units or set()
        installed = [unit.address for unit in self._polled[steering] - before]
        self._update(steering, partial(_is_gone, steering), installed)

    def _update(
        self, steering: Steering, is_gone: Callable[[Found], bool], installed: list[int]
    ) -> None:
        changed = False
        for pursuit in self._in(steering):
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
        rounds = zip_longest(*(_points(own) for own in self._pursuits.values() if own[0].enabled))
        self._program.slots.wish(execution_slot(p.address) for turn in rounds for p in turn if p)
        self._changed()


def _is_gone(steering: Steering, found: Found) -> bool:
    return not steering.is_intact(found.unit, found.current)


def _points(pursuits: list[_Pursuit]) -> list[Point]:
    return [point for pursuit in pursuits for point in pursuit.points]


def _likeliest(pursuits: list[_Pursuit]) -> _Pursuit:
    """That of the runtime which has the place."""
    return max(pursuits, key=lambda p: (bool(p.points), p.lost, p.known and not p.problem))


def _why_none(pursuit: _Pursuit) -> str:
    if pursuit.lost:
        until = "until it is compiled again" if pursuit.wanted else "for good"
        return f"unresolved {until}: the code of {pursuit.name} has been thrown away"
    if blind := _blind(pursuit):
        return f"pending: {blind}; {pursuit.steering.why_blind()}"
    if pursuit.problem:
        return f"pending: {pursuit.name} cannot be looked for: {pursuit.problem}"
    wanted = pursuit.wanted or Wanted()
    return f"pending: {pursuit.steering.why_pending(wanted, pursuit.name, pursuit.known)}"


def _blind(pursuit: _Pursuit) -> str | None:
    names = sorted({each.function for each in pursuit.found.values() if not each.points})
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED])
    return f"the compiler has recorded no address for it in code of {listed}{more}"
