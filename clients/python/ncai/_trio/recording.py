"""A breakpoint that suspends nothing, as an iterator over what it collects."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from ncai._core.rows import Row, Rows
from ncai.errors import InvalidParams, Timeout

from .points import Breakpoint
from .session import Session


class Recording(Breakpoint):
    """Gives a tuple for each hit, until something suspends the target or the session ends.

    Numbers, booleans, enums and pointers are Python's numbers. Strings and all else are their
    text, and what is not available is None.
    """

    __slots__ = ("_ready", "_rows", "_timeout")

    def __init__(self, session: Session, rows: Rows, timeout: float | None) -> None:
        super().__init__(session, rows.breakpoint)
        self._rows = rows
        self._timeout = timeout
        self._ready: Iterator[Row] = iter(())

    @property
    def lost(self) -> int:
        """How many of the session's events have gone missing, up to the latest tuple."""
        return self._rows.lost

    async def clear(self) -> None:
        """What has been recorded can still be iterated over."""
        await super().clear()
        self._rows.cleared = True
        log = self._session.log
        log.recordings = tuple(each for each in log.recordings if each is not self._rows)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Any, ...]:
        if (row := next(self._ready, None)) is not None:
            return row
        rows = await self._session.connection.wait(self._take, self._timeout)
        if rows is None:
            raise Timeout(f"no hit came within {self._timeout} seconds")
        self._ready = iter(rows)
        if (row := next(self._ready, None)) is None:
            raise StopAsyncIteration
        return row

    def _take(self) -> Iterable[Row] | None:
        rows = self._rows.take()
        is_over = self._rows.cleared or self._session.log.end is not None
        return () if rows is None and is_over else rows


async def start_recording(
    session: Session, expressions: Sequence[str], params: dict[str, Any], timeout: float | None
) -> Recording:
    log, made = session.log, []

    def register(result: dict[str, Any]) -> None:
        made.append(Rows(result["breakpoint"], expressions))
        log.recordings += (made[0],)

    # An older server sends ordinary events.
    with suppress(InvalidParams):
        await session.api.call("event.setMode", kind="breakpoint", enabled=True, series=True)
    params |= {"session": log.session, "suspend": "none", "collect": expressions or None}
    await session.connection.call("breakpoint.set", params, register)
    return Recording(session, made[0], timeout)
