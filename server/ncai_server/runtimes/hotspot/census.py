"""Which of a process's threads are the VM's, and what Java calls them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.hotspot import threads
from ncai_server.runtimes.hotspot.heap import Heap, Instance
from ncai_server.runtimes.hotspot.live import Live
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import BusyError, ThreadObject, ThreadRole, UnreadableError
from ncai_server.symbols import elf
from ncai_server.target.module import Module

_THREAD = "java.lang.Thread"
_WORKERS = b"_ZN13NonJavaThread9_the_listE"
_KERNEL_NAME_LENGTH = 15
_MOST_WORKERS = 1 << 16
_MOST_IDS = 1 << 16


class Records:
    """What is worth keeping from one look to the next, and stays true."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.worker_lists: list[int] = []
        """The addresses of variables from which the VM's workers are chained."""
        self.ids: dict[int, None] = {}
        """Of the platform threads that clients were last told about. Java uses none twice."""

    def note(self, id: int) -> None:
        self.ids[id] = None
        if len(self.ids) > _MOST_IDS:
            del self.ids[next(iter(self.ids))]


class Census:
    """Threads are known by their ids in the VM's own PID namespace."""

    def __init__(self, vm: Vm, records: Records) -> None:
        self._vm = vm
        self._live = Live(vm)
        self._records = records
        self._java = threads.java_threads(vm)

    def roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        roles = {inner_id: self._role(inner_id, name) for inner_id, name in kernel_names.items()}
        return {inner_id: role for inner_id, role in roles.items() if role}

    def object_of(self, inner_id: int) -> ThreadObject | None:
        if inner_id not in self._java:
            return None

        def read() -> ThreadObject:
            platform, mounted = self._platform(inner_id), self._mounted(inner_id)
            return _describe(platform)._replace(mounted=_describe(mounted) if mounted else None)

        found = self._heap.steadily(read)
        self._records.note(found.id)
        return found

    def running(self, id: int) -> int | None:
        problem = None
        for inner_id in self._java:
            try:
                platform, mounted = self._ids(inner_id)
            except _NoObjectError:
                continue
            except BusyError:
                raise
            except UnreadableError as error:
                problem = error
                continue
            if id == platform:
                self._records.note(id)
            if id in (platform, mounted):
                return inner_id
        if problem:
            raise problem
        if id in self._records.ids:
            raise RpcError(Code.THREAD_NOT_ALIVE, f"Java thread {id} has ended")
        return None

    def _role(self, inner_id: int, kernel_name: str) -> ThreadRole | None:
        thread = self._java.get(inner_id)
        if thread is None:
            worker = self._workers.get(inner_id)
            return ThreadRole("vmInternal", self._full(kernel_name, worker)) if worker else None
        name: str | UnreadableError
        try:
            name = self._heap.steadily(lambda: _name(self._platform(inner_id)))
        except UnreadableError as error:
            name = error
        # Compilers and the like are of subclasses. The oldest thread never is.
        vtable, plain = (self._vtable(each) for each in (thread, next(iter(self._java.values()))))
        return ThreadRole("vmInternal" if vtable and plain and vtable != plain else "managed", name)

    def _vtable(self, thread: int) -> int | None:
        """None if the thread has just ended."""
        with suppress(UnreadableError):
            if (vtable := self._vm.word(thread)) in self._records.module:
                return vtable
        return None

    def _ids(self, inner_id: int) -> list[int | None]:
        def read() -> list[int | None]:
            both = self._platform(inner_id), self._mounted(inner_id)
            return [each.number("tid") if each else None for each in both]

        return self._heap.steadily(read)

    @cached_property
    def _heap(self) -> Heap:
        return Heap(self._vm)

    def _platform(self, inner_id: int) -> Instance:
        live, thread = self._live, self._java[inner_id]
        found = self._heap.behind(thread + self._vm.tables.offset("JavaThread::_threadObj"))
        # Had it ended since it was listed, another thread might be using its memory.
        native = live.get(thread, "JavaThread::_osthread")
        if not (found and native and live.get(native, "OSThread::_thread_id") == inner_id):
            raise _NoObjectError
        return found.as_a(_THREAD)

    def _mounted(self, inner_id: int) -> Instance | None:
        tables = self._vm.tables
        if not tables.has("JavaThread::_vthread"):
            return None
        found = self._heap.behind(self._java[inner_id] + tables.offset("JavaThread::_vthread"))
        return found.as_a(_THREAD) if found and found.is_a("java.lang.VirtualThread") else None

    def _full(self, kernel_name: str, worker: int) -> str:
        """The kernel keeps only the start. Some workers have no name, and other data there."""
        if len(kernel_name) == _KERNEL_NAME_LENGTH:
            with suppress(UnreadableError):
                name = self._vm.text(self._live.get(worker, "NamedThread::_name"))
                if name.startswith(kernel_name):
                    return name
        return kernel_name

    @cached_property
    def _workers(self) -> dict[int, int]:
        """The collector's threads and the others that never run Java: each `NonJavaThread`."""
        records, found = self._records, dict[int, int]()
        if not records.worker_lists:
            records.worker_lists = self._find_worker_lists()
        # The link is all that the class adds to `Thread`.
        link = self._vm.tables.size("NonJavaThread") - WORD
        for head in records.worker_lists:
            worker = self._live.unsigned(head)
            while len(found) < _MOST_WORKERS and (inner_id := self._id_of(worker)):
                if inner_id in found:
                    break
                found[inner_id] = worker
                worker = self._live.unsigned(worker + link)
        return found

    def _find_worker_lists(self) -> list[int]:
        module = self._records.module
        if symbols := module.symbols.named(_WORKERS):
            return [module.bias + symbols[0].address]
        if len(self._java) < 2:  # Until then the list may be empty.
            return []
        # The library is stripped, so take each of its variables that points to a worker. The
        # list's head is among them, and the others only lead into the same list.
        java = set(self._java.values())
        return [
            address
            for address, value in self._variables()
            if value not in module and value not in java and self._id_of(value)
        ]

    def _variables(self) -> Iterator[tuple[int, int]]:
        """The words of the library's data that could be pointers to aligned objects."""
        module = self._records.module
        for segment in module.segments:
            if segment.flags & elf.PF_W:
                start = module.bias + segment.address + -segment.address % WORD
                data = self._live.read(start, (segment.size // WORD - 1) * WORD)
                for index, value in enumerate(memoryview(data).cast("Q")):
                    if value >> 16 and not value % (2 * WORD):
                        yield start + WORD * index, value

    def _id_of(self, thread: int) -> int | None:
        """None unless a `Thread` that has started is there."""
        live = self._live
        with suppress(UnreadableError):
            if thread and live.unsigned(thread) in self._records.module:
                native = live.get(thread, "JavaThread::_osthread")
                # By the ABI, a thread's control block starts with its own address.
                control = live.get(native, "OSThread::_pthread_id")
                if live.unsigned(control) == control:
                    return live.get(native, "OSThread::_thread_id")
        return None


class _NoObjectError(BusyError):
    def __init__(self) -> None:
        super().__init__("the thread is joining or leaving the JVM, and has no whole Java object")


def _name(thread: Instance) -> str:
    name = thread.text("name")
    if name is None:
        raise _NoObjectError
    return name


def _describe(thread: Instance) -> ThreadObject:
    return ThreadObject(thread.address, thread.number("tid"), _name(thread))
