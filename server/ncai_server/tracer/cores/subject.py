"""A process in a core file, for the handlers that only read."""

import errno
import os

from ncai_protocol.errors import Code, RpcError
from ncai_server.cores.core import Core
from ncai_server.cores.threads import CoreThread
from ncai_server.stacks import Stack
from ncai_server.text import decode
from ncai_server.tracer.events import Events
from ncai_server.unwind.spots import Survey


class CoreSubject:
    stands_still = True

    def __init__(self, core: Core, events: Events, trusted: set[int]) -> None:
        self.program = core
        self.threads = list(core.threads.values())
        self._events = events
        self._trusted = trusted

    def thread(self, tid: int) -> CoreThread:
        if thread := self.program.threads.get(tid):
            return thread
        raise RpcError(Code.INVALID_THREAD, f"the core has no thread {tid}; see thread.list")

    def suspended_thread(self, tid: int, stop: int | None) -> CoreThread:
        self.require_current(stop)
        return self.thread(tid)

    def require_current(self, stop: int | None) -> None:
        if stop is not None and stop > self._events.seq:
            raise self._events.stale(stop, "")

    def survey(self) -> Survey:
        return self.program.survey

    def stack_of(self, thread: CoreThread) -> Stack:
        return self.program.stack_of(thread)

    def name_of(self, thread: CoreThread) -> str:
        """A core has only the main thread's."""
        return decode(self.program.notes.name) if thread.id == self.program.pid else ""

    def inner_id(self, thread: CoreThread) -> int:
        return thread.id

    def read_into(self, address: int, buffer: memoryview) -> int:
        data = self.program.view.read(address, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def unreadable(self, address: int, **data: int) -> RpcError:
        message = self.program.target.unreadable(address).message
        return RpcError(Code.INVALID_ADDRESS, message, **data)

    def open_source(self, path: bytes, client: int) -> int:
        descriptor = self.program.view.open_file(path)
        if client in self._trusted or self.program.places.is_open_to_all(descriptor):
            return descriptor
        os.close(descriptor)
        raise OSError(errno.EACCES, "an observer of a core gets only what every user may read")

    def resolver_caller(self, client: int) -> None:
        return None

    def attend(self) -> None:
        pass

    def reconsider(self) -> None:
        self.program.target.check_caches(outdated=True)
        self.program.forget_stacks()
