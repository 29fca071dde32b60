"""Which of a breakpoint's places have probes, and why the others do not."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.probe_policy import FORBIDDEN, ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reports import Policy

if TYPE_CHECKING:
    from ncai_server.control.breakpoints import Breakpoint


def wants_probe(breakpoint: Breakpoint) -> bool:
    """A trap serves as well where every pass stops anyway."""
    request = breakpoint.request
    passes = request.trigger.condition or request.ignore
    runs_on = request.policy is Policy.NONE and not request.temporary
    if request.mechanism == "auto":
        return bool(passes or runs_on)
    return request.mechanism == "probe"


def wish(policy: ProbePolicy, program: Program, breakpoint: Breakpoint) -> None:
    """For each of its traps."""
    traps = [address for address, mechanism in breakpoint.armed.items() if mechanism == "trap"]
    if not traps:
        drop_counter(breakpoint)
    elif breakpoint.id and wants_probe(breakpoint):
        if policy.refusal(program, breakpoint.request.mechanism):
            return
        from ncai_server.control.probing.breakpoints import action  # Most sessions never want one.

        probing = policy.engine(program)
        for address in traps:
            if not probing.has_wish(address, breakpoint):
                probing.wish(address, breakpoint, partial(action, probing, breakpoint, address))


def withdraw(program: Program, breakpoint: Breakpoint) -> None:
    """Before its request changes. What its probes have seen until now is delivered and counted."""
    if program.probing:
        program.probing.withdraw(breakpoint.armed, breakpoint)
    drop_counter(breakpoint)


def drop_counter(breakpoint: Breakpoint) -> None:
    counter, breakpoint.counter = breakpoint.counter, None
    if counter:
        counter.close()


def mechanism_at(
    policy: ProbePolicy, program: Program, breakpoint: Breakpoint, address: int
) -> tuple[str, str | None]:
    """And why it does less than a probe could."""
    mechanism, probing = breakpoint.placement.locations[address], program.probing
    if mechanism != "trap" or not breakpoint.enabled or not wants_probe(breakpoint):
        return mechanism, None
    if not (probing and probing.has_wish(address, breakpoint)):
        refusal = policy.refusal(program, breakpoint.request.mechanism)
        return mechanism, refusal and f"it is a trap, because {refusal}"
    if problem := probing.problem(address):
        return mechanism, f"it is a trap, because {problem}"
    return "probe", probing.shortfall(address)


def require_possible(policy: ProbePolicy, program: Program) -> None:
    if refusal := policy.refusal(program, "probe"):
        code = Code.ACCESS_DENIED if refusal == FORBIDDEN else Code.NOT_AVAILABLE
        raise RpcError(code, refusal)


def require_fit(program: Program, breakpoint: Breakpoint) -> None:
    """For one that was asked to be a probe, and has places."""
    from ncai_server.control.probing.actions import NoThreadError, UncompiledError

    probing, places = program.probing, list(breakpoint.armed)
    problems = [probing.problem(address) for address in places] if probing else []
    if problems and all(
        each and not isinstance(each, UncompiledError | NoThreadError) for each in problems
    ):
        message = f"cannot put a probe at {places[0]:#x}: {problems[0]}"
        raise RpcError(Code.INVALID_LOCATION, message)
