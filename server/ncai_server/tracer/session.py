"""One debugged process and its clients."""

import os
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.controller import Controller
from ncai_server.control.method_choices import METHOD_KINDS
from ncai_server.control.operations import before_arming, call_resolver
from ncai_server.control.reports import Observer, Policy, Report, Series, strongest
from ncai_server.control.thread import Thread
from ncai_server.link import messages, session_ids
from ncai_server.linux import procfs, signals
from ncai_server.linux.console import Console
from ncai_server.process import start
from ncai_server.tracer import references
from ncai_server.tracer.calling import Calling
from ncai_server.tracer.event_fields import fields_of
from ncai_server.tracer.events import Events
from ncai_server.tracer.host import Host
from ncai_server.tracer.live import LiveSubject
from ncai_server.tracer.members import Member
from ncai_server.tracer.streams import Streams
from ncai_server.tracer.waits import Event

_VFORK_ROUNDS = 40


class Session(Observer):
    def __init__(self, host: Host, number: int, control: Controller, launched: bool) -> None:
        self._host = host
        self.id = number
        self.control = control
        self.launched = launched
        self.keep_alive = not launched
        self._left_to_run = False
        """The latest client with `control` to leave meant to, so a lost observer kills nothing."""
        self.follows_forks = False
        self.longest_pause: float | None = None
        self.members: dict[int, Member] = {}
        self.events = Events(number, host.outbox, self.members, host.behind)
        self.subject: LiveSubject = LiveSubject(host, self)
        self.references = references.References()
        self.calling = Calling(host.outbox)
        self.streams: Streams | None = None
        self.ending: Event | None = None
        """The last event, once the process has exited or is detached."""
        self.resumed_at = -1
        """The latest `seq` that a resume has made stale."""
        self.inner_id = procfs.status(control.process.pid).inner_id
        control.signals.report_crashes(attached=not launched)
        control.probes.automatic |= launched
        control.observer = self
        host.sessions[number] = self

    def connect(self, console: Console) -> None:
        def output(stream: str, data: bytes) -> bool:
            if probing := self.control.program.probing:
                probing.drain()
            return self.events.publish(self.events.new("consoleOutput", stream=stream, data=data))

        self.streams = Streams(console, self._host.poller, output)

    def require_live(self) -> None:
        if self.ending:
            what = "has exited" if self.ending["kind"] == "exit" else "is detached"
            raise RpcError(Code.TARGET_EXITED, f"process {self.control.process.pid} {what}")

    def describe(self, joined: bool) -> dict[str, Any]:
        suspension = self.control.suspension
        cause = suspension.cause if not self.ending and suspension.complete else None
        summary = {
            "session": self.id,
            "pid": self.control.process.pid,
            "innerId": self.inner_id,
            **self.control.process.machine.arch.summary(),
            "joined": joined,
            "launched": self.launched,
            "ended": self.ending is not None,
            "clients": [
                {"clientId": member.id} | ({"name": member.name} if member.name else {})
                for member in self.members.values()
            ],
            "seq": self.events.seq,
            "suspended": cause is not None,
            "unstopped": suspension.unstopped,
        }
        return summary | ({"event": cause.event} if cause else {})

    def suspend(self, **fields: Any) -> Event:
        """Suspends all threads, and returns the event that says so."""
        suspension = self.control.suspension
        self._halt()
        if not (suspension.complete and suspension.cause):
            first = next(iter(self.control.threads.live), None)
            if first is None:
                raise ProcessLookupError("the process is exiting")
            suspension.announce(Report("suspend", first, Policy.ALL, {"all": True, **fields}))
        assert suspension.cause
        return suspension.cause.event

    def join(self, member: Member) -> None:
        self.members[member.id] = member
        self._host.outbox.send(messages.Joined(self.id, member.id))

    def leave(self, member: Member, lost: bool, for_all: bool = False) -> None:
        """Takes away one client, and what it set."""
        self._host.outbox.send(messages.Left(self.id, member.id))
        self._host.outbox.mark()
        if member.control:
            self._left_to_run = not lost
        if for_all or len(self.members) == 1:
            kill = lost and not self.keep_alive and not self._left_to_run
            self.end("requested", kill=kill, by=member.id)
        elif not self.ending:
            farewell = self.events.new("detach", reason="requested", by=member.id)
            self.events.publish(farewell, {member.id})
        del self.members[member.id]
        if not self.members:
            self._host.outbox.send(messages.Closed(self.id))
            del self._host.sessions[self.id]
        elif not self.ending:
            self._withdraw(member)

    def end(self, reason: str, kill: bool = False, **fields: Any) -> None:
        """Detaches, for every client."""
        if self.ending:
            return
        self.control.retire()
        if kill:
            start.kill(self.control.tracees, self.control.process)
            fields["killed"] = True
        self._host.family.advance()
        self._finish("detach", reason=reason, **fields)

    def tend(self) -> float | None:
        """Does what has fallen due, and returns when something next will."""
        waited, called = self.events.waits.expire(), self.calling.tend()
        soonest = min(waited, called) if waited and called else waited or called
        if self.longest_pause is None or self.ending:
            return soonest
        since = [thread.suspended_at for thread in self.control.threads.live if thread.suspended]
        if not since:
            return soonest
        due = min(since) + self.longest_pause
        if due > monotonic():
            return min(due, soonest or due)
        self.control.suspension.announce_in_passing()
        self._resume_all("maxPause")
        return soonest

    def catch_up(self) -> None:
        """A slow client has caught up, or gone."""
        self.control.scheduler.wake()
        if self.streams:
            self.streams.listen()

    def apply_subscriptions(self) -> None:
        """Some kinds of event take traps or stops, which only a client with `control` can cause."""
        control, members = self.control, self.members.values()
        kinds = ("moduleLoad", "moduleUnload")
        if any(m.control and m.subscriptions.wants(kind) for m in members for kind in kinds):
            control.program.loader.watch()
        control.tracing.report_throws(
            any(m.control and m.subscriptions.wants("exception") for m in members)
        )
        for member in members:
            for kind in METHOD_KINDS:
                wanted = member.control and member.subscriptions.wants(kind)
                choice = member.subscriptions.methods.get(kind) if wanted else None
                call = partial(call_resolver, control)
                control.tracing.methods.choose(member.id, kind, choice, call)
            suspending = [kind for kind in METHOD_KINDS if member.subscriptions.suspends(kind)]
            control.tracing.methods.equip(member.id, suspending)
        control.reconsider_syscalls()

    # What run control tells us.

    @property
    def may_suspend(self) -> bool:
        return not self.members or any(member.control for member in self.members.values())

    def policy(self, kind: str, thread: Thread | None, clients: set[int] | None) -> Policy:
        members = (m for m in self.members.values() if clients is None or m.id in clients)
        asked = (m.subscriptions.get(kind, thread.id if thread else None) for m in members)
        return strongest(filter(None, asked))

    def syscall_audience(self, thread: Thread, names: frozenset[str] | None) -> set[int]:
        return {m.id for m in self.members.values() if m.wants_syscall(thread.id, names)}

    def step_mode(self, thread: Thread) -> tuple[str, Policy] | None:
        for member in self.members.values():
            if member.step_modes and (mode := member.step_mode(thread.id)):
                return mode
        return None

    def report(self, report: Report) -> bool:
        thread = report.thread
        if probing := self.control.program.probing:
            probing.drain()
        if self.streams and report.policy is not Policy.NONE:
            self.streams.catch_up()
        report.event = self.events.new(report.kind, report.policy, **fields_of(self, report))
        audience = report.owners if report.policy is Policy.NONE else None
        keeping_up = self.events.publish(report.event, audience)
        if thread and report.kind == "threadEnd":
            for member in self.members.values():
                member.forget_thread(thread.id)
        return keeping_up

    def report_recorded(self, kind: str, client: int, fields: dict[str, Any]) -> None:
        self.events.publish_recorded(kind, client, fields)

    def report_series(self, series: Series) -> bool:
        if probing := self.control.program.probing:
            probing.drain()
        return self.events.publish_series(series)

    def is_any_behind(self, clients: Callable[[], set[int]]) -> bool:
        return bool(self._host.behind) and not self._host.behind.isdisjoint(clients())

    def forked(self, thread: Thread, child: Controller) -> bool:
        if not self.follows_forks or not self.may_suspend:
            return False
        session = Session(
            self._host, session_ids.draw(self._host.session_counter), child, self.launched
        )
        session.keep_alive, session.follows_forks = self.keep_alive, True
        session.longest_pause = self.longest_pause
        self._host.outbox.send(messages.Opened(session.id, child.process.pid, self.id))
        child.signals.by_number = dict(self.control.signals.by_number)
        child.program.loader.current()
        before_arming(child)
        child.breakpoints.inherit(self.control.breakpoints)
        for member in self.members.values():
            copy = Member(member.id, member.name, member.control)
            copy.subscriptions.inherit(member.subscriptions)
            session.join(copy)
        session.apply_subscriptions()
        fork = self.control.event("fork", thread, child=child.process.pid, childSession=session.id)
        self.control.suspension.offer(fork)
        session.suspend(reason="fork")
        return True

    def exited(self, status: int, threads: list[Thread]) -> None:
        for thread in threads:
            # A call that waits on one of these threads would rather hear of the exit.
            self.events.publish(self.events.new("threadEnd", thread=thread.id), named_only=True)
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            self._finish("exit", signal=number, name=signals.name(number))
        else:
            self._finish("exit", exitCode=os.WEXITSTATUS(status))

    def lost(self, why: str) -> None:
        self._finish("detach", reason="abandoned", message=why)

    def _halt(self) -> None:
        """A vfork parent can stop only once its child has exec'd, which takes our help."""
        process, tracees = self.control.process, self.control.tracees
        for _ in range(_VFORK_ROUNDS):
            tracees.halt_process(process)
            if not any(task.vforking for task in process.live):
                return
            self._host.family.advance()
            tracees.wait(lambda: tracees.queue, 0.005)
        tracees.halt_process(process)

    def _finish(self, kind: str, **fields: Any) -> None:
        if self.streams:
            self.streams.close()
        self.ending = self.events.new(kind, **fields)
        if self.members:
            self._host.outbox.send(messages.Ended(self.id, self.ending))
        self.events.publish(self.ending)

    def _withdraw(self, member: Member) -> None:
        control = self.control
        for breakpoint in control.breakpoints:
            if breakpoint.request.owner == member.id:
                control.breakpoints.clear(breakpoint)
                self.events.emit(
                    "breakpointChanged", by=member.id, **breakpoint.changed("cleared").fields
                )
        for watchpoint in control.program.watchpoints:
            if watchpoint.request.owner == member.id:
                control.program.watchpoints.clear(watchpoint)
                self.events.emit(
                    "watchpointChanged", by=member.id, watchpoint=watchpoint.id, change="cleared"
                )
        for thread in control.threads.live:
            if thread.plan and thread.plan.owner == member.id:
                thread.end_plan()
        if member.step_modes:
            control.reconsider_step_modes()
        control.tracing.withdraw(member.id)
        control.interceptions.withdraw(member.id)
        self.apply_subscriptions()
        self.catch_up()
        if not self.may_suspend:
            for thread in control.threads.live:
                thread.end_plan()
            self._resume_all("clientLeft")

    def _resume_all(self, reason: str) -> None:
        threads = self.control.threads.live
        if any(thread.suspended for thread in threads):
            self.resumed_at = self.events.seq
            self.control.suspension.resume(threads)
            self.events.emit("resume", all=True, reason=reason)
