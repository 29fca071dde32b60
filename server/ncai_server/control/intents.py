"""A breakpoint: what it was set with, where it is, and how often it has been hit."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from ncai_server.control.hooks import Action, Hook
from ncai_server.control.placement import Anchor, Placement
from ncai_server.control.places import Place
from ncai_server.control.program import Program
from ncai_server.control.reports import Policy, Report
from ncai_server.control.thread import Thread
from ncai_server.control.triggers import Trigger
from ncai_server.stacks.positions import positions_of
from ncai_server.symbols import names
from ncai_server.unwind.spots import spot_in_module

if TYPE_CHECKING:
    from ncai_server.control.probing.breakpoints import Counter

_ALWAYS = Trigger()


@dataclass(frozen=True, slots=True)
class Request:
    """What a breakpoint was set with."""

    owner: int
    place: Place
    trigger: Trigger = _ALWAYS
    ignore: int = 0
    thread: Thread | None = None
    temporary: bool = False
    policy: Policy = Policy.NONE
    mechanism: str = "auto"
    drops: bool = False
    """Its probes lose records rather than wait for room."""


class Rigging(Protocol):
    """Lets the owner of one of the server's own breakpoints have probes in place of its traps."""

    def sites(self, locations: dict[int, str]) -> dict[int, str]:
        """Where it is to be armed, for those places."""

    def armed(self, breakpoint: "Breakpoint") -> None:
        """After any change to `Breakpoint.armed`, or to the modules."""


@dataclass(eq=False, slots=True)
class Breakpoint:
    id: int
    request: Request
    anchor: Anchor | None
    ignores_left: int
    enabled: bool = True
    hits: int = 0
    placement: Placement = field(default_factory=Placement)
    armed: dict[int, str] = field(default_factory=dict)
    resolver_hooks: list[Hook] = field(default_factory=list)
    action: Action | None = None
    """Set if it is the server's own. Such a one has no id, and no client sees it."""
    rigging: Rigging | None = None
    inlines: dict[int, int] = field(default_factory=dict)
    """For an address, how many inlined calls there lie within the place that was asked for."""
    counter: "Counter | None" = None
    """While its probes count down `ignores_left`."""

    def ignores(self) -> bool:
        """Takes a pass for which its condition held, and counts it if it is not to be reported."""
        if self.counter:
            return self.counter.take()
        if ignored := self.ignores_left > 0:
            self.ignores_left -= 1
            self.hits += 1
        return ignored

    def inlined_at(self, program: Program, address: int) -> int:
        """The first instruction of a line may belong to a call that is inlined in it."""
        if address not in self.inlines:
            place, line = self.request.place, self.placement.lines.get(address)
            module = program.loader.known.at(address) if place.address is None else None
            spot = module and spot_in_module(program.view, module, address, False)
            asked = (
                depth
                for depth, at in enumerate(positions_of(spot) if spot else ())
                if (
                    names.matches(place.function, at.name or "")
                    if place.function
                    else (at.file, at.line) == line
                )
            )
            self.inlines[address] = next(asked, 0)
        return self.inlines[address]

    def changed(self, change: str) -> Report:
        fields = {"breakpoint": self.id, "change": change, "addresses": [*self.placement.locations]}
        if self.placement.unarmed:
            fields["unarmed"] = self.placement.unarmed
        if self.placement.message:
            fields["message"] = self.placement.message
        return Report("breakpointChanged", None, fields=fields)
