"""Variables, and the frame in which they have their meaning."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple, Self

from ncai import types
from ncai._core.spelling import as_expression
from ncai._options import Assignable
from ncai.errors import NotAvailable

from .session import Session

_PAGE = 256


class Scope(NamedTuple):
    """A frame as of one stop, which the server checks; without a thread, the globals."""

    session: Session
    thread: int | None = None
    frame: int | None = None
    stop: int | None = None

    async def call(self, method: str, **params: Any) -> dict[str, Any]:
        where = {"thread": self.thread, "frame": self.frame, "stop": self.stop}
        return await self.session.api.call(method, **where, **params)

    async def evaluate(self, expression: str) -> Variable:
        return Variable(await self.call("expression.evaluate", expression=expression), self)

    async def set(self, expression: str, value: Assignable) -> Variable:
        assigned = await self.call(
            "variable.set", expression=expression, value=as_expression(value)
        )
        return Variable(assigned, self)


class Variable(types.Variable):
    """A value as it was when read. Its children can be had until its thread runs."""

    __slots__ = ("_scope",)

    def __init__(self, raw: dict[str, Any], scope: Scope) -> None:
        super().__init__(raw)
        self._scope = scope

    def __eq__(self, other: object) -> bool:
        return isinstance(other, types.Variable) and other.raw == self.raw

    def __str__(self) -> str:
        return f"{self.name} = {self.text}"

    def children(self, start: int = 0, count: int | None = None, *, raw: bool = False) -> Children:
        """Iterates over its members or elements, and fetches them a page at a time.

        With `raw`, a container or smart pointer gives its real members. Where a corrupt container
        ends early, the iterator raises `NotAvailable`.
        """
        return Children(self._scope, self.reference, start, count, raw)

    async def child(self, key: int | str) -> Variable:
        """The child at a position, which may count from the end, or the one with a name."""
        if isinstance(key, str):
            async for child in self.children():
                if child.name == key:
                    return child
            raise KeyError(f"{self.name} has no child {key!r}")
        position = key + (self.child_count or 0) if key < 0 else key
        if position >= 0:
            async for child in self.children(position, 1):
                return child
        raise IndexError(f"{self.name} has no child {key}")

    async def set(self, value: Assignable) -> Variable:
        """Assigns a number, `bytes` as a string, or an expression, and returns the new value."""
        if self.expression is None:
            raise NotAvailable(f"no expression names {self.name}, so it cannot be assigned")
        return await self._scope.set(self.expression, value)


class Children:
    def __init__(
        self, scope: Scope, reference: int | None, start: int, count: int | None, raw: bool
    ) -> None:
        self._scope = scope
        self._reference = reference
        self._next: int | None = start
        self._end = None if count is None else start + count
        self._raw = raw
        self._page: deque[dict[str, Any]] = deque()
        self._problem: str | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Variable:
        if not self._page:
            await self._fetch()
        if self._page:
            return Variable(self._page.popleft(), self._scope)
        if self._problem:
            raise NotAvailable(self._problem)
        raise StopAsyncIteration

    async def _fetch(self) -> None:
        if self._reference is None or self._next in (None, self._end):
            return
        assert self._next is not None
        page = await self._scope.session.api.call(
            "variable.children",
            reference=self._reference,
            start=self._next,
            count=_PAGE if self._end is None else min(_PAGE, self._end - self._next),
            raw=self._raw,
        )
        self._page.extend(page["variables"])
        self._next, self._problem = page.get("next"), page.get("message")
