"""Launching and attaching, so that a process has one session however many ask at once."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_server.link import messages
from ncai_server.service.access import require
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.sessions import Session, Sessions, tracer_died
from ncai_server.service.tracers import Tracer


@dataclass(slots=True)
class _Entry:
    """A call that makes or joins a session, while its tracer has it."""

    sessions: Sessions
    session_id: int
    client: Client
    call: Call
    afterwards: Callable[[], None] = lambda: None
    if_gone: Callable[[Call], None] | None = None
    """What to do instead, if the session turns out to be over."""

    def send(self, tracer: Tracer, params: dict[str, Any]) -> None:
        client = self.client
        standing = client.sessions.get(self.session_id, client.standing)
        ticket = tracer.call(
            self,
            client.id,
            self.session_id,
            self.call.request.method,
            params,
            control="control" in standing.held,
            name=client.name,
        )
        self.call.on_cancel = lambda: tracer.send(messages.Cancel(ticket))

    def replied(self, payload: memoryview, failed: bool) -> None:
        answer = msgpack.unpackb(payload)
        if not failed:
            self.client.default_session = self.session_id
            if session := self.sessions.by_id.get(self.session_id):
                session.description = answer
                session.seq = max(session.seq, answer["seq"])
        if failed and self.if_gone and answer["code"] == Code.INVALID_ENVIRONMENT:
            self.call.attempt(self.if_gone)
        else:
            self.call.relay(payload, failed)
        self.afterwards()

    def orphaned(self) -> None:
        self.call.fail(tracer_died())
        self.afterwards()


class Opening:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._tracers = sessions.tracers
        self._attaching: dict[int, list[tuple[Client, Call]]] = {}
        """For each process being attached, who else has asked meanwhile."""

    def launch(self, client: Client, call: Call) -> None:
        self._open(client, call, self._tracers.warm_up)

    def attach(self, client: Client, call: Call) -> None:
        if call.answered:  # It was cancelled, or its client lost, while it waited its turn.
            return
        pid, session_id = call.params.get("pid"), call.params.get("session")
        if (pid is None) == (session_id is None):
            raise RpcError(
                Code.INVALID_PARAMS,
                "session.attach: give either pid or session",
                path=["pid" if pid is None else "session"],
            )
        if pid is None:
            session = self._sessions.by_id.get(call.params["session"])
            if session is None or session.epitaph is not None:
                raise RpcError(
                    Code.INVALID_ENVIRONMENT,
                    f"there is no session {session_id} to join; see session.list",
                )
            self._join(session, client, call, None)
        elif pid in self._attaching:
            self._attaching[pid].append((client, call))
            call.on_cancel = lambda: call.fail(RpcError(Code.CANCELLED, "the call was cancelled"))
        elif session := self._sessions.by_pid.get(pid):
            self._join(session, client, call, partial(self._attach_afresh, session, client))
        else:
            self._attach(pid, client, call)

    def _attach(self, pid: int, client: Client, call: Call) -> None:
        require("control", client.standing.held, f"process {pid} has no session, and starting one")
        if pid in self._tracers.pids or os.path.exists(f"/proc/self/task/{pid}"):
            raise RpcError(
                Code.ACCESS_DENIED,
                f"process {pid} is part of this server, which cannot debug itself",
            )

        def admit_the_rest() -> None:
            for other, waiting in self._attaching.pop(pid):
                waiting.attempt(partial(self.attach, other))
            self._tracers.warm_up()

        self._open(client, call, admit_the_rest)
        self._attaching[pid] = []

    def _attach_afresh(self, over: Session, client: Client, call: Call) -> None:
        self._sessions.release_pid(over)
        self.attach(client, call)

    def _open(self, client: Client, call: Call, afterwards: Callable[[], None]) -> None:
        """The next spare is started only `afterwards`, when it slows nobody's opening."""
        tracer = self._tracers.take()
        entry = _Entry(self._sessions, self._tracers.new_session_id(), client, call, afterwards)
        entry.send(tracer, call.params)

    def _join(
        self, session: Session, client: Client, call: Call, if_gone: Callable[[Call], None] | None
    ) -> None:
        params = {name: value for name, value in call.params.items() if name != "pid"}
        entry = _Entry(self._sessions, session.id, client, call, if_gone=if_gone)
        entry.send(session.tracer, params | {"session": session.id})
