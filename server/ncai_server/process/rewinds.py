"""System calls on a kernel that prepares a restart before the thread stops, as on arm64.

By the time of the stop it has forgotten the call, and either moved the thread back to make it
again or overwritten its first argument with EINTR. This works out what happened, so that the rest
of the server sees a thread that is still in its call.

The kernel keeps its own decision, to restart unless a handler runs, only until the thread next
leaves it. A restart of our making, or one that has outlasted a call of ours in the thread, is
*owed*: the registers ask for the call again, and we must take that back if a handler is to run.
"""

import errno
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from ncai_server.arch.machine import (
    ERESTART_RESTARTBLOCK,
    ERESTARTNOHAND,
    ERESTARTNOINTR,
    ERESTARTSYS,
    RESTART_ERRORS,
    Context,
)
from ncai_server.arch.quirks import RewoundContext
from ncai_server.linux import ptrace, signals, syscalls
from ncai_server.linux.ptrace import NT_PRSTATUS, Run
from ncai_server.process.stops import Paused, Signalled, Stop, SyscallEntered, SyscallLeft
from ncai_server.process.tasks import OtherCpuError, Task

_NUMBER = struct.Struct("i")
_NOT_AFTER_A_HANDLER = ("ppoll", "pselect6", "rt_sigsuspend", "msgrcv", "msgsnd", "io_pgetevents")
_IN_ANY_CASE = ("clone", "clone3", "execve", "execveat")
_FUTEX_COMMAND, _FUTEX_WAITS = 0x7F, (0, 9)
_TIMER_ABSTIME = 1


