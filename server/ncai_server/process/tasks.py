"""A traced thread, and the process that it is in.

SIGKILL wakes a task from any stop, so every operation here may raise ProcessLookupError. The
task's end is reported afterwards, like any other.
"""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable, Sized
from enum import Enum, auto
from signal import SIGTRAP
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ncai_server.arch.machine import Context, Extended, Machine, Slot
from ncai_server.arch.register_sets import join_sets, split_sets
from ncai_server.arch.registers import Register
from ncai_server.linux import ptrace, signals, syscalls
from ncai_server.linux.ptrace import Run
from ncai_server.linux.signals import SignalInfo
from ncai_server.process.stops import Paused, Stop

if TYPE_CHECKING:
    from ncai_server.process.rewinds import Rewinder
    from ncai_server.process.strides import Strider

_T = TypeVar("_T", bound=Sized)

_STINTS_KEPT = 16


class OtherCpuError(Exception):
    """The task runs code of another word size than its program's, or a program that we cannot."""


class State(Enum):
    RUNNING = auto()
    STOPPED = auto()
    """In a ptrace stop: the only state in which its registers can be reached."""
    LISTENING = auto()
    """Stopped by job control, and left so. Interrupting it makes it STOPPED again."""
    GONE = auto()
    """Exiting, dead or detached."""


class TimedCall(NamedTuple):
    """A system call with a timeout, which we have restarted."""

    place: tuple[int, int]
    """Its pc and sp."""
    deadline: float
    result: int


class Process:
    def __init__(self, pid: int, machine: Machine) -> None:
        self.pid = pid
        self.machine = machine
        self.execs = 0
        """How many we have collected. Each gives it a new address space."""
        self.tasks: dict[int, Task] = {}
        """Those that we have neither reaped nor detached."""
        self.reflex: Callable[[Task], bool] = lambda task: False
        """Sees each SIGTRAP first. If it has resumed the task, that was no stop at all."""
        self.on_collect: Callable[[Task, Stop], Stop] = lambda task, stop: stop
        """Sees each stop before it is queued, and may say better what it is."""
        self.on_stop: Callable[[Task, Stop], None] = lambda task, stop: None
        self.probed = False
        """Whether code of ours runs in it, whose faults are not the program's."""
        self.unpatched: Callable[[int, int], bytes] | None = None
        """Reads its memory, while that may have traps of ours in it."""

    @property
    def syscalls(self) -> syscalls.Table:
        return syscalls.of(self.machine.arch)

    @property
    def live(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.state is not State.GONE]

    @property
    def live_tid(self) -> int:
        """A thread through which to reach the process: the main one may have exited."""
        return next(
            (tid for tid, task in self.tasks.items() if task.state is not State.GONE), self.pid
        )

    def ask(self, read: Callable[[int], _T]) -> _T:
        """Reads from /proc through a thread that lives. One that has just died has no memory."""
        for task in self.live:
            try:
                if answer := read(task.tid):
                    return answer
            except ProcessLookupError:
                continue
        raise ProcessLookupError(f"process {self.pid} has no threads left")


