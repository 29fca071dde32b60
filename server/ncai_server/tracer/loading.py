"""What the tracer does while debug information is read or downloaded."""

import logging
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.program import Program
from ncai_server.symbols.sources import Sources
from ncai_server.target.background import Job, Patron
from ncai_server.tracer.host import Host
from ncai_server.tracer.poller import READABLE
from ncai_server.tracer.session import Session

log = logging.getLogger(__name__)

_INTERRUPTIBLE = (
    *("symbol.", "code.", "module.", "stack.", "variable.", "expression.", "source."),
    *("breakpoint.set", "watchpoint.set"),
)
"""These have changed nothing by the time that they read debug information."""

_SLICE = 0.005
_LONG = 0.25
"""Seconds after which a job is worth a `progress` event, and between two of them."""
_DOWNLOAD_WAIT = 30.0
_DOWNLOAD_WAIT_SUSPENDED = 0.2


@dataclass(slots=True)
class _Call:
    session: Session
    program: Program
    began: float
    download_wait: float | None


class Loading(Patron):
    """During a request, stops are served as usual. While a stop is handled, nothing else can be."""

    def __init__(self, host: Host, link: int, sources: Sources) -> None:
        self.sources = sources
        self._host = host
        self._call: _Call | None = None
        self._attended = 0.0
        self._left_busy = False
        """Whether the threads that are stopped are only those that attending has left so."""
        self._announced: set[Job[Any]] = set()
        self._left_running: set[Job[Any]] = set()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        host.poller.watch(self._wakeup, READABLE, self._take_up_late_jobs)
        self._link = link
        self._poll = select.poll()
        self._poll.register(host.family.tracees.descriptor, READABLE)
        self._poll.register(link, select.POLLRDHUP)

    def begin(self, session: Session, method: str, params: dict[str, Any]) -> None:
        if method.startswith(_INTERRUPTIBLE):
            wait = params.get("timeout", 60.0 if method == "module.loadDebugInfo" else None)
            self._call = _Call(session, session.control.program, monotonic(), wait)

    def end(self) -> None:
        self._call, self._left_busy = None, False

    def wait(self, job: Job[Any]) -> None:
        next_report = monotonic() + _LONG
        while not job.done.is_set():
            if job.is_download and monotonic() >= self._download_deadline():
                self._leave_running(job)
                return
            if monotonic() >= next_report:
                self._report(job, done=False)
                next_report = monotonic() + _LONG
            if self._may_attend() and self._anything_runs():
                self._sleep(0 if self._host.family.busy else _SLICE)
                self._attend()
            elif not job.done.wait(_SLICE) and self._service_is_gone():
                self._call = None
        if job in self._announced and job not in self._left_running:
            self._report(job, done=True)

    def tick(self) -> None:
        if self._call and monotonic() > max(self._attended, self._call.began) + _SLICE:
            self._attended = monotonic()
            if self._may_attend() and self._anything_runs():
                self._attend()

    def finished(self) -> None:
        if self._left_running:
            os.eventfd_write(self._wakeup, 1)

    def _download_deadline(self) -> float:
        call = self._call
        if not call or not self._may_attend():
            return 0.0
        if call.download_wait is not None:
            return call.began + call.download_wait
        held = any(thread.suspended for thread in call.session.control.threads.live)
        in_service = held and not call.session.launched
        return call.began + (_DOWNLOAD_WAIT_SUSPENDED if in_service else _DOWNLOAD_WAIT)

    def _may_attend(self) -> bool:
        """Not if the request has halted threads to read them: attending would let them go."""
        tracees = self._host.family.tracees
        if not self._call or tracees.dispatching:
            return False
        control = self._call.session.control
        return (self._left_busy and self._host.family.busy) or not any(
            thread.stopped and not thread.suspended and thread not in control.scheduler.waiting
            for thread in control.threads.live
        )

    def _anything_runs(self) -> bool:
        return any(
            not session.ending and not session.control.suspension.complete
            for session in self._host.sessions.values()
        )

    def _sleep(self, seconds: float) -> None:
        if any(descriptor == self._link for descriptor, _ in self._poll.poll(seconds * 1000)):
            self._call = None

    def _service_is_gone(self) -> bool:
        return any(descriptor == self._link for descriptor, _ in self._poll.poll(0))

    def _attend(self) -> None:
        with self._as_if_between_requests() as call:
            self._host.attend()
            self._flush()
        self._attended = monotonic()
        self._left_busy = self._host.family.busy
        if call:
            call.session.require_live()
            if call.session.control.program is not call.program:
                raise RpcError(Code.STALE, "the process has begun another program meanwhile")

    @contextmanager
    def _as_if_between_requests(self) -> Iterator[_Call | None]:
        call, self._call = self._call, None
        try:
            yield call
        finally:
            self._call = call

    def _leave_running(self, job: Job[Any]) -> None:
        if job not in self._left_running:
            self._left_running.add(job)
            self._report(job, done=False, flush=False)
            if job.done.is_set():
                self.finished()

    def _take_up_late_jobs(self) -> None:
        os.eventfd_read(self._wakeup)
        for job in [job for job in self._left_running if job.done.is_set()]:
            self._left_running.remove(job)
            if session := self._session_of(job):
                self._host.family.advance()
                try:
                    self._learn(session, job)
                except Exception:
                    # Nothing above would catch it, and a tracer's death endangers its targets.
                    log.exception("%s failed", job.title)
            self._report(job, done=True)

    def _learn(self, session: Session, job: Job[Any]) -> None:
        control = session.control
        self._call = _Call(session, control.program, monotonic(), 0.0)
        try:
            for module in control.program.loader.known:
                if module.owns(job.owner) and module.debug:
                    break
        except RpcError:
            return
        finally:
            self.end()
        session.subject.reconsider()

    def _session_of(self, job: Job[Any]) -> Session | None:
        for session in self._host.sessions.values():
            modules = session.control.program.loader.known
            if not session.ending and any(module.owns(job.owner) for module in modules):
                return session
        return None

    def _report(self, job: Job[Any], done: bool, flush: bool = True) -> None:
        (self._announced.discard if done else self._announced.add)(job)
        if session := self._session_of(job):
            message = {"message": job.message} if job.message and not done else {}
            session.events.emit("progress", title=job.title, done=done, **message)
            if flush:
                self._flush()

    def _flush(self) -> None:
        self._host.outbox.flush()
        self._host.outbox.mark()
