"""Which sessions there are, who is in them, and the relay between those clients and the tracers.

All else about a session is its tracer's. The service answers for one only once that has died.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_server.link import messages
from ncai_server.linux import procfs
from ncai_server.service.access import READ_ONLY
from ncai_server.service.calls import Call
from ncai_server.service.client import Client
from ncai_server.service.feed import Feed
from ncai_server.service.loop import Loop
from ncai_server.service.runs import Run
from ncai_server.service.tracers import Tracer, Tracers
from ncai_server.symbols.sources import Sources

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Session:
    id: int
    pid: int
    tracer: Tracer
    parent: int | None
    core: bool = False
    members: dict[int, Client] = field(default_factory=dict)
    seq: int = 0
    ended: bool = False
    attached: bool = False
    """Neither launched nor followed from a parent."""
    description: dict[str, Any] | None = None
    """The latest from its tracer; None while it is being launched."""
    ending: dict[str, Any] | None = None
    """Its last event, if its tracer has ended it."""
    epitaph: dict[str, Any] | None = None
    """Its last event, once its tracer is gone."""


@dataclass(slots=True)
class _Relayed:
    sessions: "Sessions"
    session: Session
    client: Client
    call: Call

    def replied(self, payload: memoryview, failed: bool) -> None:
        self.call.relay(payload, failed)

    def orphaned(self) -> None:
        ended = self.session.ending is not None
        if ended or self.call.waits or self.call.request.method == "session.detach":
            self.call.attempt(lambda call: self.sessions.forward(self.session, self.client, call))
        else:
            self.call.fail(tracer_died())


def tracer_died() -> RpcError:
    return RpcError(
        Code.INTERNAL,
        "the session's tracer died before it answered; the server's log has the details",
        reason="tracerLost",
    )


class Sessions:
    def __init__(self, loop: Loop, sources: Sources) -> None:
        self.tracers = Tracers(loop, sources, self._on_message, self._on_tracer_gone)
        self.by_id: dict[int, Session] = {}
        self.by_pid: dict[int, Session] = {}
        """Those that have not ended."""
        self._clients: dict[int, Client] = {}
        self.on_lost: list[Callable[[int], None]] = []
        """Each is told the id of a client that is gone for good."""

    def welcome(self, client: Client) -> None:
        self._clients[client.id] = client

    def lose(self, client: Client) -> None:
        del self._clients[client.id]
        for tell in self.on_lost:
            tell(client.id)
        for tracer in self.tracers.connected:
            if client.id in tracer.clients:
                tracer.clients.remove(client.id)
                tracer.send(messages.Lost(client.id))
        for session_id in list(client.sessions):
            self._leave(self.by_id[session_id], client.id)

    def throttle(self, client: Client) -> None:
        """Takes up a change in how far behind the client is, or in what that should mean."""
        for session_id in list(client.feeds):
            self._tune(self.by_id[session_id], client)

    def hold_events(self, client: Client) -> None:
        for feed in client.feeds.values():
            feed.hold()

    def replace(self, former: Client, client: Client) -> None:
        self.lose(client)
        client.take_over(former)
        self.welcome(client)
        for session_id in client.sessions:
            self.by_id[session_id].members[client.id] = client

    def forward(self, session: Session, client: Client, call: Call) -> None:
        if session.epitaph is not None:
            self._answer_for_the_dead(session, client, call)
            return
        if (standing := client.sessions.get(session.id)) is None:
            raise RpcError(Code.INVALID_ENVIRONMENT, f"session {session.id} is closed")
        tracer = session.tracer
        ticket = tracer.call(
            _Relayed(self, session, client, call),
            client.id,
            session.id,
            call.request.method,
            call.params,
            control="control" in standing.held,
        )
        call.on_cancel = lambda: tracer.send(messages.Cancel(ticket))

    def announce_control(self, session: Session, client: Client) -> None:
        control = "control" in client.sessions[session.id].held
        session.tracer.send(messages.SetControl(client.id, session.id, control))
        self._tune(session, client)

    def release_pid(self, session: Session) -> None:
        if self.by_pid.get(session.pid) is session:
            del self.by_pid[session.pid]

    def _tune(self, session: Session, client: Client) -> None:
        feed = client.feeds[session.id]
        feed.may_slow = client.overflow == "slow" and "control" in client.sessions[session.id].held
        feed.keeps = client.grace > 0
        feed.link_changed(client.behind)
        self._pace(session.tracer, client.id)

    def _pace(self, tracer: Tracer, client_id: int) -> None:
        if (client := self._clients.get(client_id)) is None:
            return
        feeds = [client.feeds[number] for number in tracer.sessions if number in client.feeds]
        slowing = any(feed.slowing for feed in feeds)
        if slowing != (tracer.pid in client.slowing):
            client.slowing ^= {tracer.pid}
            tracer.send(messages.Throttle(client_id, slowing))
        if not client.overrun and any(feed.overrun for feed in feeds):
            log.warning("dropping client %d, which takes none of its events", client_id)
            client.overrun = True
            client.hang_up()

    def _relay_run(self, message: messages.Events, payload: memoryview) -> None:
        run = Run(message.total, message.is_series)
        if session := self.by_id.get(message.session):
            session.seq = max(session.seq, message.seq)
        for client in filter(None, map(self._clients.get, message.clients)):
            bundled = client.id in message.batched
            if feed := client.feeds.get(message.session):
                feed.offer_run(message.seq, payload, run, bundled)
            else:  # It has just left.
                client.output.events(payload, run, bundled=bundled)

    def _on_message(self, tracer: Tracer, message: Any, payload: memoryview) -> None:
        # By keyword: for each positional pattern, Python 3.11 leaves a string in its type cache.
        match message:
            case messages.Event(
                session=session_id, seq=seq, clients=clients, batched=batched, vital=vital
            ):
                if session := self.by_id.get(session_id):
                    session.seq = max(session.seq, seq)
                for client_id in clients:
                    if (client := self._clients.get(client_id)) is None:
                        continue
                    if feed := client.feeds.get(session_id):
                        feed.offer(seq, payload, vital, client_id in batched)
                    else:  # It has just left.
                        client.output.event(payload, bundled=client_id in batched)
            case messages.Events():
                self._relay_run(message, payload)
            case messages.Opened(session=session_id, pid=pid, parent=parent, core=core):
                self._open(Session(session_id, pid, tracer, parent, core))
            case messages.Joined(session=session_id, client=client_id):
                # A client that is lost by now has a `Lost` on its way to the tracer.
                if client := self._clients.get(client_id):
                    self._join(self.by_id[session_id], client)
            case messages.Left(session=session_id, client=client_id):
                self._leave(self.by_id[session_id], client_id)
            case messages.Ended(session=session_id, event=event):
                self.by_id[session_id].ending = event
                self._end(self.by_id[session_id])
            case messages.Closed(session=session_id):
                self._close(self.by_id[session_id])

    def _open(self, session: Session) -> None:
        self.by_id[session.id] = session
        if not session.core:
            self.by_pid[session.pid] = session
        session.tracer.sessions.add(session.id)
        parent = self.by_id.get(session.parent or 0)
        if parent is not None and parent.description is not None:
            known = {"session": session.id, "pid": session.pid, "innerId": session.pid}
            with suppress(OSError):
                known["innerId"] = procfs.status(session.pid).inner_id
            session.description = parent.description | known | {"suspended": True, "unstopped": []}
            session.description.pop("event", None)
        log.info("session %d opened on process %d", session.id, session.pid)

    def _join(self, session: Session, client: Client) -> None:
        if session.id in client.sessions:
            return
        session.members[client.id] = client
        # A followed child starts with its parent's clients, as they stand there.
        inherited = client.sessions.get(session.parent or 0)
        client.sessions[session.id] = standing = (inherited or client.standing).copy()
        if session.core:
            standing.potential &= READ_ONLY
            standing.held &= READ_ONLY
        pace = partial(self._pace, session.tracer, client.id)
        client.feeds[session.id] = feed = Feed(session.id, client.output, pace)
        if client.away:
            feed.hold()
        if inherited is not None:
            self.announce_control(session, client)  # A change may have crossed the fork.
        self._tune(session, client)

    def _leave(self, session: Session, client_id: int) -> None:
        if (client := session.members.pop(client_id, None)) is not None:
            self._part(session, client)
        if session.epitaph is not None and not session.members:
            self._close(session)

    def _part(self, session: Session, client: Client) -> None:
        del client.sessions[session.id]
        client.feeds.pop(session.id).close()
        self._pace(session.tracer, client.id)

    def _end(self, session: Session) -> None:
        session.ended = True
        self.release_pid(session)

    def _close(self, session: Session) -> None:
        self._end(session)
        for client in session.members.values():
            self._part(session, client)
        session.members.clear()
        session.tracer.sessions.discard(session.id)
        if self.by_id.pop(session.id, None):
            log.info("session %d closed", session.id)

    def _on_tracer_gone(self, tracer: Tracer) -> None:
        for session_id in sorted(tracer.sessions):
            session = self.by_id[session_id]
            session.epitaph = session.ending or {
                "session": session.id,
                "seq": session.seq + 1,
                "kind": "detach",
                "suspended": "none",
                "reason": "tracerLost",
            }
            # The clients of an ended session have had their last event, as at a shutdown.
            if not session.ended:
                log.error("session %d on process %d has lost its tracer", session.id, session.pid)
                self._end(session)
                session.seq += 1
                payload = msgpack.packb(session.epitaph)
                for client in list(session.members.values()):
                    client.feeds[session.id].offer(session.seq, payload, vital=True, bundled=False)
            if not session.members or session.description is None:
                self._close(session)

    def _answer_for_the_dead(self, session: Session, client: Client, call: Call) -> None:
        if call.waits:
            call.succeed({"event": session.epitaph})
        elif call.request.method == "session.detach":
            for client_id in list(session.members) if call.params.get("all") else [client.id]:
                self._leave(session, client_id)
            call.succeed({})
        elif session.ending is not None:
            what = "has exited" if session.ending["kind"] == "exit" else "is detached"
            raise RpcError(Code.TARGET_EXITED, f"process {session.pid} {what}")
        else:
            remedy = f"attach to process {session.pid} again if it still runs"
            raise RpcError(
                Code.TARGET_EXITED,
                f"session {session.id} ended when its tracer died;"
                f" {'open the core again' if session.core else remedy}",
            )
