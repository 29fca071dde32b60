"""Gives a program back its own SIGTRAP, and its SIGSEGV after a fault in a probe.

When a thread that blocks or ignores SIGTRAP meets one of our traps, the kernel resets the handler
and unblocks the signal, before we hear of it. Worker threads often block everything.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from signal import SIG_IGN, SIGBUS, SIGKILL, SIGSEGV, SIGSTOP, SIGTRAP

from ncai_server.control.thread import Thread, Threads
from ncai_server.linux import procfs, ptrace, signals
from ncai_server.patching.sites import Sites
from ncai_server.process import injection
from ncai_server.process.tasks import Task
from ncai_server.process.tracees import Tracees

_BIT = signals.bit(SIGTRAP)
_THE_REST = sum(
    signals.bit(n)
    for n in range(1, signals.FIRST_REAL_TIME)
    if n not in (SIGKILL, SIGSTOP, SIGTRAP)
)
_ACTION_SIZE = 32
_MASK_SIZE = 8


class TrapSignal:
    def __init__(
        self,
        tracees: Tracees,
        sites: Sites,
        syscall_instruction: Callable[[], int],
        threads: Threads,
        warn: Callable[[str], None],
    ) -> None:
        self._tracees = tracees
        self._sites = sites
        self._syscall_instruction = syscall_instruction
        self._threads = threads
        self._warn = warn
        self._masks: dict[Thread, int] | None = None
        self._action: bytes | None = None
        self._fault_actions: dict[int, bytes | None] = {}
        self._ignored = False
        self._disturbed = False
        """Whether we have reason to think that the handler was reset by a trap of ours."""
        self._warned = False

    @property
    def noted(self) -> bool:
        return self._masks is not None

    def note(self, idle: Callable[[], Task | None]) -> None:
        """Before arming. `idle` gives a stopped thread that may be borrowed."""
        if self._masks is None:
            self._masks = {}
            for thread in self._threads.live:
                with suppress(ProcessLookupError):
                    self._masks[thread] = procfs.status(thread.id).blocked
        status = procfs.status(self._threads.live[0].id) if self._threads.live else None
        if status and (status.caught | status.ignored) & _BIT and (task := idle()):
            self._action = self._sigaction(task, None) or self._action
            self._ignored = bool(status.ignored & _BIT)

    def started(self, thread: Thread) -> None:
        """At a new thread's first stop. Handlers are usually set up just before the workers."""
        creator, thread.creator = thread.creator, None
        if self._masks is None:
            return
        if creator and creator in self._masks:
            self._masks[thread] = self._masks[creator]
        if self._action is None:
            self.note(lambda: None if thread.task.group_stopped else thread.task)

    def ended(self, thread: Thread) -> None:
        if self._masks:
            self._masks.pop(thread, None)

    def trapped(self, thread: Thread) -> None:
        thread.has_trapped = True
        if self._action and not self._disturbed:
            self._disturbed = self._ignored or self._was_blocking(thread)

    def note_faults(self, task: Task) -> None:
        """A probe reads only memory that it has been told of, but that may be unmapped later."""
        status = procfs.status(task.tid)
        for number in (SIGSEGV, SIGBUS):
            is_set = (status.caught | status.ignored) & signals.bit(number)
            self._fault_actions[number] = self._sigaction(task, None, number) if is_set else None

    def faulted(self, thread: Thread, number: int) -> None:
        status, bit = procfs.status(thread.id), signals.bit(number)
        if (status.caught | status.ignored) & bit:
            return
        action = self._fault_actions.get(number)
        if action:
            self._sigaction(thread.task, action, number)
        had_handler = action and int.from_bytes(action[:8], "little") != SIG_IGN
        if had_handler or self._was_blocking(thread, bit):
            ptrace.set_signal_mask(thread.id, status.blocked | bit)

    def before_delivery(self, thread: Thread) -> None:
        """The program has a SIGTRAP of its own, which the default action would kill it with."""
        if self._disturbed:
            self._restore_action(thread.task)

    def before_detach(self, thread: Thread) -> None:
        task = thread.task
        if self._action and self._disturbed and not task.in_syscall and not task.group_stopped:
            self._restore_action(task)
        if thread.has_trapped and self._was_blocking(thread):
            ptrace.set_signal_mask(task.tid, ptrace.get_signal_mask(task.tid) | _BIT)

    def _was_blocking(self, thread: Thread, bit: int = _BIT) -> bool:
        """If its mask has changed since it was noted, one that blocks all else is taken to have."""
        now, noted = ptrace.get_signal_mask(thread.id), (self._masks or {}).get(thread)
        if noted is not None and now | _BIT | bit == noted | _BIT | bit:
            return bool(noted & bit)
        return (now | bit) & _THE_REST == _THE_REST

    def _restore_action(self, task: Task) -> None:
        status = procfs.status(task.tid)
        if not (status.caught | status.ignored) & _BIT:
            self._sigaction(task, self._action)
        self._disturbed = False

    def action_of(self, task: Task, number: int) -> bytes | None:
        """The kernel's `sigaction` for any signal, if it can be had."""
        return self._sigaction(task, None, number)

    def _sigaction(self, task: Task, new: bytes | None, number: int = SIGTRAP) -> bytes | None:
        # A filter of its own may kill it for a call that it never makes. A container's, which
        # the server runs under too, allows this one.
        if procfs.status(task.tid).seccomp_filters > procfs.status(os.getpid()).seccomp_filters:
            if not self._warned:
                self._warn(
                    "the process has a seccomp filter, so its SIGTRAP handler cannot be saved; "
                    "a hit in a thread that blocks SIGTRAP will reset that handler"
                )
            self._warned = True
            return None
        sites, scratch = self._sites, task.context.scratch(_ACTION_SIZE)
        if new:
            sites.write(scratch, new)
        pointers = (scratch, 0) if new else (0, scratch)
        call = task.process.syscalls.number("rt_sigaction"), number, *pointers, _MASK_SIZE
        failed = injection.syscall(self._tracees, task, self._syscall_instruction(), *call) != 0
        return None if failed else sites.read(scratch, _ACTION_SIZE)
