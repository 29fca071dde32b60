"""What run control tells its session."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from ncai_server.control.thread import Thread

if TYPE_CHECKING:
    from ncai_server.control.controller import Controller


class Policy(StrEnum):
    """What an event suspends."""

    NONE = "none"
    THREAD = "thread"
    ALL = "all"


def strongest(policies: Iterable[Policy]) -> Policy:
    found = set(policies)
    if Policy.ALL in found:
        return Policy.ALL
    return Policy.THREAD if Policy.THREAD in found else Policy.NONE


@dataclass(eq=False, slots=True)
class Report:
    """An event in the making. One that is queued may have lapsed by the time its turn comes."""

    kind: str
    thread: Thread | None
    policy: Policy = Policy.NONE
    fields: dict[str, Any] = field(default_factory=dict)
    owners: set[int] | None = None
    """If it suspends nothing, the only clients that get it."""
    event: dict[str, Any] = field(default_factory=dict)
    """As it was sent."""

    def stands(self) -> bool:
        """Brings `policy` up to date, and says whether there is still something to report."""
        return True

    def commit(self) -> None:
        """It is about to be sent."""


LONGEST_SERIES = 2048
"""More events than this at once would hold up the tracer, and crowd its history."""

Columns = Mapping[tuple[str | int, ...], Sequence[Any]]


class Series(NamedTuple):
    """Events of one kind and shape that suspend nothing, with their fields as the wire has them."""

    kind: str
    length: int
    fields: dict[str, Any]
    """Of the first, with its `thread` as an id. A column may add one."""
    columns: Columns
    """For each field that may differ, its path in the event and its value in each."""
    owners: set[int] | None = None


class Observer:
    """The session's side. This one is for a process that has none, and that must just run."""

    @property
    def may_suspend(self) -> bool:
        """Whether anyone is there who could resume."""
        return False

    def policy(self, kind: str, thread: Thread | None, clients: set[int] | None) -> Policy:
        """What those clients, or all, have asked an event of this kind to suspend."""
        return Policy.NONE

    def syscall_audience(self, thread: Thread, names: frozenset[str] | None) -> set[int]:
        """The clients that want to hear of that system call, or of any."""
        return set()

    def step_mode(self, thread: Thread) -> tuple[str, Policy] | None:
        return None

    def report(self, report: Report) -> bool:
        """Returns False if a client is so far behind that the thread should wait for it."""
        return True

    def report_series(self, series: Series) -> bool:
        """The same for many at once, at a small part of the cost."""
        return True

    def report_recorded(self, kind: str, client: int, fields: dict[str, Any]) -> None:
        """One thread's event from a probe's record, with its fields as the wire has them."""

    def is_any_behind(self, clients: Callable[[], set[int]]) -> bool:
        """Whether one of them is not keeping up with its events."""
        return False

    def forked(self, thread: Thread, child: Controller) -> bool:
        """Returns whether it has given the child a session."""
        return False

    def exited(self, status: int, threads: list[Thread]) -> None:
        """`threads` ended with the process."""

    def lost(self, why: str) -> None:
        """The process can no longer be debugged, and is being released."""
