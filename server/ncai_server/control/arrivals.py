"""What it means that a thread has trapped, finished a step, or entered or left a signal handler."""

from collections.abc import Callable
from functools import partial

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Flow, Instruction, Trap
from ncai_server.control.breakpoints import Breakpoints
from ncai_server.control.program import Program
from ncai_server.control.reflex import Reflex
from ncai_server.control.reports import Policy, Report
from ncai_server.control.scopes import scope_of
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Detour, Thread
from ncai_server.control.watchpoints import Watchpoint
from ncai_server.process.stops import Trapped
from ncai_server.values.scope import Scope

_DEEPEST_HANDLER = 1 << 20


class Arrivals:
    """A thread *arrives* at an instruction once each time that it is about to run it.

    It may trap there more often: after a fault's handler, a restarted system call, or an
    interrupted attempt to leave. `Thread.passed` and `Thread.expected` tell those apart.
    """

    def __init__(
        self,
        program: Program,
        breakpoints: Breakpoints,
        reflex: Reflex,
        warn: Callable[[str], None],
    ) -> None:
        self._program = program
        self._breakpoints = breakpoints
        self._reflex = reflex
        self._warn = warn

    def trapped(self, thread: Thread, stop: Trapped, stepped: Instruction | None) -> list[Report]:
        if stop.trap is Trap.INSTRUCTION:
            probing, probes = self._program.probing, self._program.sites.probes
            if probing and probing.absorbs(thread):
                return []
            reports = self._arrive(thread, [], stepped=False)
            if not reports and not (probes and probes.covering(thread.task.context.pc)):
                self._reflex.consider(thread)
            return reports
        reports = self._program.watchpoints.hit(thread, stop.fired, partial(self._scope, thread))
        if stop.trap is Trap.STEP:
            flow = stepped.flow if stepped else Flow.PLAIN
            if flow is Flow.SAVES_FLAGS:
                thread.task.context.hide_stepping(self._program.sites)
            if flow is not Flow.REPEATS:
                thread.passed = None
            return self._arrive(thread, reports, stepped=True)
        touched = thread.plan and thread.plan.notices(stop.fired)
        if touched or any(slot.kind == "execute" for slot in stop.fired):
            return self._arrive(thread, reports, stepped=False)
        return reports

    def entered_handler(self, thread: Thread) -> list[Report]:
        """If its return matters, the thread is followed from one system call to the next.

        A trap at the return address would be quicker, but the handler's mask may block SIGTRAP,
        and the kernel would then reset the program's own handler for it.
        """
        site = thread.passed or thread.expected
        thread.passed = thread.expected = None
        step = thread.plan.step if thread.plan else None
        delayed = thread.plan if step and not step.enters_handlers else None
        sp = thread.task.context.return_sp
        thread.detours.pop(sp, None)
        if delayed or site in self._program.markers:
            thread.detours[sp] = Detour(site, delayed)
        if delayed:
            delayed.in_handler = True
        return self._arrive(thread, [], stepped=True) if step and not delayed else []

    def entered_syscall(self, thread: Thread) -> None:
        context = thread.task.context
        for sp in list(thread.detours):
            # A trampoline may pop the handler's argument first.
            at_frame = 0 <= context.sp - sp <= thread.task.process.machine.arch.word_size
            returns = at_frame and thread.task.syscall_kind == "rt_sigreturn"
            # Such a handler may go to another stack, and its plan knows where it would end.
            if not returns and (plan := thread.detours[sp].plan) and plan.awaits_escape:
                continue
            # Anywhere but just below its frame, the handler has been left by longjmp.
            if returns or not 0 < sp - context.sp < _DEEPEST_HANDLER:
                thread.returning = thread.detours.pop(sp)

    def left_syscall(self, thread: Thread) -> list[Report]:
        context = thread.task.context
        if context.restarting:
            return []
        detour, thread.returning = thread.returning, None
        if detour and detour.site == context.pc:
            thread.passed = context.pc
        if detour and detour.plan and not detour.plan.handler_returned(context.pc):
            return self._arrive(thread, [], stepped=False)
        return self._arrive(thread, [], stepped=True)

    def _scope(self, thread: Thread, watchpoint: Watchpoint) -> Scope:
        """For a condition: the frame of the local that it watches, if this thread has that."""
        home = watchpoint.home
        frames = stack_of(self._program, thread) if home and home[0] is thread else ()
        index = next((frame.index for frame in frames if home and frame.cfa == home[1]), 0)
        return scope_of(self._program, thread, index)

    def _arrive(self, thread: Thread, reports: list[Report], stepped: bool) -> list[Report]:
        context, plan = thread.task.context, thread.plan
        pc = context.pc
        again = pc == thread.passed or pc == thread.expected
        if thread.expected == pc:
            thread.expected = None
        thread.passed = pc if plan or pc in self._program.markers else None
        if not again:
            reports += self._program.hooks.run(thread, pc)
        hits = [] if again or thread.excursion else self._breakpoints.hit(thread, pc)
        if not plan:
            return reports + hits
        try:
            if not plan.arrive(pc, context.sp, stepped):
                return reports + hits
        except RpcError as error:
            self._warn(f"thread {thread.id} cannot step any further: {error.message}")
        thread.end_plan()
        step = Report("step", thread, plan.policy, plan.outcome)
        if plan.lasting:
            return [*reports, step, *hits]
        reports += hits
        stopping = [
            report for report in reports if report.stands() and report.policy is not Policy.NONE
        ]
        for report in stopping:
            # A breakpoint on the return address must not cost the client the return value.
            report.fields |= plan.outcome
        return reports if stopping else [*reports, step]
