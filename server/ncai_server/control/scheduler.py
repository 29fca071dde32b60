"""Sets stopped threads running again, past the sites that they stand on."""

from collections.abc import Callable
from contextlib import suppress
from signal import SIGTRAP

from ncai_server.arch.machine import Flow, Instruction
from ncai_server.control.parking import Parking
from ncai_server.control.program import Program
from ncai_server.control.signal_policies import SignalPolicies, has_handler
from ncai_server.control.slots import execution_slot
from ncai_server.control.thread import Thread
from ncai_server.linux.ptrace import Run
from ncai_server.process.stops import Signalled
from ncai_server.process.tasks import OtherCpuError, State
from ncai_server.process.tracees import Tracees

# The instruction may be waiting, through a page fault, for one of the threads that we paused.
_LEAVE_BOUND = 0.1
_DELIVERIES_KEPT = 256


class Scheduler:
    def __init__(
        self,
        tracees: Tracees,
        program: Program,
        parking: Parking,
        signals: SignalPolicies,
        make_plan: Callable[[Thread], None],
        traces_syscalls: Callable[[Thread], bool],
    ) -> None:
        self._tracees = tracees
        self.program = program
        self.parking = parking
        self._signals = signals
        self._make_plan = make_plan
        self._traces_syscalls = traces_syscalls
        self.ready: dict[Thread, None] = {}
        """Threads whose latest stop has been handled."""
        self.waiting: set[Thread] = set()
        """Threads that wait for a slow client."""
        self.releasing = False

    def wake(self) -> None:
        self.ready |= dict.fromkeys(self.waiting)
        self.waiting.clear()

    def settle(self) -> None:
        """Runs the ready threads or, if some must leave sites in place, only does that.

        That leaves stops to dispatch, after which this must be called again.
        """
        threads = [
            t
            for t in self.ready
            if t.stopped and (t.excursion or not (t.suspended or t in self.waiting))
        ]
        self.ready.clear()
        if not threads:
            return
        if over := [t for t in threads if t.excursion and t.excursion.is_over]:
            self.ready = dict.fromkeys(threads)
            self._each(over, self._wind_up)
            return
        self.parking.unpark(self.program.space)
        if self.releasing:
            # A call that is inside a managed runtime has to finish first.
            self._each([t for t in threads if not t.excursion], self._detach)
            if not (threads := [t for t in threads if t.excursion]):
                return
        self.program.space.forget_retired()
        self._each(threads, self._prepare)
        leaving = [t for t in threads if self._stands_on_site(t) and not self._take_copy(t)]
        if leaving:
            self.ready = dict.fromkeys(thread for thread in threads if thread not in leaving)
            for thread in self.ready:
                thread.leave_copy()
            self.program.space.pause(self._tracees)
            self._each(leaving, self._leave_in_place)
        else:
            self._each(threads, self._run)

    def _each(self, threads: list[Thread], act: Callable[[Thread], None]) -> None:
        for thread in threads:
            try:
                if thread.stopped:
                    act(thread)
            except ProcessLookupError:
                thread.task.state = State.RUNNING

    def _wind_up(self, thread: Thread) -> None:
        assert thread.excursion
        thread.excursion.wind_up()

    def _detach(self, thread: Thread) -> None:
        self._signals.apply(thread)
        self.program.trap_signal.before_detach(thread)
        self._make_up_for_kernel(thread, detaching=True)
        self.program.space.before_detach()
        self._tracees.detach(thread.task)

    def _prepare(self, thread: Thread) -> None:
        task = thread.task
        if task.signal:
            self._signals.apply(thread)
        if task.signal and task.signal.number == SIGTRAP:
            self.program.trap_signal.before_delivery(thread)
        if task.rewinder:
            self._make_up_for_kernel(thread, detaching=False)
        if thread.plan is None and not thread.excursion:
            self._make_plan(thread)
        task.load_slots(self.program.slots.of(task))
        thread.stack, thread.hidden_inlines, thread.visit = None, 0, None
        if probes := self.program.sites.probes:
            probes.divert(thread, thread.excursion is not None)
        context = task.context
        if task.signal:
            if len(thread.deliveries) > _DELIVERIES_KEPT:
                del thread.deliveries[next(iter(thread.deliveries))]
            thread.deliveries[context.sp] = task.signal.number
        length = len(self.program.space.machine.syscall)
        if task.how is Run.FREELY or thread.restarts_at != (context.pc + length, context.sp):
            thread.restarts_at = None
        if context.restarting:
            # The kernel will move it back to the system call instruction.
            again, thread.restarts_at = context.pc - length, (context.pc, context.sp)
            thread.passed, thread.expected = None, again if again in self.program.markers else None
        if (
            task.slots
            and thread.passed == context.pc
            and execution_slot(context.pc) in task.slots
            # A runtime's handler comes first, and must not take the pass to another instruction.
            and not (task.signal and task.signal is thread.internal_signal)
        ):
            context.pass_hardware_breakpoint()
            task.store(context)

    def _make_up_for_kernel(self, thread: Thread, detaching: bool) -> None:
        task = thread.task
        if not task.rewinder:
            return
        with suppress(OtherCpuError):
            markers = self.program.markers
            task.rewinder.followed = {at for at in task.rewinder.followed if at in markers}
            if task.rewinder.owes:
                # Other CPUs' tracers have no memory to spare for it.
                from ncai_server.control import owed_restarts

                owed_restarts.settle(task, self.program.trap_signal, detaching)
            stop, context = task.stop, task.context
            # Without its signal, the program's own trap would only be met again.
            dropped = stop.info if isinstance(stop, Signalled) and not task.signal else None
            if dropped and dropped.number == SIGTRAP and dropped.fault_address == context.pc:
                instruction = self.program.space.instruction(context.pc)
                if instruction.raw in task.process.machine.passable_traps:
                    context.jump(instruction.end)
                    task.store(context)

    def _stands_on_site(self, thread: Thread) -> bool:
        task = thread.task
        if not thread.stopped or task.group_stopped:
            return False
        if thread.passed not in self.program.sites and not self._is_inside_jump(thread):
            return False
        return not task.signal or self._signals.can_wait(task.signal.number)

    def _is_inside_jump(self, thread: Thread) -> bool:
        probes = self.program.sites.probes
        if probes is None or thread.task.in_syscall:
            return False
        pc = thread.task.context.pc
        probe = probes.covering(pc)
        return bool(probe and pc != probe.patch.site and pc in probe.trampoline.relocated)

    def _take_copy(self, thread: Thread) -> bool:
        space, probes, pc = self.program.space, self.program.sites.probes, thread.task.context.pc
        thread.copy = (probes and probes.copy_of(pc)) or space.copies.of(
            space.instruction(pc), self.program.paddings
        )
        if thread.copy:
            thread.copy.users += 1
        return thread.copy is not None

    def _run(self, thread: Thread) -> None:
        task, markers = thread.task, self.program.markers
        step = thread.plan and thread.plan.step
        if thread.copy:
            task.set_pc(thread.copy.address)
            thread.passed = None
            if step or task.signal:
                self._step(thread, thread.copy.instruction, shielded=True)
            else:
                task.run(self._how_far(thread))
        elif task.group_stopped and not task.signal:
            task.stay_group_stopped()
        elif task.signal and (thread.passed in markers or thread.expected in markers):
            # To see the handler start: if it returns to this site, that is no new hit.
            task.run(Run.ONE_INSTRUCTION)
        elif thread.plan and step:
            instruction = self.program.space.instruction(task.context.pc)
            self._step(thread, instruction, thread.plan.shielded and not task.signal)
        elif task.strider and execution_slot(thread.passed or 0) in task.slots:
            # There is no flag that would let it run on past the debug register.
            self._step(thread, self.program.space.instruction(task.context.pc), shielded=True)
        else:
            thread.passed = None
            task.run(self._how_far(thread))

    def _how_far(self, thread: Thread) -> Run:
        followed = (
            thread.detours or thread.returning or thread.task.timed or self._traces_syscalls(thread)
        )
        task = thread.task
        if task.rewinder and task.in_syscall:
            # Back at this trap, it could otherwise be in the same call or on its way to the next.
            origin = task.context.pc - len(task.process.machine.syscall)
            if origin in self.program.markers:
                task.rewinder.followed.add(origin)
                return Run.TO_SYSCALL
        return Run.TO_SYSCALL if followed else Run.FREELY

    def _step(self, thread: Thread, instruction: Instruction, shielded: bool) -> None:
        """A shield holds signals back for this one instruction, an intercepted one too."""
        task = thread.task
        thread.stepping = instruction
        in_kernel = task.in_syscall or task.context.restarting
        # Under the trap flag, a system call would hand that flag on to a child, and a call that
        # blocks would keep the signals held. Its entry and exit are stops of their own.
        enters_kernel = in_kernel or instruction.flow is Flow.SYSCALL
        if not in_kernel and (
            shielded or (instruction.flow is Flow.LOADS_FLAGS and not task.signal)
        ):
            task.hold_signals()
        elif task.signal:
            enters_kernel = enters_kernel and not has_handler(thread, task.signal.number)
        task.run(Run.TO_SYSCALL if enters_kernel else Run.ONE_INSTRUCTION)

    def _leave_in_place(self, thread: Thread) -> None:
        """Runs the instruction under the site, in place, while no other thread can slip past."""
        task, sites, address = thread.task, self.program.sites, thread.task.context.pc
        instruction = self.program.space.instruction(address)
        finish = instruction.flow is Flow.REPEATS and not (thread.plan and thread.plan.step)
        # An exclusive sequence runs again from its start, past the sites that it has hit.
        find = task.process.machine.exclusive_at
        sequence = find(sites.read, address) if find else None
        behind = range(sequence.span.start if sequence else address, address + 1)
        lifted = [at for at in behind if at in sites and sites.lift(at)]
        try:
            if finish:
                sites.claim(instruction.end, self)
                task.hold_signals()
                task.run()
            else:
                self._step(thread, instruction, shielded=True)
            if not self._tracees.wait(lambda: task.state is not State.RUNNING, _LEAVE_BOUND):
                self._tracees.halt([task], _LEAVE_BOUND)
        finally:
            if finish:
                sites.release(instruction.end, self)
            for at in lifted:
                sites.rearm(at)