class Rewinder:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._type = cast(type[RewoundContext], task.process.machine.context)
        self._raw = b""
        self._shown = b""
        """The kernel's registers as we last knew them, and what we made of those."""
        self._kernel_decides = False
        self._stood_still = False
        self._leaving: tuple[int, int] | None = None
        self._failed: dict[tuple[int, int], int] = {}
        """By pc and sp, the first argument of each call that a handler has made fail."""
        self.followed: set[int] = set()
        """Where calls are made from under a trap. Each is followed to its exit."""

    @property
    def owes(self) -> bool:
        return not self._kernel_decides and self._task.context.restarting

    def context(self) -> RewoundContext:
        context = self._type(ptrace.get_register_set(self._task.tid, NT_PRSTATUS))
        if self._raw and context.matches(self._raw):
            context.adopt(self._type(self._shown))
        elif (number := self._number()) >= 0:
            context.enter(number, at_entry=False)
        return context

    def store(self, given: Context) -> None:
        task, context = self._task, cast(RewoundContext, given)
        if context.is_partial and not task.in_syscall:
            context.complete(self._type(ptrace.get_register_set(task.tid, NT_PRSTATUS)))
        self._kernel_decides &= context.restarting
        goes_on = context.result == -ERESTART_RESTARTBLOCK and not self._kernel_decides
        raw = context.for_kernel(
            task.process.syscalls.number("restart_syscall") if goes_on else None
        )
        ptrace.set_register_set(task.tid, NT_PRSTATUS, raw)
        if task.in_syscall:
            number = context.syscall if context.under_way else None
            packed = _NUMBER.pack(-1 if number is None else number)
            ptrace.set_register_set(task.tid, context.number_note, packed)
        self._raw, self._shown = raw, context.pack()

    def resuming(self, with_signal: bool) -> None:
        task = self._task
        self._stood_still = task.interrupted
        if task.interrupted and task.in_syscall:
            # It runs no instruction, but it does go through its call, and we see no exit.
            with suppress(OtherCpuError):
                self._stood_still = task.context.syscall is None
                self.followed.discard(task.context.pc - len(task.process.machine.syscall))
        if with_signal and (context := task.context).syscall is not None:
            if len(self._failed) > len(signals.NUMBERS):
                del self._failed[next(iter(self._failed))]
            self._failed[context.pc, context.sp] = context.syscall_arguments[0]

    def listening(self) -> None:
        self._stood_still = True

    def pass_exit(self) -> None:
        """Moves it from a call's exit to a pause, which hides no register and takes any write."""
        tid = self._task.tid
        with suppress(struct.error):
            result = self._type(ptrace.get_register_set(tid, NT_PRSTATUS)).result
            self._leaving = self._number(), result
        ptrace.interrupt(tid)
        ptrace.resume(tid)

    def stopped(self, stop: Stop) -> Stop:
        task = self._task
        raw = ptrace.get_register_set(task.tid, NT_PRSTATUS)
        leaving, self._leaving = self._leaving, None
        try:
            context = self._type(raw)
        except struct.error:  # It has exec'd a 32-bit program, and is being let go.
            return stop
        earlier = self._type(self._shown) if self._raw and context.matches(self._raw) else None
        decided, self._kernel_decides = self._kernel_decides, False
        if task.in_syscall:
            context.enter(self._number(), at_entry=isinstance(stop, SyscallEntered))
        elif leaving:
            self._left(context, *leaving)
            stop = SyscallLeft() if isinstance(stop, Paused) else stop
        elif isinstance(stop, Paused) or (
            isinstance(stop, Signalled) and stop.info.fault_address is None
        ):
            # Unless it ran freely, it cannot have been through a call without our seeing it.
            ran = task.how is Run.FREELY and not self._stood_still
            # It may not have got back into a call that we have restarted. If it has, what we then
            # decide is what the kernel would.
            is_ours = earlier and earlier.restarting and earlier.result != -ERESTARTNOINTR
            if earlier and ((is_ours and not decided) or not ran):
                context.adopt(earlier)
                self._kernel_decides = decided
            elif ran:
                self._infer(context)
        self._raw, self._shown = raw, context.pack()
        task.keep(context)
        return stop

    def _left(self, context: RewoundContext, number: int, result: int) -> None:
        if number < 0:
            return
        if -result in RESTART_ERRORS:
            context.unrewind(number, -result)
            self._kernel_decides = True
        else:
            context.leave(number, self._type(self._shown).syscall_arguments[0])

    def _infer(self, context: RewoundContext) -> None:
        """The kernel still has the first argument of the thread's latest call, to check against."""
        process, pc, number = self._task.process, context.pc, context.requested
        instruction, kind = process.machine.syscall, process.syscalls.kind(number)
        if (
            context.result == -errno.EINTR
            and kind in syscalls.FAIL_AFTER_A_STOP
            and self._task.code(pc - len(instruction), len(instruction)) == instruction
        ):
            # On its way back from a handler it looks the same, but its latest call is sigreturn.
            first = self._first_argument()
            if first is not None and self._failed.get((pc, context.sp), first) == first:
                context.leave(number, first)
        elif (
            pc not in self.followed
            and self._task.code(pc, len(instruction)) == instruction
            and self._first_argument() in (None, context.syscall_arguments[0])
        ):
            context.unrewind(number, _error_of(kind, context.syscall_arguments))
            self._kernel_decides = True

    def _first_argument(self) -> int | None:
        with suppress(OSError):  # Before Linux 5.3.
            return ptrace.latest_syscall_arguments(self._task.tid)[0]
        return None

    def _number(self) -> int:
        raw = ptrace.get_register_set(self._task.tid, self._type.number_note)
        number: int = _NUMBER.unpack_from(raw)[0]
        return number


def _error_of(kind: str | None, arguments: Sequence[int]) -> int:
    """How that call asks to be restarted. The kernel does not show it."""
    if kind == "futex":
        if arguments[1] & _FUTEX_COMMAND not in _FUTEX_WAITS:
            return ERESTARTNOINTR
        return ERESTART_RESTARTBLOCK if arguments[3] else ERESTARTSYS
    if kind in _NOT_AFTER_A_HANDLER or (
        kind == "clock_nanosleep" and arguments[1] & _TIMER_ABSTIME
    ):
        return ERESTARTNOHAND
    if kind == "restart_syscall" or kind in syscalls.TIMED_WAITS:
        return ERESTART_RESTARTBLOCK
    return ERESTARTNOINTR if kind in _IN_ANY_CASE else ERESTARTSYS
