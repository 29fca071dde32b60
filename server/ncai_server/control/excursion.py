"""A suspended thread's trip into a function of the program, and back to exactly where it was.

The thread stays suspended for clients, but the scheduler runs it like any other, so it gets past
sites and the tracer waits for nothing. The function returns to address 0. That fault needs no
patch, and ends the trip in a signal-delivery stop, from which an interrupted system call restarts
and an intercepted signal can still be passed on.
"""

import logging
import re
from contextlib import suppress
from itertools import takewhile
from signal import SIGSEGV, SIGSTOP
from typing import Protocol

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import ERESTART_RESTARTBLOCK, ERESTARTNOHAND, Context, Extended
from ncai_server.control.checkpoints import Checkpoint
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs, ptrace, signals, syscalls
from ncai_server.linux.signals import SignalInfo
from ncai_server.patching.journal import Entry, Journal
from ncai_server.process import injection, stops
from ncai_server.process.tracees import Tracees

log = logging.getLogger(__name__)

_NEAR_ON_THE_STACK = 1 << 20
_DEEPEST_SEARCH = 1024


class Errand(Protocol):
    """What the trip is for."""

    def ended(self, failure: RpcError | None) -> bool:
        """Sees the registers as the function left them. True if it has started another call."""

    def back(self) -> None: ...

    def gone(self, why: RpcError) -> None:
        """The thread, or its program, is no more."""

    def forked(self, child: Program) -> None: ...


