"""The short way through an instruction trace."""

from collections import deque

from ncai_server.arch.machine import Flow, Instruction, Trap
from ncai_server.control.plans import Plan
from ncai_server.control.program import Program
from ncai_server.control.reports import LONGEST_SERIES
from ncai_server.control.thread import Thread
from ncai_server.linux import ptrace
from ncai_server.linux.ptrace import Run
from ncai_server.process.stops import Stepped, Stop, Trapped
from ncai_server.process.tasks import Task

_OVER = (Flow.PLAIN, Flow.JUMP, Flow.RETURN)
_INTO = (*_OVER, Flow.CALL, Flow.REPEATS)
_MOST_DECODED = 8192
_STEP = Run.ONE_INSTRUCTION


class StepTrace:
    """Steps a thread again as its stop is collected, if the long way would only report the step.

    The thread's plan stands for each of these steps in turn, so the long way can take over at any
    stop. The steps join the queue as one entry, which keeps them in order with all other stops.
    """

    def __init__(self, program: Program, queue: deque[tuple[Task, Stop]]) -> None:
        machine = program.space.machine
        assert machine.pc_in_user_area is not None
        self._pc_offset = machine.pc_in_user_area
        self._classify = machine.classify_trap
        self._longest = machine.longest_instruction
        self._program = program
        self._sites = program.sites
        self._queue = queue
        self._run = Stepped([], [])
        self._decoded: dict[int, tuple[bytes, Instruction]] = {}
        self._admitted: dict[Task, tuple[Thread, Plan, tuple[Flow, ...]]] = {}

    def admit(self, thread: Thread, plan: Plan, over: bool) -> None:
        """It is about to start on that plan, which reports one instruction and suspends nothing."""
        stop = thread.task.stop
        # After any other stop its signal mask may be new, and the long way looks at that.
        if plan.step and type(stop) is Trapped and stop.trap is Trap.STEP:
            self._admitted[thread.task] = thread, plan, _OVER if over else _INTO

    def dismiss(self, task: Task) -> None:
        self._admitted.pop(task, None)

    def forget(self) -> None:
        self._admitted.clear()

    def __call__(self, task: Task) -> bool:
        """Takes a task that was stepped and has stopped with SIGTRAP."""
        admitted = self._admitted.get(task)
        if admitted is None or task.interrupted or task.slots or task.holds_signals:
            return False
        thread, plan, flows = admitted
        done, tid = thread.stepping, task.tid
        if thread.plan is not plan or not done or done.flow not in flows:
            return False
        if thread.copy or thread.expected or thread.excursion:
            return False
        if self._classify(ptrace.signal_code(tid)) is not Trap.STEP:
            return False
        pc, sites = ptrace.peek_user(tid, self._pc_offset), self._sites
        if pc >> 63 or pc in sites or (sites.probes and sites.probes.covering(pc)):
            return False
        # Read each time, since the program may have rewritten it.
        code, known = sites.memory.read(pc, self._longest), self._decoded.get(pc)
        coming = known[1] if known and known[0] == code else self._decode(pc, code)
        queue, run = self._queue, self._run
        goes_on = queue and queue[-1][1] is run
        if coming.flow not in flows or (goes_on and len(run.threads) >= LONGEST_SERIES):
            return False
        ptrace.resume(tid, _STEP)
        thread.stepping, thread.passed = coming, pc
        plan.step_from(pc)
        if not goes_on:
            run = self._run = Stepped([], [])
            queue.append((task, run))
        run.threads.append(tid)
        run.addresses.append(pc)
        return True

    def _decode(self, pc: int, code: bytes) -> Instruction:
        if len(self._decoded) >= _MOST_DECODED:
            self._decoded.clear()
        instruction = self._program.space.instruction(pc)
        self._decoded[pc] = code, instruction
        return instruction
