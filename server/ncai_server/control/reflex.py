"""The short way past a breakpoint whose condition is false."""

import struct
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from ncai_server.arch.machine import Trap
from ncai_server.control.breakpoints import Breakpoints
from ncai_server.control.program import Program
from ncai_server.control.thread import Thread, Threads
from ncai_server.linux import ptrace
from ncai_server.linux.ptrace import Run
from ncai_server.patching.copies import Copy
from ncai_server.process.tasks import Task
from ncai_server.values.quick import QuickCondition

if TYPE_CHECKING:
    from ncai_server.control.step_trace import StepTrace

_PASSES_A_LESSON = 32


class _Shortcut(NamedTuple):
    conditions: list[QuickCondition]
    copy: Copy
    version: int


class Reflex:
    """Sends a thread on as its stop is collected, if the long way would do nothing else.

    It is taught by the long way, and forgets everything at each
    request and each change to the sites. When in any doubt it declines, having changed nothing.
    """

    def __init__(self, program: Program, breakpoints: Breakpoints, threads: Threads) -> None:
        self._sites = program.sites
        self._machine = program.space.machine
        self._program = program
        self._breakpoints = breakpoints
        self._passes: Counter[int] = Counter()
        self._threads = threads.by_task
        self._shortcuts: dict[int, _Shortcut] = {}
        self.trace: StepTrace | None = None
        """Its counterpart for single steps."""

    def forget(self) -> None:
        if self.trace:
            self.trace.forget()
        if self._passes:
            self._passes.clear()
            self._shortcuts.clear()

    def consider(self, thread: Thread) -> None:
        """After a pass that had no effect. A lesson costs more than a pass, so few give one."""
        program, address = self._program, thread.task.context.pc
        self._passes[address] += 1
        if self._passes[address] % _PASSES_A_LESSON != 2:
            return
        conditions = self._breakpoints.quick_conditions(thread, address)
        instruction = program.space.instruction(address)
        if conditions and (copy := program.space.copies.of(instruction, program.paddings)):
            trapped_at = address + self._machine.trap_advance
            self._shortcuts[trapped_at] = _Shortcut(conditions, copy, self._sites.version)

    def __call__(self, task: Task) -> bool:
        """Takes a task that has stopped with SIGTRAP."""
        if task.how is not Run.FREELY:
            return bool(self.trace and task.how is Run.ONE_INSTRUCTION and self.trace(task))
        thread = self._threads.get(task) if self._shortcuts else None
        if thread is None or task.interrupted or not _is_plain(thread):
            return False
        machine, tid = self._machine, task.tid
        try:
            context = machine.context(ptrace.get_register_set(tid, ptrace.NT_PRSTATUS))
        except struct.error:  # It runs code of another word size.
            return False
        shortcut = self._shortcuts.get(context.pc)
        if shortcut is None or shortcut.version != self._sites.version:
            return False
        if machine.classify_trap(ptrace.signal_code(tid)) is not Trap.INSTRUCTION:
            return False
        for condition in shortcut.conditions:
            if not condition.is_false(context):
                return False
        if thread.copy is not (copy := shortcut.copy):
            if thread.copy:
                thread.copy.users -= 1
            thread.copy = copy
            copy.users += 1
        if machine.pc_in_user_area is None:
            context.set_pc(copy.address)
            ptrace.set_register_set(tid, ptrace.NT_PRSTATUS, context.pack())
        else:
            ptrace.poke_user(tid, machine.pc_in_user_area, copy.address)
        ptrace.resume(tid)
        return True


def _is_plain(thread: Thread) -> bool:
    # Its first trap goes the long way, which looks at what that has done to its signal mask.
    return thread.has_trapped and not (
        thread.plan or thread.passed or thread.expected or thread.task.holds_signals
    )