class Excursion:
    def __init__(
        self, tracees: Tracees, journal: Journal, program: Program, thread: Thread, errand: Errand
    ) -> None:
        task = thread.task
        self._tracees, self._journal, self._program = tracees, journal, program
        self._thread, self.errand = thread, errand
        self.home = Checkpoint.of(task)
        self._task_state = task.stop, task.signal, task.timed
        self._thread_state = thread.passed, thread.expected, thread.hidden_inlines
        self._handlers = thread.detours, thread.returning
        self._in_timed_wait = task.context.restarting and (
            task.context.result == -ERESTART_RESTARTBLOCK
        )
        self._wait_is_lost = False
        self._sp = task.context.sp
        self._standing = program.standing(thread, self._sp)
        self.urgent = {n for each in program.runtimes for n in each.steering.urgent_signals()}
        """Signals that are not held back, if a runtime has sent them."""
        self._return_sps = range(0)
        self._kept_signals: list[int] = []
        self._blocked_by_us = 0
        self.failure: RpcError | None = None
        self.is_over = False
        """It is to be wound up at the thread's next stop."""
        self.escaped = False
        """The function has jumped out of the call, so there is nothing to go back to."""

    @property
    def follows_syscalls(self) -> bool:
        return self._in_timed_wait and not self._wait_is_lost

    def start(self, context: Context, extended: Extended) -> None:
        thread, task = self._thread, self._thread.task
        if not thread.excursion:
            self.home.note(self._journal, task)
            if task.signal and task.signal.fault_address is None:
                number = bytes([task.signal.number])
                self._journal.note(self, Entry.SIGNAL, task.process.pid, task.tid, number)
        thread.end_plan()
        thread.excursion, self.is_over, self.failure = self, False, None
        # A function that pops its arguments comes back with a higher one.
        highest = self._sp if task.process.machine.popped else context.return_sp + 1
        self._return_sps = range(context.return_sp, highest)
        task.signal = task.timed = None
        thread.passed = thread.expected = thread.returning = None
        thread.detours = {}
        # The kernel resets the handler of a fault that it finds blocked.
        mask = self.home.mask & signals.ASYNCHRONOUS_MASK
        # A signal that is queued again goes to the back, and real-time ones must keep their order.
        spared = mask | sum(map(signals.bit, self.urgent))
        self._blocked_by_us = _pending(task.tid) & signals.ASYNCHRONOUS_MASK & ~spared
        ptrace.set_signal_mask(task.tid, mask | self._blocked_by_us)
        task.store_extended(extended)
        task.store(context)

    def signalled(self, info: SignalInfo) -> None:
        task = self._thread.task
        at_end = task.context.pc == injection.NOWHERE and task.context.sp in self._return_sps
        if info.number == SIGSEGV and info.code > 0 and at_end:
            # It has made it, even if someone has just given up on it.
            self.is_over, self.failure = True, None
        elif info.number in signals.CRASHES and self._is_own(info):
            self.abandon(_crash(info))
        elif info.number == SIGSTOP:
            task.signal = info
        elif signals.bit(info.number) & signals.SYNCHRONOUS_MASK:
            self._kept_signals.append(info.number)
        else:
            # A handler that ran now would not end the system call that the thread was in. The
            # kernel queues a signal again, siginfo and all, if it finds it blocked.
            mask = ptrace.get_signal_mask(task.tid)
            self._blocked_by_us |= signals.bit(info.number) & ~mask
            ptrace.set_signal_mask(task.tid, mask | signals.bit(info.number))
            task.signal = info

    def entered_syscall(self) -> None:
        # The kernel keeps one note a thread of how to go on with a timed wait.
        self._wait_is_lost |= self._thread.task.syscall_kind in syscalls.TIMED_WAITS

    def is_in_runtime(self) -> bool:
        """Taken out of there, the thread would leave the runtime with frames that are gone."""
        if not self._standing or self.is_over:
            return False
        self._tracees.halt([self._thread.task])
        try:
            has_changed = self._program.standing(self._thread, self._sp) != self._standing
            return has_changed or self._has_managed_frames()
        except ProcessLookupError:
            return False

    def _has_managed_frames(self) -> bool:
        """These show even if the runtime's records cannot be read."""
        thread, program = self._thread, self._program
        thread.stack = None
        with suppress(RpcError):
            frames = stack_of(program, thread).unwind(_DEEPEST_SEARCH) if thread.stopped else ()
            own = takewhile(lambda frame: not 0 <= frame.sp - self._sp < _NEAR_ON_THE_STACK, frames)
            return any(program.is_generated(frame.spot.lookup_pc) for frame in own)
        return False

    def abandon(self, why: RpcError) -> None:
        if not self.is_over:
            self.is_over, self.failure = True, why
            self._tracees.halt([self._thread.task], 0)

    def gone(self, why: RpcError) -> None:
        if self._thread.stopped:
            # It has exec'd, and the new program would keep our mask for good.
            tid, own = self._thread.task.tid, self.home.mask & signals.SYNCHRONOUS_MASK
            with suppress(ProcessLookupError):
                mask = ptrace.get_signal_mask(tid)
                ptrace.set_signal_mask(tid, mask & ~self._blocked_by_us | own)
                self._send_signals(self._task_state[1])
        self._close()
        self.errand.gone(why)

    def wind_up(self) -> None:
        """When it is over, and the thread's stop has been handled."""
        thread, task = self._thread, self._thread.task
        if task.in_syscall and not isinstance(task.stop, stops.SyscallEntered):
            # A fork or a clone has to finish, and a vfork may take its time.
            task.run_to_pause()
            return
        try:
            self.escaped = bool(self.failure) and self.has_left_the_call()
            if self.errand.ended(self.failure):
                return
        except ProcessLookupError:
            raise
        except Exception:
            # Whatever has gone wrong with the answer, the thread must go back.
            log.exception("cannot end the call of thread %d", thread.id)
        if self.escaped:
            ptrace.set_signal_mask(task.tid, self.home.mask)
            self._send_signals(self._task_state[1])
        else:
            self._put_back()
        self._close()
        self.errand.back()

    def _send_signals(self, held: SignalInfo | None) -> None:
        """Those kept, and an intercepted one that cannot be passed on from the thread's stop."""
        task = self._thread.task
        first = [held.number] if held and not injection.is_fault(held) else []
        for number in first + self._kept_signals:
            with suppress(PermissionError):
                signals.send_to_thread(task.process.pid, task.tid, number)

    def _close(self) -> None:
        self.home.erase(self._journal, self._thread.task)
        self._journal.erase(self)
        self._thread.excursion = self._thread.stack = None

    def has_left_the_call(self) -> bool:
        """Within it the stack ends at our frame. After `longjmp`, it reaches older ones."""
        self._thread.stack = None
        try:
            for frame in stack_of(self._program, self._thread).unwind(_DEEPEST_SEARCH):
                if frame.callee and frame.callee.rule.guess:
                    # A frame pointer may lead past our frame.
                    return False
                if 0 <= frame.sp - self._sp < _NEAR_ON_THE_STACK:
                    return True
        except RpcError:
            pass
        return False

    def _put_back(self) -> None:
        thread, task = self._thread, self._thread.task
        machine = task.process.machine
        landed = not task.signal and isinstance(task.stop, stops.Signalled | stops.Trapped)
        landed = landed or injection.land(self._tracees, task)
        context = machine.context(self.home.context)
        if self._in_timed_wait and self._wait_is_lost:
            self._begin_wait_again(context)
        self.home._replace(context=context.pack()).restore(task)
        stop, held, task.timed = self._task_state
        held, task.unsent = held or task.unsent, None
        if landed:
            task.stop, task.signal, held = stop, held, None
        thread.passed, thread.expected, thread.hidden_inlines = self._thread_state
        thread.detours, thread.returning = self._handlers
        self._send_signals(held)

    def _begin_wait_again(self, context: Context) -> None:
        number, view = context.syscall, self._program.view
        table = self._thread.task.process.syscalls
        if table.kind(number) not in syscalls.TIMED_WAITS:
            # It had been restarted before, and goes by the name of `restart_syscall`.
            frames = view.machine.frames
            site = frames.syscall_site(view.read, context.pc, context.sp)
            seen = self._thread.task.continued.get((context.pc, context.sp))
            number = seen or frames.syscall_before(view.read, site)
        if table.kind(number) in syscalls.TIMED_WAITS:
            context.set_syscall(number)
            context.set_result(-ERESTARTNOHAND)

    def _is_own(self, info: SignalInfo) -> bool:
        return info.code > 0 or info.sender == procfs.status(self._thread.task.process.pid).inner_id


def _pending(tid: int) -> int:
    own, shared = re.findall(rb"^S(?:ig|hd)Pnd:\s*(\w+)", procfs.read(tid, "status"), re.MULTILINE)
    return int(own, 16) | int(shared, 16)


def _crash(info: SignalInfo) -> RpcError:
    name, address = signals.name(info.number), info.fault_address
    if address is None:
        return RpcError(Code.CALL_FAILED, f"got {name}", signal=info.number)
    return RpcError(Code.CALL_FAILED, f"got {name} for address {address:#x}", signal=info.number)
