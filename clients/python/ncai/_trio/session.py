"""What the handles of one target share."""

from typing import Any

from ncai._core.backlog import RawEvent
from ncai._core.session_log import SessionLog

from .api import Api
from .connection import Connection


class Session:
    def __init__(self, connection: Connection, log: SessionLog) -> None:
        self.connection = connection
        self.log = log
        self.api = Api(connection, log.session)

    async def run(self, method: str, params: dict[str, Any], resumed: int | None) -> RawEvent:
        """Makes a call that resumes one thread, or with None all, and waits for its event."""
        params["session"], params["wait"] = self.log.session, True
        self.log.resumed(resumed)
        result = await self.connection.call(method, params, self.note_returned)
        event: RawEvent = result["event"]
        return event

    async def resume(self, method: str, params: dict[str, Any], resumed: int | None) -> None:
        """The same without the wait. Earlier stops are void from the reply on."""
        params["session"] = self.log.session
        await self.connection.call(method, params, lambda _: self.log.resumed(resumed))

    async def look(self, method: str, params: dict[str, Any]) -> tuple[dict[str, Any], int]:
        """A call's result, and the latest event as of its reply, to tell later if it is stale."""
        params["session"] = self.log.session
        seqs: list[int] = []
        result = await self.connection.call(method, params, lambda _: seqs.append(self.log.seq))
        return result, seqs[0]

    def note_returned(self, result: dict[str, Any]) -> None:
        self.log.returned(result["event"])


class Handle:
    """Names one thing of a target. It holds no state, so it is never out of date."""

    __slots__ = ("_session", "id")

    def __init__(self, session: Session, number: int) -> None:
        self._session = session
        self.id = number

    def __index__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _key(self) -> tuple[type, SessionLog, int]:
        return type(self), self._session.log, self.id
