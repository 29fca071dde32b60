"""What all the sessions of a tracer share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ncai_server.control.family import Family
from ncai_server.tracer.outbox import Outbox
from ncai_server.tracer.poller import Poller

if TYPE_CHECKING:
    from ncai_server.tracer.session import Session


@dataclass(slots=True)
class Host:
    outbox: Outbox
    session_counter: int
    family: Family
    poller: Poller = field(default_factory=Poller)
    sessions: dict[int, Session] = field(default_factory=dict)
    behind: set[int] = field(default_factory=set)
    """The clients that are not keeping up with their events."""

    def attend(self) -> None:
        """Serves the targets' stops in the middle of a slow request."""
        self.family.tracees.collect()
        self.family.advance()
