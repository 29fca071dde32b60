"""What threads are blocked in, and who holds the locks that they wait for."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ncai_server.arch.machine import Context
from ncai_server.control.program import Program
from ncai_server.control.thread import Thread, Threads
from ncai_server.linux import procfs, syscalls
from ncai_server.target.modules import Modules
from ncai_server.target.view import View

_WAITS, _PI_LOCKS = (0, 9, 11), (6, 13)
_COMMAND, _PRIVATE = 0x7F, 0x80
_WAITERS, _TID = 0x8000_0000, 0x3FFF_FFFF
_LARGEST_TID = 1 << 22

# The start of glibc's pthread_mutex_t: lock, count, owner, users, kind. The kind's other bits are
# flags, and the top ones of a priority-protected mutex's lock are its ceiling.
_MUTEX = struct.Struct("=IIIII")
_CONTENDED, _STATE = 2, 0x7FFFF
_KIND_BITS, _TYPE_BITS, _RECURSIVE, _ROBUST = 0x3F3, 3, 1, 16


class _Call(NamedTuple):
    number: int
    arguments: Sequence[int]
    sp: int
    pc: int


class Blockages(ABC):
    """Good for one request."""

    def __init__(self, view: View, modules: Modules) -> None:
        self._view = view
        self._modules = modules

    @abstractmethod
    def outer_id(self, inner_id: int) -> int | None:
        """Locks hold ids of the target's own PID namespace. None if no thread has it."""

    @abstractmethod
    def shares_our_ids(self) -> bool: ...

    def named(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Adds the lock's name, which may load a symbol table and needs no thread to be stopped."""
        if (lock := fields.get("waitsFor")) and "name" not in lock:
            module = self._modules.at(lock["address"])
            if module and (place := module.place(lock["address"])):
                offset = lock["address"] - place.start
                lock["name"] = f"{place.name}+{offset:#x}" if offset else place.name
        return fields

    def explain(self, call: _Call | None) -> dict[str, Any]:
        if call is None:
            return {}
        number, table, view = call.number, syscalls.of(self._view.machine.arch), self._view
        if table.kind(number) == "restart_syscall":
            # After any stop the kernel resumes a timed wait under this name, and hides the real.
            frames = view.machine.frames
            site = frames.syscall_site(view.read, call.pc, call.sp)
            loaded = frames.syscall_before(view.read, site)
            if loaded is not None and table.kind(loaded) in syscalls.TIMED_WAITS:
                number = loaded
        made = table.call(number, call.arguments, view.read)
        fields: dict[str, Any] = {"syscall": made.name}
        if made.kind == "futex" and (lock := self._lock(*call.arguments[:3])):
            fields["waitsFor"] = lock
        return fields

    def _lock(self, address: int, operation: int, expected: int) -> dict[str, Any] | None:
        command, expected = operation & _COMMAND, expected & 0xFFFF_FFFF
        if command not in _WAITS + _PI_LOCKS:
            return None
        data = self._view.read(address, _MUTEX.size).ljust(_MUTEX.size, b"\0")
        word, count, owner, users, kind = _MUTEX.unpack(data)
        if self._view.machine.arch.word_size == 4:
            users, kind = kind, users  # The 32-bit ABI has them the other way round.
        lock: dict[str, Any] = {"address": address, "kind": "futex"}
        if command in _PI_LOCKS:
            lock |= self._held_by(word & _TID)
        elif _is_held_mutex(expected, count, owner, users, kind):
            lock |= self._held_by(owner)
        elif not operation & _PRIVATE and expected == word and self.outer_id(expected):
            # The kernel clears this word, which holds a thread's id, when that thread ends.
            lock |= {"kind": "join", "owner": self.outer_id(expected)}
        return lock

    def _held_by(self, inner_id: int) -> dict[str, Any]:
        owner = self.outer_id(inner_id) or (inner_id if self.shares_our_ids() else 0)
        return {"kind": "mutex", "owner": owner} if owner else {"kind": "mutex"}


class Blocking(Blockages):
    def __init__(self, program: Program, threads: Threads) -> None:
        super().__init__(program.view, program.loader.known)
        self._threads = threads

    def describe(self, thread: Thread) -> dict[str, Any]:
        """Its `syscall` and `waitsFor`, if it has them."""
        return self.named(self.read(thread))

    def read(self, thread: Thread) -> dict[str, Any]:
        return self.explain(_call_of(thread))

    def outer_id(self, inner_id: int) -> int | None:
        return self._outer_ids.get(inner_id)

    def shares_our_ids(self) -> bool:
        return self._shares_our_ids

    @cached_property
    def _shares_our_ids(self) -> bool:
        first = self._threads.live[0].id
        return procfs.status(first).inner_id == first

    @cached_property
    def _outer_ids(self) -> dict[int, int]:
        ids = {}
        for thread in self._threads.live:
            with suppress(ProcessLookupError):
                inner = thread.id if self._shares_our_ids else procfs.status(thread.id).inner_id
                ids[inner] = thread.id
        return ids


def _is_held_mutex(expected: int, count: int, owner: int, users: int, kind: int) -> bool:
    """libc's internal locks are waited for in the same way, but other things follow them."""
    if kind & ~_KIND_BITS or not (0 < owner <= _LARGEST_TID and 0 < users <= _LARGEST_TID):
        return False
    if kind & _ROBUST:
        return bool(expected & _WAITERS) and owner == expected & _TID
    return expected & _STATE == _CONTENDED and (count > 0) == (kind & _TYPE_BITS == _RECURSIVE)


def interrupted_call(context: Context) -> _Call | None:
    """A stop has interrupted whatever the thread was blocked in, and that will start again."""
    number = context.syscall if context.restarting else None
    if number is None:
        return None
    return _Call(number, context.syscall_arguments, context.sp, context.pc)


def _call_of(thread: Thread) -> _Call | None:
    call = _as_the_kernel_has_it(thread)
    if call and thread.task.process.syscalls.kind(call.number) == "restart_syscall":
        return call._replace(number=thread.task.continued.get((call.pc, call.sp)) or call.number)
    return call


def _as_the_kernel_has_it(thread: Thread) -> _Call | None:
    if thread.stopped:
        return interrupted_call(thread.task.context)
    words = procfs.blocked_in(thread.id)
    return _Call(words[0], words[1:-2], *words[-2:]) if words else None
