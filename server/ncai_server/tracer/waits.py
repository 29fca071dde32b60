"""Calls that are waiting for an event."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.tracer.history import Record

Event = dict[str, Any]

ENDINGS = ("exit", "detach")


@dataclass(frozen=True, slots=True)
class Match:
    """Events of `kinds` or, without them, those that suspend. The session's end always matches."""

    thread: int | None = None
    kinds: frozenset[str] | None = None

    def __call__(self, event: Event) -> bool:
        kind, suspended = event["kind"], event["suspended"]
        if kind in ENDINGS:
            return True
        own = self.thread is not None and event.get("thread") == self.thread
        if self.thread is not None and not own and suspended != "all":
            return False
        if self.kinds is not None:
            return kind in self.kinds and (own or self.thread is None)
        return suspended != "none" or (own and kind == "threadEnd")


@dataclass(eq=False, slots=True)
class Wait:
    ticket: int
    client: int
    match: Match
    timeout: float | None
    finish: Callable[[Event | RpcError], None]
    deadline: float | None = None


class Waits:
    def __init__(self) -> None:
        self._waits: list[Wait] = []

    def add(self, wait: Wait) -> None:
        wait.deadline = None if wait.timeout is None else time.monotonic() + wait.timeout
        self._waits.append(wait)

    def answer(self, record: Record, named_only: bool = False) -> None:
        """With `named_only`, only the calls that asked for this kind by name."""
        for wait in list(self._waits):
            wanted = wait.match.kinds is not None or not named_only
            if wanted and record.visible_to(wait.client) and wait.match(record.event):
                self._finish(wait, record.event)

    def names(self, kind: str) -> bool:
        """Whether a call has asked for that kind by name."""
        return any(kind in (wait.match.kinds or ()) for wait in self._waits)

    def cancel(self, ticket: int | None = None, client: int | None = None) -> None:
        for wait in list(self._waits):
            if wait.ticket == ticket or wait.client == client:
                self._finish(wait, RpcError(Code.CANCELLED, "the wait was cancelled"))

    def drop(self, ticket: int) -> None:
        """Its call has failed."""
        self._waits = [wait for wait in self._waits if wait.ticket != ticket]

    def expire(self) -> float | None:
        """Ends those whose time is up, and returns when the next one's will be."""
        if not self._waits:
            return None
        for wait in list(self._waits):
            if wait.deadline is not None and wait.deadline <= time.monotonic():
                message = f"no event came within {wait.timeout} s; the target is left as it is"
                self._finish(wait, RpcError(Code.TIMEOUT, message))
        return min([wait.deadline for wait in self._waits if wait.deadline], default=None)

    def _finish(self, wait: Wait, outcome: Event | RpcError) -> None:
        if wait in self._waits:
            self._waits.remove(wait)
            wait.finish(outcome)
