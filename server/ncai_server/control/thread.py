"""A thread as clients know it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Instruction
from ncai_server.linux.signals import SignalInfo
from ncai_server.patching.copies import Copy
from ncai_server.process.tasks import Process, State, Task

if TYPE_CHECKING:
    from ncai_server.control.excursion import Excursion
    from ncai_server.control.plans import Plan
    from ncai_server.control.probing.recovery import Visit
    from ncai_server.control.reports import Report


class Detour(NamedTuple):
    """A signal handler whose return we must see."""

    site: int | None
    """The instruction that it interrupted, whose breakpoints have seen the thread."""
    plan: Plan | None
    """The step that it delays."""


class Thread:
    """`suspended` is the clients' wish. Its task is also stopped, briefly, for reasons of ours."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.id = task.tid
        self.announced = True
        self.suspended = False
        self.suspended_at = 0.0
        self.has_trapped = False
        self.creator: Thread | None = None
        """Until its first stop."""
        self.cause: Report | None = None
        """What it is suspended by."""
        self.plan: Plan | None = None
        self.stepping: Instruction | None = None
        """The instruction that it has been told to run alone."""
        self.passed: int | None = None
        """An instruction that it has yet to run, but whose breakpoints have seen it."""
        self.expected: int | None = None
        """The same, when it is on its way back there from an interrupted system call."""
        self.detours: dict[int, Detour] = {}
        """By the sp with which each handler returns."""
        self.returning: Detour | None = None
        self.copy: Copy | None = None
        """The relocated instruction that it was last sent into, until its next stop."""
        self.visit: Visit | None = None
        """The trampoline that it was taken out of, until it runs again."""
        self.runs = 0
        """How often it has been resumed."""
        self.stack: Any = None
        """Its unwound frames, until it runs or anything is written."""
        self.hidden_inlines = 0
        """Inlined calls that start at its pc, and that it is shown as not having entered yet."""
        self.deliveries: dict[int, int] = {}
        """The signals delivered to it, by the sp of the code that each interrupted."""
        self.injected = 0
        """A signal that a client sent with the resume, and that no policy applies to."""
        self.internal_signal: SignalInfo | None = None
        """The latest that a runtime raised for itself, and that no policy may take from it."""
        self.excursion: Excursion | None = None
        """A call that it is making for a client. It runs for that although it is suspended."""
        self.restarts_at: tuple[int, int] | None = None
        """The pc and sp of the interrupted system call that it is about to enter again."""

    @property
    def alive(self) -> bool:
        return self.task.state is not State.GONE

    @property
    def stopped(self) -> bool:
        return self.task.state is State.STOPPED

    def leave_copy(self) -> None:
        """Moves it from a relocated instruction to the original code."""
        copy, self.copy = self.copy, None
        if copy:
            copy.users -= 1
            if self.stopped and (pc := copy.originals.get(self.task.context.pc)):
                context = self.task.context
                self.passed = pc if context.pc == copy.address else None
                context.set_pc(pc)
                self.task.store(context)

    def end_plan(self) -> None:
        plan, self.plan = self.plan, None
        if plan:
            plan.close()


class Threads:
    """The threads of one process, oldest first."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.by_task = {task: Thread(task) for task in process.tasks.values()}
        self.ended: set[int] = set()

    @property
    def live(self) -> list[Thread]:
        return [thread for task, thread in self.by_task.items() if task.state is not State.GONE]

    def forget_stacks(self) -> None:
        """After a write, which may have changed any of them."""
        for thread in self.by_task.values():
            thread.stack = None

    def find(self, tid: int) -> Thread:
        task = self._process.tasks.get(tid)
        thread = self.by_task.get(task) if task else None
        if thread and thread.alive:
            return thread
        # One that has been reaped is in neither place until its end is dispatched.
        if tid in self.ended or any(known.id == tid for known in self.by_task.values()):
            raise RpcError(Code.THREAD_NOT_ALIVE, f"thread {tid} has ended")
        raise RpcError(
            Code.INVALID_THREAD, f"process {self._process.pid} has no thread {tid}; see thread.list"
        )

    def find_suspended(self, tid: int) -> Thread:
        thread = self.find(tid)
        if not thread.suspended:
            raise RpcError(Code.THREAD_NOT_SUSPENDED, f"thread {tid} is running; suspend it first")
        if not thread.stopped:
            raise RpcError(
                Code.THREAD_NOT_SUSPENDED,
                f"thread {tid} has not stopped yet: it is in uninterruptible sleep",
            )
        return thread
