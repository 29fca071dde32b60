"""Keeps breakpoints in managed code on its current compilations, in spare debug registers."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from time import monotonic

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.hooks import Hook
from ncai_server.control.placement import Placement
from ncai_server.control.places import Place
from ncai_server.control.program import Program
from ncai_server.control.pursuits import Pursuit, likeliest, placement_of, points_of, why_none
from ncai_server.control.reports import Report
from ncai_server.control.slots import execution_slot
from ncai_server.control.thread import Thread
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.steering import Change, Found, Steering, Unit, Wanted

NO_TRAPS = "the runtime decodes and rewrites the code that it has generated, and would crash on it"

_SHORTEST_POLL = 0.1
_POLL_SHARE = 10
"""Polling takes at most one part in this many of the time."""
_RETRY = 0.5
"""Seconds until the runtime is asked again for what it could not tell."""


class CompiledCode:
    """A runtime is hooked, or polled, only while a breakpoint is in its code."""

    def __init__(self, program: Program, changed: Callable[[], None]) -> None:
        self._program = program
        self._changed = program.slots.squeezed = changed
        self._pursuits: dict[Hashable, list[Pursuit]] = {}
        self._hooks: dict[Steering, list[Hook]] = {}
        self._polled: dict[Steering, set[Unit]] = {}
        self._unheard: set[Steering] = set()
        """Those that may throw code away without a hook."""
        self._due = 0.0
        self._retry_at: float | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pursuits

    def follow(self, key: Hashable, place: Place, mechanism: str) -> bool:
        """Returns False if it is no place in a runtime's compiled methods."""
        old = self._pursuits.get(key, [])
        for pursuit in old:
            if pursuit.problem:
                pursuit.search()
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
                pursuit.search()
        except BaseException:
            self.drop(key)
            raise
        return True

    def addresses(self, place: Place) -> list[int] | None:
        """Where the place is at this moment. None as for `follow`."""
        if not (pursuits := self._begin(place, set())):
            return None
        for pursuit in pursuits:
            pursuit.search()
        if not (points := points_of(pursuits)):
            why = why_none(likeliest(pursuits)).removeprefix("pending: ")
            remedy = "a thread can be run only to code that exists, so set a breakpoint instead"
            raise RpcError(Code.NOT_COMPILED, f"{remedy}: {why}")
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
        return placement_of(self._pursuits[key], self._program.slots.current)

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
        """Polls or searches again if that is due, and returns when either next will be."""
        if self._retry_at and monotonic() >= self._retry_at:
            self._retry_at = None
            self._search([p for own in self._pursuits.values() for p in own if p.problem])
        if not self._polled:
            return self._retry_at
        if (began := monotonic()) >= self._due:
            for steering in list(self._polled):
                with suppress(UnreadableError):
                    self._poll(steering)
            self._due = monotonic() + max(_SHORTEST_POLL, _POLL_SHARE * (monotonic() - began))
        return min(self._due, self._retry_at or self._due)

    def _search(self, pursuits: list[Pursuit]) -> None:
        began = monotonic()
        changes = [pursuit.search() for pursuit in pursuits]
        self._plan_retry(monotonic() - began)
        # Sharing would arm the debug registers of a parked process again.
        if any(changes):
            self._share()

    def _plan_retry(self, spent: float = 0.0) -> None:
        """A service that has warmed up may never announce code again."""
        if not self._retry_at and any(p.problem for own in self._pursuits.values() for p in own):
            self._retry_at = monotonic() + max(_RETRY, _POLL_SHARE * spent)

    def _in(self, steering: Steering) -> list[Pursuit]:
        return [p for own in self._pursuits.values() for p in own if p.steering is steering]

    def _begin(self, place: Place, begun: set[Steering]) -> list[Pursuit]:
        wanted, pursuits = Wanted(place.function, place.file, place.line, paths=place.paths), []
        for runtime in self._program.runtimes:
            if (steering := runtime.steering) in begun:
                continue
            if place.address is None:
                if place.module is None and not place.entry and steering.understands(wanted):
                    line = "" if place.line is None else f":{place.line}"
                    name = f"{place.function or place.file}{line}"
                    pursuits.append(Pursuit(steering, name, wanted))
            elif steering.generates(place.address):
                with suppress(UnreadableError):
                    if identity := steering.identify(place.address):
                        found, successor = identity
                        pursuit = Pursuit(steering, found.function, None, successor)
                        pursuit.add([found])
                        return [pursuit]
        return pursuits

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
            self._take_news(steering)
        except UnreadableError as error:
            if any(pursuit.problem is None for pursuit in pursuits):
                for pursuit in pursuits:
                    pursuit.problem = error.message
                self._plan_retry()
                self._changed()

    def _poll(self, steering: Steering) -> None:
        if (units := steering.units()) is None:
            self._search(self._in(steering))
        before, self._polled[steering] = self._polled[steering], units or set()
        installed = [unit.address for unit in self._polled[steering] - before]
        self._update(steering, partial(_is_gone, steering), installed)
        self._take_news(steering)

    def _take_news(self, steering: Steering) -> None:
        if news := steering.news():
            for pursuit in self._in(steering):
                pursuit.known |= bool(pursuit.wanted and news.get(pursuit.wanted))
            self._changed()

    def _update(
        self, steering: Steering, is_gone: Callable[[Found], bool], installed: list[int]
    ) -> None:
        changed = False
        for pursuit in self._in(steering):
            if gone := [each for each in pursuit.found.values() if is_gone(each)]:
                if pursuit.successor:
                    pursuit.wanted, pursuit.successor = pursuit.successor, None
                    pursuit.search()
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
        rounds = zip_longest(*(points_of(own) for own in self._pursuits.values() if own[0].enabled))
        self._program.slots.wish(execution_slot(p.address) for turn in rounds for p in turn if p)
        self._plan_retry()
        self._changed()


def _is_gone(steering: Steering, found: Found) -> bool:
    return not steering.is_intact(found.unit, found.current)
