"""Calls by a method's name: one at a time, pipelined, or in a batch."""

from collections.abc import Iterable, Mapping
from typing import Any

from ncai._core.encoding import camel_case
from ncai._core.exchange import Pending
from ncai._core.scopes import SESSIONLESS

from .connection import Connection


class Reply:
    """The reply to a call that has been sent."""

    def __init__(self, connection: Connection, pending: Pending) -> None:
        self._connection = connection
        self._pending = pending

    async def result(self) -> dict[str, Any]:
        """Waits for the result, or raises the call's error. Interrupted, it cancels the call."""
        try:
            await self._connection.wait(self._pending.answered)
        except BaseException:
            self.cancel()
            raise
        return self._pending.result()

    def cancel(self) -> None:
        """Ends the call's wait, if it is waiting; `result` then raises `Cancelled`."""
        self._connection.cancel(self._pending)


class Caller:
    """Parameters may be spelt as on the wire or in snake case; one that is None is left out."""

    def __init__(self, connection: Connection, session: int | None = None) -> None:
        self._connection = connection
        self._session = session

    async def call(self, method: str, /, **params: Any) -> dict[str, Any]:
        """Calls any method, and returns its result as the wire has it."""
        return await self._connection.call(method, self._spell(method, params))

    async def send(self, method: str, /, **params: Any) -> Reply:
        """Sends a call without waiting for its reply. Calls take effect in the order sent."""
        pending = self._connection.exchange.prepare()
        await self._connection.send(pending, method, self._spell(method, params))
        return Reply(self._connection, pending)

    async def batch(self, calls: Iterable[tuple[str, Mapping[str, Any]]]) -> list[Reply]:
        """Sends `(method, params)` pairs in one message. One that fails does not stop the next."""
        spelt = [(method, self._spell(method, params)) for method, params in calls]
        batch = await self._connection.send_batch(spelt)
        return [Reply(self._connection, pending) for pending in batch]

    async def _call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """For a method that takes a session, with `params` spelt as on the wire."""
        if params.get("session") is None:
            params["session"] = self._session
        return await self._connection.call(method, params)

    def _spell(self, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
        spelt = camel_case(params)
        if spelt.get("session") is None and method not in SESSIONLESS:
            spelt["session"] = self._session
        return spelt
