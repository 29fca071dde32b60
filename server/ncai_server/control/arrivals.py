"""What it means that a thread has trapped, finished a step or entered a signal handler."""

from collections.abc import Callable

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Flow, Instruction, Trap
from ncai_server.control.breakpoints import Breakpoints
from ncai_server.control.hooks import Hook, Hooks
from ncai_server.control.reports import Policy, Report
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread
from ncai_server.control.watchpoints import Watchpoints
from ncai_server.process.stops import Trapped


class Arrivals:
    """A thread *arrives* at an instruction once each time that it is about to run it.

    It may trap there more often: after a fault's handler, a restarted system call, or an
    interrupted attempt to leave. `Thread.passed` and `Thread.expected` tell those apart.
    """

    def __init__(
        self,
        space: Space,
        hooks: Hooks,
        breakpoints: Breakpoints,
        watchpoints: Watchpoints,
        warn: Callable[[str], None],
    ) -> None:
        self._space = space
        self._hooks = hooks
        self._breakpoints = breakpoints
        self._watchpoints = watchpoints
        self._warn = warn
        # By thread and frame. A handler that leaves by longjmp never takes its own away.
        self._handler_returns: dict[tuple[Thread, int], Hook] = {}

    def is_ours(self, thread: Thread, stop: Trapped) -> bool:
        if stop.trap is not Trap.INSTRUCTION:
            return True
        sites = self._space.sites
        address = thread.task.context.pc - self._space.machine.trap_advance
        ran_its_own = thread.passed == address and sites.covers_a_trap(address)
        return sites.caused_trap(address) and not ran_its_own

    def trapped(self, thread: Thread, stop: Trapped, stepped: Instruction | None) -> list[Report]:
        context = thread.task.context
        if stop.trap is Trap.INSTRUCTION:
            context.jump(context.pc - self._space.machine.trap_advance)
            thread.task.store(context)
            return self._arrive(thread, [], stepped=False)
        reports = self._watchpoints.hit(thread, stop.fired) if stop.fired else []
        if stop.trap is Trap.STEP:
            flow = stepped.flow if stepped else Flow.PLAIN
            if flow is Flow.SAVES_FLAGS:
                context.hide_stepping(self._space.sites)
            if flow is not Flow.REPEATS:
                thread.passed = None
            return self._arrive(thread, reports, stepped=True)
        if any(slot.kind == "execute" for slot in stop.fired):
            return self._arrive(thread, reports, stepped=False)
        return reports

    def left_syscall(self, thread: Thread) -> list[Report]:
        return [] if thread.task.context.restarting else self._arrive(thread, [], stepped=True)

    def entered_handler(self, thread: Thread) -> list[Report]:
        site = thread.passed or thread.expected
        thread.passed = thread.expected = None
        step = thread.plan.step if thread.plan else None
        delayed = thread.plan if step and not step.enters_handlers else None
        sp = thread.task.context.return_sp

        def returning(thread: Thread) -> list[Report]:
            del self._handler_returns[thread, sp]
            # Read only now: the handler may have changed where it returns to.
            pc, outer_sp = thread.task.context.interrupted(self._space.sites, sp)
            if delayed and thread.plan is delayed:
                delayed.handler_returns_to(pc, outer_sp)
            if pc == site and pc in self._space.sites:
                thread.expected = pc
            return []

        if stale := self._handler_returns.pop((thread, sp), None):
            self._hooks.remove(stale)
        if delayed or site in self._space.sites:
            self._handler_returns[thread, sp] = self._hooks.add_return(thread, returning)
        if delayed:
            delayed.in_handler = True
        return self._arrive(thread, [], stepped=True) if step and not delayed else []

    def forget(self, thread: Thread) -> None:
        for key in [key for key in self._handler_returns if key[0] is thread]:
            self._hooks.remove(self._handler_returns.pop(key))

    def _arrive(self, thread: Thread, reports: list[Report], stepped: bool) -> list[Report]:
        context, plan = thread.task.context, thread.plan
        pc = context.pc
        again = pc in (thread.passed, thread.expected)
        if thread.expected == pc:
            thread.expected = None
        seen = plan or pc in self._space.sites or self._breakpoints.any_at(pc)
        thread.passed = pc if seen else None
        if not again:
            reports += self._hooks.run(thread, pc)
        hits = [] if again else self._breakpoints.hit(thread, pc)
        if not plan:
            return reports + hits
        try:
            if not plan.arrive(pc, context.sp, stepped):
                return reports + hits
        except RpcError as error:
            self._warn(f"thread {thread.id} cannot step any further: {error.message}")
        thread.end_plan()
        step = Report("step", thread, plan.policy)
        if plan.lasting:
            return [*reports, step, *hits]
        reports += hits
        if any(report.stands() and report.policy is not Policy.NONE for report in reports):
            return reports
        return [*reports, step]
