"""Whether a session may have probes. It is all of them that a session without any imports."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ncai_server.control.program import Program

if TYPE_CHECKING:
    from ncai_server.control.probing.engine import Probing

FORBIDDEN = "the server forbids probes; see --no-probes"


class ProbePolicy:
    def __init__(self, start: Callable[[Program], Probing], parent: ProbePolicy | None) -> None:
        self._start = start
        self.allowed: bool = parent.allowed if parent else True
        self.automatic: bool = parent.automatic if parent else False
        """Whether `auto` may choose one."""

    def refusal(self, program: Program, mechanism: str) -> str | None:
        """Why there can be none at any site, for `auto` or for `probe`."""
        space = program.space
        if not self.allowed:
            return FORBIDDEN
        if space.machine.prober is None:
            return f"there are no probes on {space.machine.arch.name}"
        if mechanism == "auto" and not self.automatic:
            return "an attached process gets probes only with `probes: true`"
        if space.poked:
            return "probes need /proc/PID/mem, which the server may not open"
        is_guest = any(first is not program.process for first in space.processes[:1])
        if program.probing is None and (is_guest or space.sites.probes):
            return "the process shares its memory with another"
        return None

    def engine(self, program: Program) -> Probing:
        """There must be no refusal."""
        program.probing = program.probing or self._start(program)
        return program.probing
