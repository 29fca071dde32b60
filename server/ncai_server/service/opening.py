"""Launching and attaching, so that a process has one session however many ask at once."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_server.link import messages
from ncai_server.linux import containers
from ncai_server.service.access import require
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.errands import Errands
from ncai_server.service.options import Options
from ncai_server.service.processes import visibility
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
                session.attached |= "pid" in self.call.params and not answer["joined"]
                session.seq = max(session.seq, answer["seq"])
        if failed and self.if_gone and answer["code"] == Code.INVALID_ENVIRONMENT:
            self.call.attempt(self.if_gone)
        else:
            self.call.relay(payload, failed)
        self.afterwards()

    def orphaned(self) -> None:
        if self.sessions.tracers.stopping:
            self.call.fail(RpcError(Code.NOT_AVAILABLE, "the server is shutting down"))
        else:
            self.call.fail(tracer_died())
        self.afterwards()


class Opening:
    def __init__(self, options: Options, sessions: Sessions, errands: Errands) -> None:
        self._options = options
        self._errands = errands
        self._sessions = sessions
        self._opening: set[int] = set()
        """Sessions that have been asked for, and that their tracers have yet to answer for."""
        self._tracers = sessions.tracers
        self._attaching: dict[int, list[tuple[Client, Call]]] = {}
        """For each process being attached, who else has asked meanwhile."""

    def launch(self, client: Client, call: Call) -> None:
        if not self._options.launch:
            raise RpcError(Code.ACCESS_DENIED, "this server launches nothing; see --no-launch")
        if "container" not in call.params:
            self._open(client, call, self._tracers.warm_up)
            return

        def found(pid: int) -> None:
            # Whoever starts a program beside a process can do to it all that an attach could.
            self._require_in_reach(pid, call)
            call.params = call.params | {"beside": pid}
            self._open(client, call, self._tracers.warm_up)

        self._find(call, found)

    def open_core(self, client: Client, call: Call) -> None:
        # A core may name any file as its memory, and be of a process that no rule covers.
        if not self._options.launch:
            raise RpcError(
                Code.ACCESS_DENIED,
                "this server opens no core files, which could show any file that it may read;"
                " see --no-launch",
            )
        # A core needs no spare to repair it, and a server for one client is unlikely to be asked
        # for more.
        self._open(client, call, self._tracers.warm_up if self._options.listen else lambda: None)

    def attach(self, client: Client, call: Call) -> None:
        if call.answered:  # It was cancelled, or its client lost, while it waited its turn.
            return
        pid, session_id = call.params.get("pid"), call.params.get("session")
        if (pid is None and "container" not in call.params) == (session_id is None):
            raise RpcError(
                Code.INVALID_PARAMS,
                "session.attach: give either pid or session, or a container and perhaps its pid",
                path=["pid" if session_id is None else "session"],
            )
        if "container" in call.params:
            self._find(call, partial(self._attach_found, client, call))
            return
        known = self._sessions.by_pid.get(pid) if pid else self._sessions.by_id.get(session_id or 0)
        if known and known.id in client.feeds and client.feeds[known.id].held is not None:
            self._rejoin(known, client, call)
        elif pid is None:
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

    def _find(self, call: Call, then: Callable[[int], None]) -> None:
        name, inner_id = call.params["container"], call.params.get("pid")
        visible = visibility(self._options, self._sessions)
        self._errands.run(call, partial(containers.resolve, name, inner_id, visible), then)

    def _attach_found(self, client: Client, call: Call, pid: int) -> None:
        others = {name: value for name, value in call.params.items() if name != "container"}
        call.params = others | {"pid": pid}
        self.attach(client, call)

    def require_attachable(self, pid: int, call: Call) -> None:
        """All that the service itself has against attaching to that process, or joining it."""
        session = self._sessions.by_pid.get(pid)
        if session is None or session.attached:
            self._require_in_reach(pid, call)
        if pid in self._tracers.pids or os.path.exists(f"/proc/self/task/{pid}"):
            raise RpcError(
                Code.ACCESS_DENIED,
                f"process {pid} is part of this server, which cannot debug itself",
            )
        if session is None:
            self._require_room()

    def _attach(self, pid: int, client: Client, call: Call) -> None:
        require("control", client.standing.held, f"process {pid} has no session, and starting one")
        self.require_attachable(pid, call)

        def admit_the_rest() -> None:
            for other, waiting in self._attaching.pop(pid):
                waiting.attempt(partial(self.attach, other))
            self._tracers.warm_up_soon(tracer)

        tracer = self._open(client, call, admit_the_rest)
        self._attaching[pid] = []

    def _rejoin(self, session: Session, client: Client, call: Call) -> None:
        """A client that has resumed says where it left off."""
        call.then = partial(client.feeds[session.id].release, call.params.get("after"))
        if session.epitaph is not None:
            client.default_session = session.id
            over = {"joined": True, "ended": True, "suspended": False, "seq": session.seq}
            description = (session.description or {}) | over
            description.pop("event", None)
            call.succeed(description)
            return
        params = {name: call.params[name] for name in call.params.keys() - {"pid", "after"}}
        entry = _Entry(self._sessions, session.id, client, call)
        entry.send(session.tracer, params | {"session": session.id, "resumed": True})

    def _attach_afresh(self, over: Session, client: Client, call: Call) -> None:
        self._sessions.release_pid(over)
        self.attach(client, call)

    def _require_room(self) -> None:
        most = self._options.limits.sessions
        if len(self._opening | self._sessions.by_id.keys()) >= most:
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"the server has {most} sessions, which is its limit; see --max-sessions",
            )

    def _open(self, client: Client, call: Call, afterwards: Callable[[], None]) -> Tracer:
        """The next spare is started only `afterwards`, when it slows nobody's opening."""
        self._require_room()
        tracer, session_id = self._tracers.take(), self._tracers.new_session_id()

        def answered() -> None:
            self._opening.discard(session_id)
            afterwards()

        params = call.params if self._options.probes else call.params | {"noProbes": True}
        _Entry(self._sessions, session_id, client, call, answered).send(tracer, params)
        self._opening.add(session_id)
        return tracer

    def _require_in_reach(self, pid: int, call: Call) -> None:
        if (reach := self._options.reach) is None:
            return
        # The answer is the same whether or not there is such a process.
        if not reach.covers(pid):
            raise RpcError(
                Code.ACCESS_DENIED, f"no --allow-attach rule of this server covers process {pid}"
            )
        if call.params.get("followForks") and not reach.covers(pid, with_children=True):
            raise RpcError(
                Code.ACCESS_DENIED,
                f"following the forks of process {pid} needs an --allow-attach tree: rule",
            )

    def _join(
        self, session: Session, client: Client, call: Call, if_gone: Callable[[Call], None] | None
    ) -> None:
        if session.attached:  # Its process may have changed its program or its user since.
            self._require_in_reach(session.pid, call)
        params = {name: value for name, value in call.params.items() if name != "pid"}
        entry = _Entry(self._sessions, session.id, client, call, if_gone=if_gone)
        entry.send(session.tracer, params | {"session": session.id})
