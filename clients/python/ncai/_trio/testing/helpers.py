"""Forced returns and held threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

from ncai._core.session_log import ended
from ncai._core.spelling import place_params
from ncai._options import Place
from ncai.errors import Duplicate, NotAvailable, NotFound

from ..session import Session
from ..thread import Thread
from .director import GONE
from .guard import Guard
from .passage import Passage

_SHOWN_FRAMES = 8


class _Helper(ABC):
    def __init__(self, guard: Guard, session: Session) -> None:
        self._guard = guard
        self._session = session
        self._director = guard.director
        self._breakpoints: list[int] = []
        self._active = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._guard.shielded():
            await self.clear()

    async def clear(self) -> None:
        """Ends it. Clearing twice does nothing."""
        with suppress(*GONE):
            async with self._guard.lock:
                await self._end()

    @abstractmethod
    async def _reached(self, breakpoint: int, thread: int, address: int) -> None: ...

    @abstractmethod
    def _account(self) -> tuple[str, list[dict[str, Any]]]: ...

    async def _end(self) -> None:
        self._active = False
        while self._breakpoints:
            with suppress(NotFound):
                await self._director.call("breakpoint.clear", breakpoint=self._breakpoints.pop())

    async def _break_at(self, place: Place, condition: str | None, **params: Any) -> int:
        director = self._director
        director.has_helpers = True

        def claim(result: dict[str, Any]) -> None:
            director.helpers[result["breakpoint"]] = self
            self._breakpoints.append(result["breakpoint"])

        params |= {**place_params(place), "suspend": "thread"}
        while True:
            try:
                result = await director.call("breakpoint.set", claim, condition=condition, **params)
                break
            except Duplicate:
                # Several helpers may want one place, and the server tells them apart by this text.
                condition = f"({condition or 1})"
        if not result["addresses"] and params.get("module") is None:
            why = result.get("message", "it is pending")
            raise NotFound(
                f"the process has no code for {place!r} ({why}); "
                "if a library that loads later has it, name that with `module`"
            )
        return int(result["breakpoint"])


class ForcedReturn(_Helper):
    """Makes calls of a function return at once. As a context manager, it ends with the block."""

    def __init__(
        self,
        guard: Guard,
        session: Session,
        function: str,
        value: str | None,
        *,
        ignore: int,
        count: int | None,
        within: str | None,
        errno: int | None,
    ) -> None:
        super().__init__(guard, session)
        self._function = function
        self._value = value
        self._ignore = ignore
        self._count = count
        self._within = within
        self._errno = errno
        self._latest: list[dict[str, Any]] = []
        self.forced = 0
        """How many calls it has forced so far."""

    def __repr__(self) -> str:
        return f"<ForcedReturn of {self._function}, forced {self.forced}>"

    async def _start(self, condition: str | None, **params: Any) -> None:
        if self._within is not None and not await self._knows(self._within):
            raise NotFound(f"the process has no function {self._within!r}, which `within` names")
        if self._within is None:
            # The server passes over these for a fraction of the cost.
            params["ignore"], self._ignore = self._ignore, 0
        await self._break_at(self._function, condition, **params)

    async def _knows(self, function: str) -> bool:
        """Only a breakpoint finds a function that was inlined everywhere."""
        never = {"function": function, "condition": "0 && 0", "suspend": "none"}
        probe = await self._director.call("breakpoint.set", None, **never)
        await self._director.call("breakpoint.clear", breakpoint=probe["breakpoint"])
        return bool(probe["addresses"])

    async def _reached(self, breakpoint: int, thread: int, address: int) -> None:
        if not self._active:
            return
        director, within = self._director, self._within
        depth = _SHOWN_FRAMES if within is None else None
        frames = (await director.call("stack.trace", thread=thread, depth=depth))["frames"]
        if within is not None and not any(_is(frame, within) for frame in frames[1:]):
            return
        if frames[0]["pc"] != address:
            return  # Another helper has forced this very call.
        if self._ignore:
            self._ignore -= 1
            return
        if self._errno is not None:
            await self._set_errno(thread, self._errno)
        await director.call("thread.return", thread=thread, value=self._value)
        self._latest = frames[1:_SHOWN_FRAMES]
        self.forced += 1
        if self.forced == self._count:
            await self._end()

    async def _set_errno(self, thread: int, number: int) -> None:
        call = self._director.call
        locate = {"function": "__errno_location", "arguments": [], "returns": "unsigned long"}
        place = await call("thread.call", None, thread=thread, **locate)
        if not isinstance(place.get("value"), int):
            raise NotAvailable(f"cannot find the thread's errno: {place.get('unavailable')}")
        await call("memory.write", address=place["value"], data=number.to_bytes(4, "little"))

    def _account(self) -> tuple[str, list[dict[str, Any]]]:
        what = f"{self._function} was forced to return{f' {self._value}' * bool(self._value)}"
        if not self.forced:
            return f"{self._function} was not forced to return: no call matched", []
        times = "once," if self.forced == 1 else f"{self.forced} times, last"
        return f"{what} {times} to:", self._latest


class Hold(_Helper):
    """Holds one thread at a place. As a context manager, it lets go when the block ends."""

    def __init__(
        self, guard: Guard, session: Session, place: Place, until: Place | None, or_blocked: bool
    ) -> None:
        super().__init__(guard, session)
        self._place = place
        self._until = until
        self._or_blocked = or_blocked
        self._gate = 0
        self._passed: set[int] = set()
        self.thread: Thread | None = None
        """The thread that came to the place first, once one has."""
        self.blocked = False
        """It let go because of `or_blocked`."""

    def __repr__(self) -> str:
        return f"<Hold at {self._place!r}>"

    async def wait(self, *, timeout: float | None = None) -> Thread:
        """Waits until a thread has come to the place, and gives it."""

        def take() -> Thread | None:
            if self.thread is None and (end := self._director.log.end) is not None:
                raise ended(end, f"and no thread had come to {self._place!r}")
            return self.thread

        return await self._guard.expect(take, timeout, f"no thread came to {self._place!r}")

    async def _start(self, condition: str | None, module: str | None, thread: int | None) -> None:
        self._gate = await self._break_at(self._place, condition, module=module, thread=thread)
        if self._until is not None:
            await self._break_at(self._until, None, module=module)

    async def _reached(self, breakpoint: int, thread: int, address: int) -> None:
        director = self._director
        if not self._active:
            return
        if breakpoint != self._gate:
            assert self._until is not None
            if self.thread is None or self.thread.id != thread:
                top = (await director.call("stack.trace", thread=thread, depth=1))["frames"][0]
                passage = Passage(place_params(self._until), top, self._has_passed)
                director.passages.setdefault(thread, []).append(passage)
        elif self.thread is None:
            director.held.add(thread)
            self.thread = Thread(self._session, thread)
            self._breakpoints.remove(breakpoint)
            # The reply also wakes whoever is in `wait`.
            await director.call("breakpoint.clear", breakpoint=breakpoint)
            if self._passed - {thread}:
                await self._end(let_go=False)
            elif self._or_blocked:
                director.polls.append(self._look_for_blocked)
                director.connection.wake()

    async def _look_for_blocked(self, threads: list[dict[str, Any]]) -> None:
        assert self.thread is not None
        locks = [each["waitsFor"] for each in threads if "waitsFor" in each]
        if any(lock["kind"] == "mutex" and lock.get("owner") == self.thread.id for lock in locks):
            self.blocked = True
            await self._end()

    async def _has_passed(self, thread: int) -> None:
        self._passed.add(thread)
        if self.thread is not None and self.thread.id != thread:
            await self._end()

    async def _end(self, let_go: bool = True) -> None:
        holds = self._holds()
        with suppress(ValueError):
            self._director.polls.remove(self._look_for_blocked)
        passages = self._director.passages
        for thread in tuple(passages):
            passages[thread] = [each for each in passages[thread] if each.done != self._has_passed]
            if not passages[thread]:
                del passages[thread]
        await super()._end()
        if holds and self.thread is not None:
            self._director.held.discard(self.thread.id)
            if let_go:
                await self._director.let_go(self.thread.id)

    def _holds(self) -> bool:
        return self._active and self.thread is not None and self.thread.id in self._director.held

    def _account(self) -> tuple[str, list[dict[str, Any]]]:
        if self.thread is None:
            return f"No thread has come to the hold at {self._place!r}", []
        until = "" if self._until is None else f" until another has passed {self._until!r}"
        if self.blocked:
            until = " until another waited for its mutex"
        tense = "is" if self._holds() else "was"
        return f"Thread {self.thread.id} {tense} held at {self._place!r}{until}", []


def _is(frame: dict[str, Any], function: str) -> bool:
    """As for a breakpoint, a name may leave out its namespaces."""
    name = frame.get("function", "")
    return bool(name == function or name.endswith(f"::{function}"))
