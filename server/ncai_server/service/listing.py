"""`session.list`, which asks every tracer and is not held up for long by any."""

from dataclasses import dataclass
from typing import Any

import msgpack

from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.loop import Loop
from ncai_server.service.sessions import Session, Sessions

_PATIENCE_SECONDS = 2.0


class Listing:
    def __init__(self, loop: Loop, sessions: Sessions, client: Client, call: Call) -> None:
        self._sessions = sessions
        self._client = client
        self._call = call
        self._timer = loop.after(_PATIENCE_SECONDS, self._answer)
        self._awaited: set[Session] = set()

    def start(self) -> None:
        for session in self._sessions.by_id.values():
            if session.epitaph is None:
                self._awaited.add(session)
                question = _Question(self, session)
                session.tracer.call(
                    question, self._client.id, session.id, "session.list", {}, control=False
                )
        if not self._awaited:
            self._answer()

    def heard(self, session: Session) -> None:
        self._awaited.remove(session)
        if not self._awaited:
            self._answer()

    def _answer(self) -> None:
        self._timer.cancel()
        descriptions = map(self._describe, self._sessions.by_id.values())
        self._call.succeed({"sessions": [found for found in descriptions if found is not None]})

    def _describe(self, session: Session) -> dict[str, Any] | None:
        """The tracer's latest word, corrected by what the service knows for itself."""
        if session.description is None:
            return None
        description = session.description | {
            "joined": self._client.id in session.members,
            "ended": session.ended,
            "seq": max(session.seq, session.description["seq"]),
            "clients": [
                {"clientId": member.id} | ({} if member.name is None else {"name": member.name})
                for member in session.members.values()
            ],
        }
        if session.epitaph is not None:
            description["suspended"] = False
            description.pop("event", None)
        return description


@dataclass(slots=True)
class _Question:
    listing: Listing
    session: Session

    def replied(self, payload: memoryview, failed: bool) -> None:
        if not failed:
            self.session.description = msgpack.unpackb(payload)
        self.listing.heard(self.session)

    def orphaned(self) -> None:
        self.listing.heard(self.session)
