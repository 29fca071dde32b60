"""A live process, for the handlers that only read."""

import errno
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ncai_protocol.errors import RpcError
from ncai_server.control.operations import call_resolver
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of, survey_of
from ncai_server.control.thread import Thread
from ncai_server.linux import permissions, procfs
from ncai_server.patching.sites import unmapped
from ncai_server.stacks import Stack
from ncai_server.tracer.host import Host
from ncai_server.unwind.spots import Survey

if TYPE_CHECKING:
    from ncai_server.tracer.session import Session


class LiveSubject:
    def __init__(self, host: Host, session: "Session") -> None:
        self._host = host
        self._session = session
        self._control = session.control

    @property
    def program(self) -> Program:
        return self._control.program

    @property
    def threads(self) -> list[Thread]:
        return self._control.threads.live

    @property
    def stands_still(self) -> bool:
        return all(thread.stopped for thread in self.threads)

    def thread(self, tid: int) -> Thread:
        return self._control.threads.find(tid)

    def suspended_thread(self, tid: int, stop: int | None) -> Thread:
        if stop is not None:
            cause, events = self.thread(tid).cause, self._session.events
            if cause is None or not cause.event["seq"] <= stop <= events.seq:
                raise events.stale(stop, f"thread {tid} has run")
        return self._control.threads.find_suspended(tid)

    def require_current(self, stop: int | None) -> None:
        events = self._session.events
        if stop is not None and not self._session.resumed_at < stop <= events.seq:
            raise events.stale(stop, "the process has been resumed")

    def survey(self) -> Survey:
        return survey_of(self.program)

    def stack_of(self, thread: Thread) -> Stack:
        return stack_of(self.program, thread)

    def name_of(self, thread: Thread) -> str:
        return procfs.name(thread.id)

    def inner_id(self, thread: Thread) -> int:
        shares_our_ids = self._session.inner_id == self._control.process.pid
        return thread.id if shares_our_ids else procfs.status(thread.id).inner_id

    def read_into(self, address: int, buffer: memoryview) -> int:
        return self.program.sites.read_into(address, buffer, self._control.process.live_tid)

    def unreadable(self, address: int, **data: int) -> RpcError:
        return unmapped(address, **data)

    def open_source(self, path: bytes, client: int) -> int:
        descriptor = self.program.view.open_file(path)
        try:
            tid, is_observer = self._control.process.live_tid, not self._controls(client)
            if is_observer and not permissions.could_read(tid, descriptor):
                raise OSError(errno.EACCES, "an observer gets only what the target's user may read")
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def resolver_caller(self, client: int) -> Callable[[int], int | None] | None:
        # An observer never stops a thread.
        return partial(call_resolver, self._control) if self._controls(client) else None

    def attend(self) -> None:
        self._host.attend()
        self._session.require_live()

    def reconsider(self) -> None:
        self.program.target.check_caches(outdated=True)
        self._control.threads.forget_stacks()
        self._control.breakpoints.resolve_again()

    def _controls(self, client: int) -> bool:
        return self._session.members[client].control
