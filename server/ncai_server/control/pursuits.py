"""What has been found of one breakpoint in a runtime's compiled code, and how to tell of it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ncai_server.arch.machine import Slot
from ncai_server.control.placement import Placement
from ncai_server.control.slots import execution_slot
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.steering import Found, Point, Steering, Wanted

_MOST_NAMED = 3
_ATTEMPTS = 3


@dataclass(eq=False, slots=True)
class Pursuit:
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

    def search(self) -> bool:
        """Returns whether anything has changed. A runtime that runs may change what is read."""
        before = dict(self.found), self.known, self.problem
        if self.problem and self.successor:
            # Its address may have been superseded unseen.
            self.wanted, self.successor = self.successor, None
        for _ in range(_ATTEMPTS):
            try:
                found = self.steering.search(self.wanted) if self.wanted else []
            except UnreadableError as error:
                self.problem = error.message
            else:
                self.known, self.problem = found is not None, None
                self.add(found or ())
                break
        return before != (self.found, self.known, self.problem)


def placement_of(pursuits: list[Pursuit], granted: Container[Slot]) -> Placement:
    pursuit, points = likeliest(pursuits), points_of(pursuits)
    placement = Placement(followed=True, lost=pursuit.lost)
    for point in points:
        if pursuit.enabled and execution_slot(point.address) not in granted:
            placement.unarmed.append(point.address)
            continue
        placement.locations[point.address] = "hardware"
        placement.inlines[point.address] = point.inlines
        if point.file and point.line:
            placement.lines[point.address] = point.file, point.line
    notes = [] if points else [why_none(pursuit)]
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


def points_of(pursuits: list[Pursuit]) -> list[Point]:
    return [point for pursuit in pursuits for point in pursuit.points]


def likeliest(pursuits: list[Pursuit]) -> Pursuit:
    """That of the runtime which has the place."""
    return max(pursuits, key=lambda p: (bool(p.points), p.lost, p.known and not p.problem))


def why_none(pursuit: Pursuit) -> str:
    if pursuit.lost:
        until = "until it is compiled again" if pursuit.wanted else "for good"
        return f"unresolved {until}: the code of {pursuit.name} has been thrown away"
    if blind := _blind(pursuit):
        return f"pending: {blind}; {pursuit.steering.why_blind()}"
    if pursuit.problem:
        return f"pending: {pursuit.name} cannot be looked for: {pursuit.problem}"
    wanted = pursuit.wanted or Wanted()
    return f"pending: {pursuit.steering.why_pending(wanted, pursuit.name, pursuit.known)}"


def _blind(pursuit: Pursuit) -> str | None:
    names = sorted({each.function for each in pursuit.found.values() if not each.points})
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED])
    return f"the compiler has recorded no address for it in code of {listed}{more}"
