"""Stacks and their frames."""

from __future__ import annotations

from typing import Any, Literal

from ncai import types
from ncai._core.frames import instrumentation, is_tail_call
from ncai._options import Assignable, Suspend
from ncai.errors import NotAvailable

from .points import Watchpoint
from .session import Session
from .variables import Scope, Variable


class Frame(types.Frame):
    """A frame as of one stop. Once its thread has run, asking it anything raises `Stale`."""

    __slots__ = ("_scope",)

    def __init__(self, raw: dict[str, Any], scope: Scope) -> None:
        super().__init__(raw)
        self._scope = scope

    def __eq__(self, other: object) -> bool:
        return isinstance(other, types.Frame) and other.raw == self.raw

    def __str__(self) -> str:
        what = "<signal handler called>" if self.kind == "signal" else self.function or "?"
        notes = " (inlined)" * self.inlined + " (tail call)" * is_tail_call(self.raw)
        notes += f" ({offsets})" if (offsets := instrumentation(self.raw)) else ""
        if self.file is not None:
            return f"{what} at {self.file}{f':{self.line}' * (self.line is not None)}{notes}"
        home = self.module_name or self.assembly
        return f"{what} at {self.pc:#x}{f' in {home}' * bool(home)}{notes}"

    @property
    def index(self) -> int:
        """0 is the innermost."""
        return self._scope.frame or 0

    # It replaces the field of that name, which only a dump with variables fills.
    async def variables(self) -> dict[str, Variable]:  # type: ignore[override]
        """The arguments and locals, by name, but for those that an inner block hides.

        Raises `NotAvailable` if the frame has no debug information.
        """
        result = self.raw if "variables" in self.raw else await self._scope.call("stack.variables")
        if "message" in result and not result["variables"]:
            raise NotAvailable(result["message"])
        visible = (raw for raw in result["variables"] if not raw.get("shadowed"))
        return {raw["name"]: Variable(raw, self._scope) for raw in visible}

    async def evaluate(self, expression: str) -> Variable:
        return await self._scope.evaluate(expression)

    async def set(self, expression: str, value: Assignable) -> Variable:
        """Assigns a number, `bytes` as a string, or an expression, and returns the new value."""
        return await self._scope.set(expression, value)

    async def watch(
        self,
        expression: str,
        *,
        mode: Literal["read", "write", "access"] = "write",
        condition: str | None = None,
        suspend: Suspend | None = None,
    ) -> Watchpoint:
        """Watches what an expression names here. A local is watched until this frame returns."""
        session, thread, frame, _ = self._scope
        await self._require_current()
        info = await session.api.watchpoint.set(
            expression=expression,
            thread=thread,
            frame=frame,
            mode=mode,
            condition=condition,
            suspend=suspend,
        )
        return Watchpoint(session, info.watchpoint)

    async def notify_pop(self) -> None:
        """Asks for a `framePop` stop, with the return value, when this frame returns."""
        if self.frame_address is None:
            raise NotAvailable(f"the frame address of {self} is not known")
        await self._require_current()
        await self._scope.session.api.call(
            "stack.notifyFramePop", thread=self._scope.thread, frame_address=self.frame_address
        )

    async def _require_current(self) -> None:
        """For the methods that take no `stop`."""
        await self._scope.evaluate("0")


class Stack(list[Frame]):
    """One thread's frames, innermost first. It prints as a backtrace."""

    def __init__(self, session: Session, raw: dict[str, Any], stop: int, start: int = 0) -> None:
        super().__init__(
            Frame(frame, Scope(session, raw["thread"], index, stop))
            for index, frame in enumerate(raw["frames"], start)
        )
        self.thread: int = raw["thread"]
        self.truncated: bool = raw["truncated"]
        """The last of these is not the thread's outermost frame."""
        self.reason: str | None = raw.get("reason") or raw.get("error")
        """Why not, or why there are no frames."""
        self.runtime_problem: str | None = raw.get("runtimeProblem")
        """Why a managed runtime's frames are missing from it, or have no names."""
        self.next: int | None = raw.get("next")
        """The `start` of the next page, if there is one."""
        self.name: str | None = raw.get("name")
        """The thread's. Like the three below, it comes only from `Target.stacks`."""
        self.holds_gil: bool = raw.get("holdsGil", False)
        self.syscall: str | None = raw.get("syscall")
        self.waits_for = types.Lock(raw["waitsFor"]) if "waitsFor" in raw else None

    @property
    def managed(self) -> list[Frame]:
        """Only the frames of Java, .NET and Python, as the program's own stack trace has them."""
        return [frame for frame in self if frame.managed_depth >= 0]

    def __str__(self) -> str:
        lines = [f"#{frame.index:<3}{frame}" for frame in self]
        lines += (f"... {why}" for why in (self.reason, self.runtime_problem) if why)
        return "\n".join(lines)
