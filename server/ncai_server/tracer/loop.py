"""The tracer's loop."""

import logging
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.family import Family
from ncai_server.control.operations import before_arming
from ncai_server.link import codec, messages
from ncai_server.link.messages import Call, ToTracer
from ncai_server.patching.journal import Journal
from ncai_server.symbols.sources import Sources
from ncai_server.target import background
from ncai_server.tracer import handlers, opening
from ncai_server.tracer.host import Host
from ncai_server.tracer.loading import Loading
from ncai_server.tracer.outbox import Outbox, Result
from ncai_server.tracer.poller import READABLE
from ncai_server.tracer.request import Request

if TYPE_CHECKING:
    from ncai_server.tracer.cores.session import CoreSession

log = logging.getLogger(__name__)

_SET_POINTS = ("breakpoint.set", "watchpoint.set")
_MAY_ARM = (
    *("thread.step", "thread.runTo", "thread.setStepMode", "stack.notifyFramePop"),
    *("event.subscribe", "event.setMode"),
)


class Loop:
    def __init__(
        self, link: socket.socket, session_counter: int, journal: Journal, sources: Sources
    ) -> None:
        link.setblocking(True)
        self._link = link
        self._decoder = codec.Decoder()
        self._host = host = Host(Outbox(link), session_counter, Family(journal))
        self._loading = Loading(host, link.fileno(), sources)
        background.install(self._loading)
        self._profiler: Callable[[Call], Result | None] | None = None
        self._core: CoreSession | None = None
        self._serving = True
        self._has_input = False
        self._holds_calls = False
        host.poller.watch(link.fileno(), READABLE, self._note_input)
        host.poller.watch(host.family.tracees.descriptor, READABLE, host.family.tracees.collect)
        self._leave_on(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def run(self) -> None:
        try:
            while self._serving:
                self._turn()
        finally:
            self._let_go()

    def _turn(self) -> None:
        host = self._host
        deadlines = [session.tend() for session in list(host.sessions.values())]
        if self._core:
            deadlines.append(self._core.events.waits.expire())
        soonest = min(filter(None, (host.family.tend(), *deadlines)), default=None)
        timeout = None if soonest is None else max(0, soonest - monotonic())
        host.outbox.flush()
        host.poller.run_once(0 if host.family.busy else timeout)
        # Stops come after the console, so that output precedes the stop that followed it; and
        # before requests, which must not find a stop that is collected but not handled.
        host.family.advance()
        if self._holds_calls:
            self._answer_held()
        if self._has_input:
            self._has_input = False
            self._receive()

    def _note_input(self) -> None:
        self._has_input = True

    def _receive(self) -> None:
        try:
            count = self._link.recv_into(self._decoder.space())
        except OSError:
            count = 0
        self._serving &= count > 0
        for message, _ in self._decoder.received(count):
            self._on_message(message)
            self._host.family.advance()
            if self._holds_calls:
                self._answer_held()
            self._host.outbox.flush()

    def _answer_held(self) -> None:
        for session in list(self._host.sessions.values()):
            while call := session.calling.release():
                self._answer(call)
                self._host.family.advance()
        self._holds_calls = any(each.calling.holds_any for each in self._host.sessions.values())

    def _on_message(self, message: ToTracer) -> None:
        host = self._host
        match message:
            case Call():
                own = host.sessions.get(message.session)
                if own and own.calling.holds(message):
                    self._holds_calls = True
                else:
                    self._answer(message)
            case messages.Cancel(ticket) if self._core:
                self._core.events.waits.cancel(ticket=ticket)
            case messages.Lost(client) if self._core:
                self._core.lose(client)
            case messages.Cancel(ticket):
                for session in list(host.sessions.values()):
                    session.events.waits.cancel(ticket=ticket)
                    session.calling.cancel(ticket=ticket)
            case messages.SetControl(client, number, control):
                if number in host.sessions and client in host.sessions[number].members:
                    host.sessions[number].members[client].control = control
            case messages.Throttle(client, True):
                host.behind.add(client)
            case messages.Throttle(client):
                host.behind.discard(client)
                for session in host.sessions.values():
                    session.catch_up()
            case messages.Lost(client):
                host.behind.discard(client)
                for session in list(host.sessions.values()):
                    session.events.waits.cancel(client=client)
                    session.calling.cancel(client=client)
                    if client in session.members:
                        session.leave(session.members[client], lost=True)
            case messages.Ping(ticket):
                host.outbox.reply(ticket, {})
            case messages.Repair(ticket, records):
                host.family.repair((kind, pid, number, data) for kind, pid, number, data in records)
                host.outbox.reply(ticket, {})
            case messages.Shutdown():
                self._serving = False

    def _answer(self, call: Call) -> None:
        self._host.outbox.mark()
        outcome: Result | RpcError | None
        try:
            outcome = self._route(call)
        except RpcError as error:
            outcome = error
        except ProcessLookupError:
            outcome = RpcError(Code.TARGET_EXITED, "the process, or that thread, is exiting")
        except MemoryError:
            outcome = RpcError(Code.OUT_OF_MEMORY, f"the server has no memory for {call.method}")
        except Exception as error:
            log.exception("%s failed", call.method)
            outcome = RpcError(Code.INTERNAL, f"{call.method} failed in the server: {error!r}")
        if isinstance(outcome, RpcError) and call.session in self._host.sessions:
            self._host.sessions[call.session].events.waits.drop(call.ticket)
        if outcome is not None:
            self._host.outbox.reply_at_mark(call.ticket, outcome)

    def _route(self, call: Call) -> Result | None:
        host = self._host
        session = host.sessions.get(call.session)
        if call.method == "server.diagnose":
            from ncai_server.tracer.diagnosis import diagnose  # Few tracers are ever asked.

            return diagnose(call.params)
        if call.method.startswith("profile."):
            from ncai_server.tracer.profiler import Profiler  # Likewise.

            self._profiler = self._profiler or Profiler(host).answer
            return self._profiler(call)
        if call.method == "session.openCore":
            from ncai_server.tracer.cores.session import CoreSession  # As few are.

            self._core = CoreSession(host.outbox, call)
        if self._core:
            return self._core.answer(call)
        if call.method == "session.launch":
            opening.launch(host, call)
            return None
        if call.method == "session.attach" and "session" not in call.params:
            return opening.attach(host, call)
        if session and call.method == "session.attach":
            return opening.join(host, session, call)
        if session and call.method == "session.list":
            return session.describe(joined=call.client in session.members)
        if not session or call.client not in session.members:
            raise RpcError(
                Code.INVALID_ENVIRONMENT, f"this client is not in session {call.session}"
            )
        entry = handlers.HANDLERS[call.method]
        if not entry.outlives_target:
            session.require_live()
        member = session.members[call.client]
        control = session.control
        if control.program.probing:
            # What has happened before this request comes before its reply.
            control.program.probing.drain(whole=member.control)
            host.family.advance()
            host.outbox.mark()
            if not entry.outlives_target:
                session.require_live()
        control.reflex.forget()
        control.scheduler.parking.consider()
        first = call.method in _MAY_ARM and not control.program.trap_signal.noted
        if member.control and (first or call.method in _SET_POINTS):
            before_arming(control)
        self._loading.begin(session, call.method, call.params)
        try:
            return entry.handler(Request(call.ticket, call.params, member, session, host))
        finally:
            self._loading.end()

    def _leave_on(self, *numbers: int) -> None:
        """A supervisor may signal every process of the server at once."""
        self._wakeup, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        self._host.poller.watch(self._wakeup.fileno(), READABLE, self._stop_serving)

    def _stop_serving(self) -> None:
        self._serving = False

    def _let_go(self) -> None:
        host = self._host
        if self._core:
            self._core.end("shutdown")
        for session in list(host.sessions.values()):
            try:
                session.end("shutdown", kill=not session.keep_alive)
            except Exception:
                log.exception("cannot release process %d", session.control.process.pid)
        host.family.advance()
        host.outbox.flush()
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        # A thread that is stuck in the kernel can be cleaned only once it comes out.
        while host.family.needed:
            host.family.tracees.wait(lambda: host.family.busy, 60)
            host.family.advance()