class Task:
    def __init__(self, tid: int, process: Process) -> None:
        self.tid = tid
        self.process = process
        self.state = State.RUNNING
        self.stop: Stop = Paused()
        """The latest."""
        self.how = Run.FREELY
        self.interrupted = False
        """It has been asked to stop, and will run no instruction before it does."""
        self.group_stopped = False
        self.in_syscall = False
        """Stopped inside a system call, whose result has yet to overwrite a register."""
        self.can_listen = False
        self.vforking = False
        """Waiting for a vfork child. It cannot be stopped, but stops before it runs again."""
        self.signal: SignalInfo | None = None
        """Intercepted, and to be delivered when it runs."""
        self.mergeable: SignalInfo | None = None
        """One of these means as much as any number in a row."""
        self.unsent: SignalInfo | None = None
        """Met while it ran code of ours, and which we may not send to it again."""
        self.slots: tuple[Slot, ...] = ()
        self.timed: TimedCall | None = None
        self.continued: dict[tuple[int, int], int | None] = {}
        """By its pc and sp, the last wait that we saw the kernel turn into `restart_syscall`."""
        self.reports_exit = True
        self.resumed_at = monotonic()
        self.ran = 0.0
        """The seconds, up to its latest stop, for which we have not held it."""
        self.stints: deque[tuple[float, float]] = deque(maxlen=_STINTS_KEPT)
        """`resumed_at` and `ran` during its latest runs, for what probes recorded in those."""
        self._context: Context | None = None
        self._own_mask: int | None = None
        self.rewinder: Rewinder | None = None
        self.strider: Strider | None = None
        if process.machine.rewinds or process.machine.early_traps:
            self._meet_quirks(process.machine)

    def _meet_quirks(self, machine: Machine) -> None:
        # A tracer on a CPU without them has no memory to spare for these.
        from ncai_server.process import rewinds, strides

        self.rewinder = rewinds.Rewinder(self) if machine.rewinds else None
        self.strider = strides.Strider(self, machine.early_traps) if machine.early_traps else None

    @property
    def context(self) -> Context:
        """Call `store` after changing it."""
        if self._context is None:
            try:
                if self.rewinder:
                    self._context = self.rewinder.context()
                else:
                    raw = ptrace.get_register_set(self.tid, ptrace.NT_PRSTATUS)
                    self._context = self.process.machine.context(raw)
            except struct.error:
                raise OtherCpuError from None
        return self._context

    @property
    def syscall_kind(self) -> str | None:
        """Of the call by which it entered the kernel."""
        return self.process.syscalls.kind(self.context.syscall)

    def store(self, context: Context) -> None:
        self._context = None
        if self.rewinder:
            self.rewinder.store(context)
        else:
            ptrace.set_register_set(self.tid, ptrace.NT_PRSTATUS, context.pack())
        self._context = context

    def set_pc(self, pc: int) -> None:
        """As `Context.set_pc` and `store`, but without writing the rest, where that can be."""
        context, offset = self.context, self.process.machine.pc_in_user_area
        if offset is None:
            context.set_pc(pc)
            self.store(context)
        else:
            ptrace.poke_user(self.tid, offset, pc)
            context.set_pc(pc)

    def keep(self, context: Context) -> None:
        """Caches registers that have just been read."""
        self._context = context

    def code(self, address: int, size: int) -> bytes:
        """As the program has it. Short if it is not all mapped."""
        if self.process.unpatched:
            return self.process.unpatched(address, size) if 0 <= address < 1 << 63 else b""
        start = address - address % 8
        try:
            words = [ptrace.peek_word(self.tid, at) for at in range(start, address + size, 8)]
        except ProcessLookupError:
            raise
        except OSError:
            return b""
        return b"".join(words)[address - start :][:size]

    def reload(self) -> None:
        """Forgets the cached registers: the kernel ignores some bits of a write."""
        self._context = None

    def extended(self) -> Extended:
        machine = self.process.machine
        if not machine.joins_extended:
            return machine.extended(self._extended_set()[1])
        sets = {}
        for note in machine.extended_notes:
            try:
                sets[note] = self.register_set(note)
            except ProcessLookupError:
                raise
            except OSError:  # The CPU lacks those.
                continue
        return machine.extended(join_sets(sets))

    def store_extended(self, extended: Extended) -> None:
        if not self.process.machine.joins_extended:
            self.set_register_set(self._extended_set()[0], extended.pack())
            return
        for note, data in split_sets(extended.pack()).items():
            # Some cannot be written, and a write of one may change the next.
            if data != self.register_set(note):
                self.set_register_set(note, data)

    def register_set(self, note: int) -> bytes:
        return ptrace.get_register_set(self.tid, note)

    def set_register_set(self, note: int, data: bytes) -> None:
        ptrace.set_register_set(self.tid, note, data)

    def _extended_set(self) -> tuple[int, bytes]:
        *preferred, last = self.process.machine.extended_notes
        for note in preferred:
            try:
                return note, ptrace.get_register_set(self.tid, note)
            except OSError:
                continue
        return last, ptrace.get_register_set(self.tid, last)

    def peek(self, offset: int) -> int:
        return ptrace.peek_user(self.tid, offset)

    def peeked(self, register: Register) -> int | None:
        """If it is one of those that no register set has."""
        offset = self.process.machine.peeked.get(register.name)
        return None if offset is None else self.peek(offset) % (1 << 8 * register.size)

    def poke(self, offset: int, value: int) -> None:
        ptrace.poke_user(self.tid, offset, value)

    def load_slots(self, slots: tuple[Slot, ...]) -> None:
        if slots != self.slots:
            # Loading starts by disabling them all, and enables the new ones last.
            self.slots = ()
            self.process.machine.debug_registers.load(self, slots)
            self.slots = slots

    def hold_signals(self, expected: int = SIGTRAP) -> None:
        """Keeps asynchronous signals queued in the kernel, in order, until the next stop."""
        self._own_mask = ptrace.get_signal_mask(self.tid)
        held = self._own_mask | signals.ASYNCHRONOUS_MASK
        ptrace.set_signal_mask(self.tid, held & ~signals.bit(expected))

    @property
    def holds_signals(self) -> bool:
        return self._own_mask is not None

    def release_signals(self) -> None:
        if self._own_mask is not None:
            mask, self._own_mask = self._own_mask, None
            ptrace.set_signal_mask(self.tid, mask)

    def run(self, how: Run = Run.FREELY) -> None:
        """Resumes it with its intercepted signal, whatever job control says."""
        asked = self.strider.resuming(how) if self.strider else how
        if self.rewinder:
            self.rewinder.resuming(with_signal=bool(self.signal))
        signal = self._take_signal()
        if not self.reports_exit:
            ptrace.report_exit(self.tid)
            self.reports_exit = True
        self.state, self.how, self._context = State.RUNNING, how, None
        self.in_syscall &= how is Run.TO_SYSCALL
        self.resumed_at = monotonic()
        ptrace.resume(self.tid, asked, signal)

    def stay_group_stopped(self) -> None:
        """Leaves it to job control. A plain resume would run what its shell believes stopped."""
        if self.can_listen:
            if self.rewinder:
                self.rewinder.listening()
            self.state, self._context = State.LISTENING, None
            self.resumed_at = monotonic()
            ptrace.listen(self.tid)
        else:
            self.run_to_pause()

    def run_to_pause(self) -> None:
        """Moves it to a `Paused` stop without running an instruction."""
        self.interrupted = True
        ptrace.interrupt(self.tid)
        self.run()

    def detach(self) -> None:
        self.load_slots(())
        ptrace.detach(self.tid, self._take_signal())
        self.state = State.GONE

    def _take_signal(self) -> int:
        info, self.signal = self.signal, None
        if info is None:
            return 0
        # We may have run it since, through stops that overwrote the kernel's copy.
        ptrace.set_siginfo(self.tid, info.raw)
        return info.number
