"""Events, as callbacks and as an iterator."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, overload

from ncai._core.backlog import RawEvent
from ncai._core.listeners import Listener
from ncai._core.session_log import SessionLog
from ncai._record import as_event, kind_name
from ncai.errors import Timeout
from ncai.types import Event

from .connection import Connection

E = TypeVar("E", bound=Event)


class EventSource:
    """The events of one session or, without a log, of all the connection's.

    A kind is a name such as `"breakpoint"` or a class such as `types.BreakpointEvent`.
    """

    _connection: Connection
    _log: SessionLog | None = None

    @overload
    def on(self, kind: type[E], callback: Callable[[E], object]) -> Listener: ...
    @overload
    def on(self, kind: str, callback: Callable[[Event], object]) -> Listener: ...
    def on(self, kind: str | type[Event], callback: Callable[[Any], object]) -> Listener:
        """Calls `callback` with each later event of a kind; `types.Event` stands for all."""
        session = None if self._log is None else self._log.session
        return self._connection.listen(session, kind_name(kind), callback)

    def events(self, *kinds: str | type[Event], timeout: float | None = None) -> "Events":
        """Iterates over the events, from the oldest that no iterator has passed.

        With `kinds` it passes over all others but `lost`. It raises `Timeout` when it has waited
        that long for one event. A target's iterator ends with its session.
        """
        return Events(self._connection, self._log, kinds, timeout)


class Events:
    def __init__(
        self,
        connection: Connection,
        log: SessionLog | None,
        kinds: tuple[str | type[Event], ...],
        timeout: float | None,
    ) -> None:
        self._connection = connection
        self._log = log
        self._backlog = connection.exchange.backlog if log is None else log.backlog
        names = {kind_name(kind) for kind in kinds}
        self._kinds = {"lost", *names} if names and None not in names else None
        self._timeout = timeout

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = await self._connection.wait(self._take, self._timeout)
        if event is None:
            raise Timeout(f"no event came within {self._timeout} seconds")
        if not event:
            raise StopAsyncIteration
        return as_event(event)

    def _take(self) -> RawEvent | None:
        """The next event; an empty one if none can follow."""
        while (event := self._backlog.take()) is not None:
            if self._kinds is None or event["kind"] in self._kinds:
                return event
        return {} if self._log is not None and self._log.end is not None else None
