"""The sites at which one client's chosen calls are seen, and which of those have probes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ncai_server.control.breakpoints import Breakpoint
from ncai_server.control.hooks import Hook
from ncai_server.control.method_choices import EXIT, Choice
from ncai_server.control.probe_policy import ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread

if TYPE_CHECKING:
    from ncai_server.control.probing.actions import Action
    from ncai_server.control.probing.entries import ProbedCalls

MakeReport = Callable[[str, Thread, set[int] | None, dict[str, Any]], Report]
"""Takes a kind, a thread, the only clients that it is for, and fields."""


class Tap:
    """Both kinds share one where they can, so that they agree on a condition."""

    def __init__(
        self, client: int, program: Program, policy: ProbePolicy, report: MakeReport
    ) -> None:
        self.client = client
        self.breakpoints: dict[str | None, Breakpoint] = {}
        self.choices: dict[str, Choice] = {}
        self.mechanism: str | None = None
        """What its sites have been armed for; None if the choices have changed since."""
        self._policy = policy
        self._report = report
        self.move_in(program)

    def move_in(self, program: Program) -> None:
        self._program = program
        self.prologues: dict[tuple[Thread, int], Hook] = {}
        """The calls that have yet to store their arguments, by thread and frame address."""
        self.entries: dict[int, int] = {}
        """For each site that is after a prologue, its function's first instruction."""
        self.probed: ProbedCalls | None = None

    @property
    def reads_arguments(self) -> bool:
        return any(choice.reads_arguments for choice in self.choices.values())

    @property
    def wants_probes(self) -> bool:
        if self.mechanism in (None, "trap"):
            return False
        return not self._policy.refusal(self._program, self.mechanism or "")

    def owner_of(self, site: int) -> Breakpoint | None:
        """Two of the names may be aliases."""
        return next((each for each in self.breakpoints.values() if site in each.armed), None)

    def withdraw(self) -> None:
        """Before its choices change. What its probes have recorded until now is delivered."""
        self.mechanism = None
        if self.probed:
            for breakpoint in self.breakpoints.values():
                self.probed.probing.withdraw(breakpoint.armed, breakpoint)

    def sites(self, locations: dict[int, str]) -> dict[int, str]:
        if not (locations and self.wants_probes):
            return locations
        if self.probed is None:
            # Most sessions never want a probe.
            from ncai_server.control.probing.entries import ProbedCalls

            self.probed = ProbedCalls(self._policy.engine(self._program), self.client, self._exit)
        sites = {}
        for entry, mechanism in locations.items():
            moves = mechanism == "trap" and self.reads_arguments
            site = self.probed.site_for_arguments(entry) if moves else entry
            sites[site] = mechanism
            if site == entry:
                self.entries.pop(site, None)
            else:
                self.entries[site] = entry
        return sites

    def armed(self, breakpoint: Breakpoint) -> None:
        probed = self.probed
        if probed and not breakpoint.enabled:
            self.withdraw()
            self.probed = None
            probed.exits.close()
        elif probed:
            probed.exits.modules_changed()
            for site, mechanism in breakpoint.armed.items() if self.wants_probes else ():
                if mechanism == "trap" and not probed.probing.has_wish(site, breakpoint):
                    wish = partial(self._action, probed, breakpoint, site)
                    probed.probing.wish(site, breakpoint, wish)

    def traps(self) -> Iterator[tuple[int, str | None, str]]:
        """Where calls stop although probes are allowed: each with a function's name, and why."""
        probed = self.probed
        if not (probed and self.wants_probes):
            return
        armed = {pair for each in self.breakpoints.values() for pair in each.armed.items()}
        for site in sorted(site for site, mechanism in armed if mechanism == "trap"):
            problem = None if probed.probing.is_pending(site) else probed.probing.problem(site)
            why = f"its entry is a trap, because {problem}" if problem else None
            if why := why or probed.probing.shortfall(site):
                yield site, probed.callee(self.entries.get(site, site)).name, why
        if EXIT in self.choices:
            yield from probed.exits.problems()

    def _action(self, probed: ProbedCalls, breakpoint: Breakpoint, site: int) -> Action:
        choices = self.choices if self.owner_of(site) is breakpoint else {}
        return probed.action(choices, site, self.entries.get(site, site))

    def _exit(self, thread: Thread, fields: dict[str, Any]) -> Report:
        return self._report(EXIT, thread, {self.client}, fields)
