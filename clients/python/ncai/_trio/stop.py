"""Why, and where, a target stopped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from ncai import types
from ncai._core.backlog import RawEvent
from ncai._core.session_log import ENDINGS, ended
from ncai._record import as_event
from ncai.errors import Error, NotAvailable, ThreadNotAlive

from . import thread as threads
from .frames import Frame
from .points import Breakpoint, Watchpoint
from .session import Session
from .variables import Scope, Variable


class Stop:
    """The event that ended a run, a step or a wait. That may be the end of the process."""

    __slots__ = ("_raw", "_session")

    def __init__(self, session: Session, raw: RawEvent) -> None:
        self._session = session
        self._raw = raw

    @property
    def event(self) -> types.Event:
        """The event, with all its fields."""
        return as_event(self._raw)

    @property
    def kind(self) -> str:
        """The event's kind: breakpoint, watchpoint, step, signal, suspend, exit and so on."""
        return str(self._raw["kind"])

    @property
    def ended(self) -> bool:
        """The session is over. `thread` and `frame` then raise `TargetExited`, which says why."""
        return self._raw["kind"] in ENDINGS

    @property
    def thread(self) -> threads.Thread:
        """The thread that stopped."""
        if self.ended or "thread" not in self._raw:
            raise self._lacks("thread")
        return threads.Thread(self._session, self._raw["thread"])

    @property
    def frame(self) -> Frame:
        """That thread's top frame."""
        if "frame" not in self._raw:
            raise self._lacks("frame")
        return Frame(self._raw["frame"], self._scope())

    async def evaluate(self, expression: str) -> Variable:
        """Evaluates in that frame."""
        return await self.frame.evaluate(expression)

    @property
    def collected(self) -> dict[str, Variable]:
        """The values of the breakpoints' `collect`, by expression."""
        return {raw["name"]: Variable(raw, self._scope()) for raw in self._raw.get("collected", ())}

    @property
    def return_value(self) -> Variable | None:
        """After a step out, a frame pop or a method exit, unless the function returns nothing."""
        raw = self._raw.get("returnValue")
        return None if raw is None else Variable(raw, self._scope())

    @property
    def registers(self) -> dict[str, Any]:
        """The registers that the run or step asked for, which cost no further round trip."""
        return self._raw.get("registers") or {}

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """The breakpoints that were hit."""
        return [Breakpoint(self._session, number) for number in self._raw.get("breakpoints", ())]

    @property
    def watchpoint(self) -> Watchpoint | None:
        """The watchpoint that was hit."""
        number = self._raw.get("watchpoint")
        return None if number is None else Watchpoint(self._session, number)

    def __repr__(self) -> str:
        if "frame" not in self._raw:
            return f"<Stop {self.event!r}>"
        where = f"{self.frame.pc:#x} in {self.frame.function or self.frame.module_name or '?'}"
        return f"<Stop {self.kind}, thread {self._raw.get('thread')} at {where}>"

    def _scope(self) -> Scope:
        return Scope(self._session, self._raw.get("thread"), 0, self._raw["seq"])

    def _lacks(self, what: str) -> Error:
        if self.ended:
            return ended(self._raw, f"so there is no {what}")
        if self.kind == "threadEnd":
            return ThreadNotAlive(f"thread {self._raw['thread']} ended, so there is no {what}")
        return NotAvailable(f"this {self.kind} event has no {what}")


class Stops:
    """Resumes the target before each item, and ends with the session."""

    def __init__(
        self, session: Session, registers: Sequence[str] | None, timeout: float | None
    ) -> None:
        self._session = session
        self._params = {"registers": registers, "timeout": timeout}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Stop:
        event = await self._session.run("session.resume", self._params, None)
        if event["kind"] in ENDINGS:
            raise StopAsyncIteration
        return Stop(self._session, event)
