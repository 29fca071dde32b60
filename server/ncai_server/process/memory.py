"""A traced process's memory, also for a server that may not open /proc/PID/mem.

That file belongs to the target's user, so CAP_SYS_PTRACE alone does not open it.
"""

import errno
import mmap
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from signal import SIGTRAP

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import memory, procfs, ptrace, signals
from ncai_server.linux.memory import ProcessMemory
from ncai_server.linux.rights import Capability, grant
from ncai_server.process.tasks import Process, State, Task

_WORD = struct.calcsize("P")
_EXEC_STOP = ptrace.Event.EXEC << 8 | SIGTRAP
_FIRST_THREAD_BOUND = 0.02
_ANY_THREAD_BOUND = 0.2


class PokedMemory:
    """Reads with process_vm_readv, and writes through a thread that it stops for a moment.

    That stop is left for the collector to find, so no write has other stops handled in its midst.
    Both calls name a thread, not an address space, so a thread that has exec'd is not used.
    """

    def __init__(self, process: Process) -> None:
        self._users = {process: process.execs}
        self._latest: Task | None = None
        self._owed: list[tuple[int, bytes]] = []
        self.left_a_stop = False
        """Whether a thread waits for the collector because of a write."""

    def share_with(self, process: Process) -> None:
        """A vfork child is the only way in while its parent waits for it."""
        self._users = {user: execs for user, execs in self._users.items() if user.tasks}
        self._users.setdefault(process, process.execs)

    def close(self) -> None:
        self._users.clear()

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: as many as are mapped."""
        buffer = bytearray(size)
        return bytes(buffer[: self._fill(address, memoryview(buffer))])

    def read_into(self, address: int, buffer: memoryview, tid: int) -> int:
        done = self._fill(address, buffer)
        if done < len(buffer) and not self._stopped():
            region = self._region(address + done)
            if region and not region.permissions.startswith("r"):
                raise RpcError(
                    Code.THREAD_NOT_SUSPENDED,
                    f"the process itself may not read {address + done:#x}, so suspend a thread"
                    f" first, or {grant(Capability.DAC_OVERRIDE)}",
                )
        return done

    def write(self, address: int, data: bytes) -> int:
        """Writes until a page refuses, and returns how many bytes that was."""
        if task := self._standing(patient=not self._owed):
            self._pay(task)
            return _write(task.tid, address, data)
        # Every thread is stuck in the kernel, and will stop before it runs another instruction.
        end = address
        while end < address + len(data) and (region := self._region(end)):
            if region.shared and "w" not in region.permissions:
                break
            end = region.end
        if data := data[: end - address]:
            self._owed.append((address, data))
        return len(data)

    @property
    def owes(self) -> bool:
        """Whether there are writes that wait for a thread to stop."""
        return bool(self._owed) and any(self._tasks())

    def catch_up(self) -> None:
        """Call it at each stop, before that thread runs on."""
        if self._owed and (task := self._stopped()):
            self._pay(task)

    def _pay(self, task: Task) -> None:
        owed, self._owed = self._owed, []
        for address, data in owed:
            _write(task.tid, address, data)

    def _fill(self, address: int, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer):
            count = self._read_vector(address + done, buffer[done:])
            if not count and not (count := self._peek_page(address + done, buffer[done:])):
                break
            done += count
        for at, data in self._owed:
            start, end = max(at, address), min(at + len(data), address + done)
            if start < end:
                buffer[start - address : end - address] = data[start - at : end - at]
        return done

    def _read_vector(self, address: int, buffer: memoryview) -> int:
        for task in self._tasks():
            with suppress(ProcessLookupError):
                return memory.read_vector(task.tid, address, buffer)
        return 0

    def _peek_page(self, address: int, buffer: memoryview) -> int:
        """For what the target itself may not read. No thread is stopped just for a read."""
        task = self._stopped()
        if task is None:
            return 0
        skipped, size = address % _WORD, min(len(buffer), mmap.PAGESIZE - address % mmap.PAGESIZE)
        words = range(address - skipped, address + size, _WORD)
        try:
            data = b"".join(ptrace.peek_word(task.tid, at) for at in words)
        except OSError:
            return 0
        buffer[:size] = data[skipped : skipped + size]
        return size

    def _region(self, address: int) -> procfs.Region | None:
        for task in self._tasks():
            with suppress(ProcessLookupError):
                return next(
                    (r for r in procfs.regions(task.tid) if r.start <= address < r.end), None
                )
        return None

    def _tasks(self) -> Iterator[Task]:
        for process, execs in self._users.items():
            if process.execs == execs:
                yield from (t for t in process.tasks.values() if t.state is not State.GONE)

    def _stopped(self) -> Task | None:
        return next((task for task in self._tasks() if task.state is State.STOPPED), None)

    def _standing(self, patient: bool) -> Task | None:
        """A thread that is in a ptrace stop, whether or not the collector has heard of it."""
        tasks = sorted(
            self._tasks(),
            key=lambda t: (t.state is not State.STOPPED, t.vforking, t is not self._latest),
        )
        for some, bound in ((tasks[:1], _FIRST_THREAD_BOUND), (tasks, _ANY_THREAD_BOUND)):
            if found := _stop_one(some, bound if patient else 0):
                self._latest = found
                self.left_a_stop |= found.state is not State.STOPPED
                return found
        return None


Memory = ProcessMemory | PokedMemory


def open_memory(process: Process, tid: int) -> Memory:
    """Through a thread that lives. Raises PermissionError if there is no way in."""
    try:
        return ProcessMemory(tid)
    except PermissionError:
        memory.require_vectors(tid)
        return PokedMemory(process)


def _stop_one(tasks: list[Task], seconds: float) -> Task | None:
    # An interrupt for a thread that has stopped already would cost it a second stop.
    if found := next(filter(_stands, tasks), None):
        return found
    for task in tasks:
        with suppress(ProcessLookupError):
            ptrace.interrupt(task.tid)
    deadline, nap = time.monotonic() + seconds, 20e-6
    while tasks and time.monotonic() < deadline:
        time.sleep(nap)
        nap = min(2 * nap, 0.005)
        if found := next(filter(_stands, tasks), None):
            return found
    return None


def _stands(task: Task) -> bool:
    try:
        code = signals.code_of(ptrace.get_siginfo(task.tid))
    except ProcessLookupError:
        return False
    # After an exec that has yet to be collected, it is in another address space.
    return code != _EXEC_STOP or task.state is State.STOPPED


def _write(tid: int, address: int, data: bytes) -> int:
    """Only read-only pages get whole words, so no neighbouring byte of a running thread is lost."""
    done = 0
    try:
        while done < len(data):
            done += memory.write_vector(tid, address + done, data[done:]) or _poke_page(
                tid, address + done, data[done : done + mmap.PAGESIZE]
            )
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EFAULT, errno.ESRCH):
            raise
    return done


def _poke_page(tid: int, address: int, data: bytes) -> int:
    data = data[: mmap.PAGESIZE - address % mmap.PAGESIZE]
    end = address + len(data)
    for at in range(address - address % _WORD, end, _WORD):
        word = bytearray(ptrace.peek_word(tid, at))
        first, last = max(at, address), min(at + _WORD, end)
        word[first - at : last - at] = data[first - address : last - address]
        ptrace.poke_word(tid, at, bytes(word))
    return len(data)
