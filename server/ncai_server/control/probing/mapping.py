"""Maps and unmaps the probes' memory, by system calls that a borrowed thread makes."""

import fcntl
import mmap
import os
from contextlib import suppress

from ncai_server.arch.ir import UnfitError
from ncai_server.control.probing.actions import NoThreadError
from ncai_server.control.program import Program
from ncai_server.control.thread import Threads
from ncai_server.linux import seccomp
from ncai_server.linux.libc import checked, libc
from ncai_server.patching import board
from ncai_server.process import injection
from ncai_server.process.stops import Paused, Trapped
from ncai_server.process.tasks import Task
from ncai_server.process.tracees import Tracees

_MAP_NORESERVE, _MAP_FIXED_NOREPLACE = 0x4000, 0x100000
_PIDFD_GETFD = 438
_NAME = b"ncai-probes\0"
_HIGHEST_ERRNO = 4095


class Mapper:
    """All of its methods need the process paused, so that no thread sees a descriptor of ours."""

    def __init__(self, program: Program, tracees: Tracees, threads: Threads) -> None:
        self._program = program
        self._tracees = tracees
        self._threads = threads
        self._instruction = 0

    def map_code(self, span: range) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE | _MAP_FIXED_NOREPLACE
        task = self.borrow()
        address = self._map(task, span.start, len(span), mmap.PROT_READ | mmap.PROT_EXEC, flags, -1)
        # Before Linux 4.17 the address is only a hint.
        if address != span.start:
            self.unmap(range(address, address + len(span)))
            raise UnfitError("the kernel would not map memory near it")

    def map_board(self) -> board.Board:
        task, sites = self.borrow(), self._program.sites
        name = task.context.scratch(len(_NAME))
        before = sites.memory.read(name, len(_NAME))
        self._require_allowed(task, "close", 3)
        sites.memory.write(name, _NAME)
        try:
            theirs = self._call(task, "memfd_create", name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        finally:
            sites.memory.write(name, before)
        try:
            with open(_duplicate(task, theirs), "rb", buffering=0) as file:
                os.ftruncate(file.fileno(), board.SIZE)
                # Otherwise the target could shrink it, and we would die of SIGBUS.
                fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL)
                access = mmap.PROT_READ | mmap.PROT_WRITE
                address = self._map(task, 0, board.SIZE, access, mmap.MAP_SHARED, theirs)
                return board.Board(file.fileno(), address)
        except ProcessLookupError:
            raise
        except OSError as error:
            raise UnfitError(f"the server cannot share memory with it: {error.strerror}") from None
        finally:
            self._call(task, "close", theirs)

    def unmap(self, span: range) -> None:
        self._call(self.borrow(), "munmap", span.start, len(span))

    def borrow(self) -> Task:
        queued = {task for task, _ in self._tracees.queue}
        for thread in self._threads.live:
            task = thread.task
            is_free = not (task.in_syscall or task.group_stopped or thread.excursion)
            is_settled = task not in queued or (
                isinstance(task.stop, Paused | Trapped) and not thread.stepping
            )
            if thread.stopped and is_free and is_settled:
                return task
        raise NoThreadError("no thread can map memory for it yet")

    def _map(self, task: Task, hint: int, size: int, access: int, flags: int, file: int) -> int:
        self._require_allowed(task, "munmap", hint, size)
        self._require_allowed(task, "madvise", hint, size, mmap.MADV_DONTFORK)
        address = self._call(task, "mmap", hint, size, access, flags, file % (1 << 64), 0)
        try:
            self._call(task, "madvise", address, size, mmap.MADV_DONTFORK)
        except UnfitError:
            self._call(task, "munmap", address, size)
            raise
        return address

    def _require_allowed(self, task: Task, name: str, *arguments: int) -> None:
        program = self._program
        code = program.space.machine.syscall
        if program.sites.memory.read(self._instruction, len(code)) != code:
            self._instruction = program.syscall_instruction()
        number, padded = task.process.syscalls.number(name), (*arguments, *[0] * 6)[:6]
        if not seccomp.allows(task.tid, number, self._instruction + len(code), padded):
            raise UnfitError(f"the process's seccomp filter may forbid the {name} that it needs")

    def _call(self, task: Task, name: str, *arguments: int) -> int:
        self._require_allowed(task, name, *arguments)
        number, padded = task.process.syscalls.number(name), (*arguments, *[0] * 6)[:6]
        result = injection.syscall(self._tracees, task, self._instruction, number, *padded)
        if result is None:
            raise NoThreadError("no thread can map memory for it yet")
        if -_HIGHEST_ERRNO <= result < 0:
            raise UnfitError(f"{name} fails in the process: {os.strerror(-result)}")
        return result


def _duplicate(task: Task, descriptor: int) -> int:
    """By /proc, which takes the target's user, or by a pidfd, which seccomp often forbids."""
    with suppress(PermissionError):
        return os.open(f"/proc/{task.tid}/fd/{descriptor}", os.O_RDWR | os.O_CLOEXEC)
    process = os.pidfd_open(task.process.pid)
    try:
        return checked(libc.syscall(_PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)
