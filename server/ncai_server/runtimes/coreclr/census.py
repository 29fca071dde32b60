"""Which of a process's threads are the runtime's, and what the program calls them."""

from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.coreclr.dac import Dac, ManagedThread
from ncai_server.runtimes.interface import BusyError, ThreadObject, ThreadRole, UnreadableError
from ncai_server.runtimes.memory import Memory

_OWN = ".NET "
"""How the names that the runtime gives start. Its thread pool and timers have them too."""
# These are in its list of threads, but run none of the program's code.
_WORKERS = (".NET Tiered", ".NET BGC", ".NET Server GC", ".NET Debugger", ".NET EventPipe")
_DEAD = 0x800


class Census:
    """For one look. Threads are known by their ids in the runtime's own PID namespace."""

    def __init__(self, memory: Memory, access: Dac, given: set[int]) -> None:
        """`given` keeps the ids that clients know. The runtime uses them again, so they are few."""
        self._given = given
        self._memory = memory
        self._dac = access

    def roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        roles = {inner_id: self._role(inner_id, name) for inner_id, name in kernel_names.items()}
        return {inner_id: role for inner_id, role in roles.items() if role}

    def object_of(self, inner_id: int) -> ThreadObject | None:
        thread = self._threads.get(inner_id)
        found = self._object_and_name(thread) if thread else None
        if not (thread and found):
            return None
        self._given.add(thread.id)
        return ThreadObject(found[0], thread.id, found[1])

    def running(self, id: int) -> int | None:
        for inner_id, thread in self._threads.items():
            if thread.id == id:
                self._given.add(id)
                return inner_id
        if id in self._given:
            raise RpcError(Code.THREAD_NOT_ALIVE, f".NET's thread {id} has ended")
        return None

    def _role(self, inner_id: int, kernel_name: str) -> ThreadRole | None:
        thread = self._threads.get(inner_id)
        if thread is None:
            return ThreadRole("vmInternal", kernel_name) if kernel_name.startswith(_OWN) else None
        if kernel_name.startswith(_WORKERS):
            return ThreadRole("vmInternal", kernel_name)
        try:
            found = self._object_and_name(thread)
        except UnreadableError as error:
            return ThreadRole("managed", error)
        return ThreadRole("managed", (found and found[1]) or kernel_name)

    def _object_and_name(self, thread: ManagedThread) -> tuple[int, str] | None:
        """A running target may move the objects between two reads, so they are read twice."""
        if not self._is_heap_readable:
            raise BusyError(".NET is collecting garbage, so its heap cannot be read now")
        try:
            found = self._read(thread)
            if self._read(thread) == found:
                return found
        except UnreadableError:
            self._dac.flush()
            if self._dac.heap_is_readable():
                self._read(thread)
        raise BusyError(".NET has just moved the thread's object")

    def _read(self, thread: ManagedThread) -> tuple[int, str] | None:
        dac = self._dac
        instance = dac.thread_object(thread.address)
        if instance is None:
            return None
        offset = dac.field_offset(dac.type_of(instance), "_name")
        if offset is None:
            raise UnreadableError("this .NET's Thread has no field `_name`")
        name = int.from_bytes(self._memory.view.read(instance + offset, 8), "little")
        return instance, dac.string(name) if name else ""

    @cached_property
    def _is_heap_readable(self) -> bool:
        return self._dac.heap_is_readable()

    @cached_property
    def _threads(self) -> dict[int, ManagedThread]:
        threads = self._dac.threads()
        return {each.os_id: each for each in threads if each.os_id and not each.state & _DEAD}
