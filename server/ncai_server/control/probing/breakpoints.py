"""What a client's breakpoint wants of a probe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ncai_server.arch import ir
from ncai_server.control.probing import hits
from ncai_server.control.probing.actions import Action, UncompiledError
from ncai_server.control.probing.surroundings import module_of
from ncai_server.control.reports import Policy
from ncai_server.values import compiling

if TYPE_CHECKING:
    from ncai_server.control.breakpoints import Breakpoint
    from ncai_server.control.probing.engine import Probing


def action(probing: Probing, breakpoint: Breakpoint, address: int) -> Action:
    request, program = breakpoint.request, probing.program
    inlined = breakpoint.inlined_at(program, address)
    locus = compiling.Locus(program.target, module_of(program, address), address, inlined)
    condition = request.trigger.parsed_condition
    try:
        when = compiling.condition(condition, locus) if condition else ir.TRUE
    except ir.UnfitError as error:
        raise UncompiledError(
            f"the condition {condition and condition.text!r} cannot be compiled: {error}"
        ) from None
    if breakpoint.ignores_left and request.thread is None:
        if breakpoint.counter is None:
            breakpoint.counter = Counter(probing, breakpoint)
        return Action(ir.FALSE, when, ir.Count(breakpoint.counter.address))
    if breakpoint.ignores_left or request.temporary or request.policy is not Policy.NONE:
        return Action(when)
    try:
        return Action(ir.FALSE, when, hits.recorder(probing, breakpoint, locus))
    except ir.UnfitError as error:
        why = f"its values cannot be recorded: {error}"
        if condition is None:
            raise UncompiledError(why) from None
        return Action(when, shortfall=f"each hit stops its thread, because {why}")


class Counter:
    """A breakpoint's `ignore`, which its probes count down."""

    def __init__(self, probing: Probing, breakpoint: Breakpoint) -> None:
        self._probing = probing
        self._breakpoint = breakpoint
        self._board = probing.board
        self.address = self._board.reserve(8)
        self._word = self._board.words(self.address)
        self._word[0] = breakpoint.ignores_left
        probing.gauges.append(self.read)

    def read(self) -> None:
        breakpoint = self._breakpoint
        if (spent := breakpoint.ignores_left - self._word[0]) > 0:
            breakpoint.ignores_left -= spent
            breakpoint.hits += spent
            if not breakpoint.ignores_left:
                self._probing.reconsider(breakpoint.armed)

    def take(self) -> bool:
        """For a hit that the tracer has seen: whether it is ignored, and so has been counted."""
        if self._word[0]:
            self._probing.pause()
        if ignored := self._word[0] > 0:
            self._word[0] -= 1
        self.read()
        return ignored

    def close(self) -> None:
        """Its probes must be gone."""
        self.read()
        self._probing.gauges.remove(self.read)
        self._probing.reconsider(())
        self._board.release(self.address, 8)
