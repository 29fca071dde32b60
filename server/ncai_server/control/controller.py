"""Run control for one process: takes each of its stops to the part that it concerns."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from signal import SIGTRAP
from typing import TYPE_CHECKING, Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Flow
from ncai_server.control.arrivals import Arrivals
from ncai_server.control.breakpoints import Breakpoint, Breakpoints
from ncai_server.control.interceptions import Interceptions
from ncai_server.control.parking import Parking
from ncai_server.control.plans import Plan
from ncai_server.control.probe_policy import ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reflex import Reflex
from ncai_server.control.reports import Columns, Observer, Policy, Report, Series
from ncai_server.control.scheduler import Scheduler
from ncai_server.control.signal_policies import SignalPolicies
from ncai_server.control.slots import Slots
from ncai_server.control.space import Space
from ncai_server.control.stepping.frames import out
from ncai_server.control.stepping.instructions import instructions
from ncai_server.control.suspension import Suspension
from ncai_server.control.syscall_events import SyscallEvents
from ncai_server.control.thread import Thread, Threads
from ncai_server.control.tracing import Tracing
from ncai_server.control.traps import normalise
from ncai_server.linux import procfs
from ncai_server.linux.ptrace import Run
from ncai_server.process import stops
from ncai_server.process.cpus import machine_of
from ncai_server.process.stops import Stop
from ncai_server.process.tasks import Process, State, Task
from ncai_server.target.modules import Changes
from ncai_server.text import decode

if TYPE_CHECKING:
    from ncai_server.control.family import Family
    from ncai_server.control.probing.engine import Probing

log = logging.getLogger(__name__)

NOBODY = Observer()


class Controller:
    """Without an observer its process is a *guest*: traced only so that it survives our traps."""

    def __init__(
        self, family: Family, process: Process, space: Space, parent: Controller | None = None
    ) -> None:
        self._family = family
        self.tracees = family.tracees
        self.journal = family.journal
        self.process = process
        self.observer = NOBODY
        self.threads = Threads(process)
        self.signals = SignalPolicies(lambda thread, info: self.program.judge(thread, info))
        self._dying: list[Thread] = []
        # A followed child keeps its parent's breakpoint ids, so new ones must differ from those.
        self._ids: dict[str, Iterator[int]] = parent._ids if parent else _new_ids()
        slots = Slots(process, lambda: self.program.space.pause(self.tracees))
        self.program = Program(
            self.tracees,
            process,
            self.threads,
            space,
            slots,
            self._ids,
            self._modules_changed,
            self.warn,
        )
        self.probes: ProbePolicy = ProbePolicy(
            self._start_probing, parent.probes if parent else None
        )
        self.breakpoints = Breakpoints(
            self.program, self._ids["breakpoint"], self._moved, self.probes
        )
        self._take_arrivals()
        self.scheduler = Scheduler(
            self.tracees,
            self.program,
            Parking(self.tracees, family.journal),
            self.signals,
            self._plan_step_mode,
            self._traces_syscalls,
        )
        self.suspension = Suspension(
            self.tracees, process, self.threads, self.scheduler, self._send
        )
        self.tracing = Tracing(self.program, self.breakpoints, self.probes, self._event_for)
        self.syscall_events = SyscallEvents(self._syscall_interest)
        self.interceptions = Interceptions(self._ids["interception"])
        space.join(process)
        process.on_collect, process.on_stop = self._on_collect, self._on_stop

    def warn(self, message: str) -> None:
        self._send(Report("debugOutput", None, fields={"message": message}))

    def new_id(self, kind: str) -> int:
        return next(self._ids[kind])

    def _start_probing(self, program: Program) -> Probing:
        from ncai_server.control.probing.engine import Probing  # Most sessions never want one.

        assert program.space.machine.prober
        return Probing(self, program.space.machine.prober())

    def _drain(self, final: bool = False) -> None:
        if self.program.probing:
            self.program.probing.drain(final)

    def event(self, kind: str, thread: Thread | None, **fields: Any) -> Report:
        return self._event_for(kind, thread, None, fields)

    def _event_for(
        self, kind: str, thread: Thread | None, clients: set[int] | None, fields: dict[str, Any]
    ) -> Report:
        """A report of a kind that suspends what clients have asked it to."""
        policy = self.observer.policy(kind, thread, clients)
        if policy is Policy.THREAD and not (thread and thread.alive):
            policy = Policy.NONE
        return Report(kind, thread, policy, fields, clients)

    def _syscall_interest(self, thread: Thread, names: frozenset[str]) -> Report | None:
        clients = self.observer.syscall_audience(thread, names)
        return self._event_for("syscall", thread, clients, {}) if clients else None

    def _traces_syscalls(self, thread: Thread) -> bool:
        if self.interceptions.follows(thread):
            return True
        if thread.excursion:
            return thread.excursion.follows_syscalls
        followed = self.syscall_events.follows(thread)
        return followed or bool(self.observer.syscall_audience(thread, None))

    def reconsider_syscalls(self) -> None:
        """A thread that runs freely has to stop once before it stops at system calls."""
        free = (t for t in self.threads.live if t.task.how is Run.FREELY)
        self.tracees.halt([thread.task for thread in free if self._traces_syscalls(thread)])

    def reconsider_step_modes(self) -> None:
        for thread in self.threads.live:
            if thread.plan and thread.plan.lasting:
                thread.end_plan()
        self.tracees.halt([t.task for t in self.threads.live if self.observer.step_mode(t)], 0)

    def retire(self) -> None:
        """Undoes all that the session did. The process is released as soon as that is safe."""
        self.observer = NOBODY
        for thread in self.threads.by_task.values():
            thread.end_plan()
            if thread.excursion and not thread.excursion.is_in_runtime():
                thread.excursion.abandon(RpcError(Code.CANCELLED, "was ended with the session"))
                self.scheduler.ready[thread] = None
        self.interceptions.withdraw()
        self.breakpoints.clear_all()
        self.program.close()
        for thread in self.threads.live:
            self.signals.apply(thread)
        self.signals.by_number.clear()
        self.suspension.resume(self.threads.live)
        self.scheduler.wake()
        self._family.release_guests()

    def release(self) -> None:
        """Has each thread detached once it has stopped, and its trap, if any, is taken back."""
        self.scheduler.releasing = True
        self.program.space.released.add(self.process)
        self.tracees.halt_process(self.process)
        self.scheduler.ready |= dict.fromkeys(self.threads.live)

    def _send(self, report: Report) -> bool:
        return self.observer.report(report)

    def _on_collect(self, task: Task, stop: Stop) -> Stop:
        space, thread = self.program.space, self.threads.by_task.get(task)
        if self.reflex.trace:
            self.reflex.trace.dismiss(task)
        if space.poked:
            space.poked.catch_up()
        return normalise(space, thread, stop) if thread else stop

    def _on_stop(self, task: Task, stop: Stop) -> None:
        thread = self.threads.by_task.get(task)
        try:
            match stop:
                case stops.Stepped(threads, addresses):
                    columns: Columns = {("address",): addresses, ("thread",): threads}
                    if not self.observer.report_series(Series("step", len(threads), {}, columns)):
                        # The long way makes a thread wait for a slow client.
                        self.reflex.forget()
                    return
                case stops.ProcessEnded(status):
                    self._drain(final=True)
                    self.observer.exited(status, self._dying)
                    self.retire()
                case stops.TaskEnded(alone) if thread:
                    self._thread_ended(thread, alone)
                case stops.Cloned(born):
                    self._cloned(born, thread)
                case stops.Forked(child, shares_memory) if thread:
                    self._forked(thread, child, shares_memory)
                case stops.Execed() if thread:
                    self._execed(thread)
                case _ if thread and thread.stopped and thread.excursion:
                    self._interpret_in_call(thread, stop)
                case _ if thread and thread.stopped:
                    for report in self._interpret(thread, stop):
                        self.suspension.offer(report)
        except ProcessLookupError:
            pass
        except Exception as error:
            log.exception("cannot handle %s of thread %d", stop, task.tid)
            self.give_up(f"the server failed while it handled a stop: {error!r}")
        if thread:
            self.scheduler.ready[thread] = None

    def _interpret(self, thread: Thread, stop: Stop) -> list[Report]:
        context = thread.task.context
        stepped, thread.stepping = thread.stepping, None
        if stepped and stepped.flow is Flow.LOADS_FLAGS:
            self.tracees.disown_trap_flag(thread.task, ran=context.pc != stepped.address)
        reports: list[Report] = []
        match stop:
            case stops.Trapped():
                if stop.info.number == SIGTRAP:
                    self.program.trap_signal.trapped(thread)
                else:
                    self.program.trap_signal.faulted(thread, stop.info.number)
                reports = self._arrivals.trapped(thread, stop, stepped)
                if stop.merged and thread.excursion:
                    thread.excursion.signalled(stop.info)
                elif stop.merged:
                    reports += self.signals.intercept(thread, stop.info, self.observer.may_suspend)
            case stops.Signalled(info) if thread.excursion:
                self.signals.intercept_in_call(thread, info)
            case stops.Signalled(info):
                reports = self.signals.intercept(thread, info, self.observer.may_suspend)
            case stops.HandlerEntered():
                reports = self._arrivals.entered_handler(thread)
            case stops.SyscallEntered():
                self._arrivals.entered_syscall(thread)
                if thread.excursion:
                    thread.excursion.entered_syscall()
                else:
                    reports = self.syscall_events.entered(thread, self.program.view.read)
                self.interceptions.entered(thread, self.program.view.read)
            case stops.SyscallLeft():
                self.interceptions.left(thread)
                if not thread.excursion:
                    reports = self.syscall_events.left(thread, self.program.view.read)
                reports += self._arrivals.left_syscall(thread)
            case stops.Paused() if not thread.announced:
                thread.announced = True
                self.program.trap_signal.started(thread)
                if self.program.probing:
                    self.program.probing.records.started(thread)
                reports = [self.event("threadStart", thread)]
        if thread.passed != context.pc:
            thread.passed = None
        return reports

    def _interpret_in_call(self, thread: Thread, stop: Stop) -> None:
        """What a client's call runs into is not the program's doing, and suspends nothing."""
        for report in self._interpret(thread, stop):
            if report.kind != "watchpoint":
                report.policy = Policy.NONE
                self.suspension.offer(report)

    def _cloned(self, task: Task, creator: Thread | None) -> None:
        thread = self.threads.by_task[task] = Thread(task)
        thread.announced, thread.creator = False, creator
        self.suspension.admit(thread)
        if self.scheduler.releasing:
            self.tracees.halt([task])

    def _thread_ended(self, thread: Thread, alone: bool) -> None:
        if self.program.probing and alone:
            self.program.probing.ended(thread)
            self.tracing.methods.forget(thread)
        thread.end_plan()
        if thread.excursion and alone:
            thread.excursion.gone(RpcError(Code.THREAD_NOT_ALIVE, f"thread {thread.id} has ended"))
        elif thread.excursion:
            thread.excursion.gone(RpcError(Code.TARGET_EXITED, "the program has ended"))
        self.interceptions.forget(thread)
        self.syscall_events.forget(thread)
        self.program.trap_signal.ended(thread)
        self.tracing.returns.cancel(lambda owner, _: owner is thread)
        self.suspension.resume([thread])
        del self.threads.by_task[thread.task]
        self.threads.ended.add(thread.id)
        if alone:
            self.suspension.offer(self.event("threadEnd", thread))
        else:
            self._dying.append(thread)

    def _forked(self, thread: Thread, process: Process, shares_memory: bool) -> None:
        # A followed child inherits what is left of each `ignore`, which probes may be counting.
        self._drain()
        child = self._family.add_child(self, process, shares_memory)
        if thread.excursion:
            # A child that was followed would be suspended, and the call may be waiting for it.
            if child and not shares_memory:
                thread.excursion.errand.forked(child.program)
            self.suspension.offer(Report("fork", thread, fields={"child": process.pid}))
            self._family.release_guests()
        elif not (child and self.observer.forked(thread, child)):
            self.suspension.offer(self.event("fork", thread, child=process.pid))
            self._family.release_guests()

    def _execed(self, thread: Thread) -> None:
        self._drain(final=True)
        # The survivor takes the main thread's id: to clients, the one that ends is its old self.
        ended = {dead.id: dead for dead in self._dying}
        ended[thread.id] = former = Thread(Task(thread.id, self.process))
        former.task.state = State.GONE
        ended.pop(self.process.pid, None)
        self._dying = []
        self.threads.ended |= ended.keys()
        if thread.excursion:
            thread.excursion.gone(RpcError(Code.CALL_FAILED, "the process runs another program"))
        plan = thread.plan
        thread.end_plan()
        thread.detours.clear()
        thread.has_trapped = False
        thread.id, thread.passed, thread.expected = self.process.pid, None, None
        for dead in ended.values():
            self._send(Report("threadEnd", dead))
        if self._replace_program():
            path = decode(procfs.executable(thread.id))
            if not self.syscall_events.follows(thread):
                self.tracees.surface(thread.task)
            arch = self.process.machine.arch
            cpu = {"arch": arch.name, "wordSize": arch.word_size}
            self.suspension.offer(self.event("exec", thread, path=path, **cpu))
            if plan and not plan.lasting and not thread.suspended:
                self.suspension.offer(Report("step", thread, plan.policy))

    def _replace_program(self) -> bool:
        old, watchpoints = self.program, list(self.program.watchpoints)
        self.breakpoints.move_out()
        old.close()
        if self.observer is not NOBODY:
            try:
                self.process.machine = machine_of(self.process.pid)
                space = Space(self.process, self._family.journal)
            except RpcError as error:
                self.give_up(error.message)
            except PermissionError:
                self.give_up("the server may not read the program that the process now runs")
        if self.observer is NOBODY:
            self.release()
            return False
        old.space.leave(self.process)
        space.join(self.process)
        self.program = Program(
            self.tracees,
            self.process,
            self.threads,
            space,
            old.slots,
            self._ids,
            self._modules_changed,
            self.warn,
        )
        self._take_arrivals()
        self.scheduler.program = self.program
        self.breakpoints.move_in(self.program)
        self.tracing.move_in(self.program)
        for watchpoint in watchpoints:
            self._send(
                self.event("watchpointChanged", None, watchpoint=watchpoint.id, change="cleared")
            )
        self._modules_changed(Changes([], old.loader.known.everything()), None)
        if old.loader.wanted:
            self.program.loader.watch()
        self._family.release_guests()
        return True

    def _take_arrivals(self) -> None:
        self.process.reflex = self.reflex = Reflex(self.program, self.breakpoints, self.threads)
        self._arrivals: Arrivals = Arrivals(self.program, self.breakpoints, self.reflex, self.warn)

    def give_up(self, why: str) -> None:
        self.observer.lost(why)
        self.retire()

    def _modules_changed(self, changes: Changes, thread: Thread | None) -> list[Report]:
        self.program.remembered.clear()
        reports = [
            self.event(kind, thread, module=module.id, path=module.path)
            for kind, modules in (
                ("moduleUnload", changes.unloaded),
                ("moduleLoad", changes.loaded),
            )
            for module in modules
        ]
        # Only a thread that is at the loader's hook can be held before the module's code runs.
        held = [report for report in reports if thread and report.policy is not Policy.NONE]
        for report in reports:
            if report not in held:
                report.policy = Policy.NONE
                self._send(report)
        only_jits = all(module.generated for module in (*changes.loaded, *changes.unloaded))
        self.breakpoints.resolve_again(changes if only_jits else None)
        # No probe is in a JIT's code.
        if self.program.probing and not only_jits:
            self.program.probing.modules_changed(bool(changes.unloaded))
        return held

    def _moved(self, breakpoint: Breakpoint) -> None:
        self._send(breakpoint.changed("unresolved" if breakpoint.placement.lost else "resolved"))

    def _plan_step_mode(self, thread: Thread) -> None:
        if mode := self.observer.step_mode(thread):
            name, policy = mode
            if name == "out":
                moves = out(thread, self.program, 1)
            else:
                moves = instructions(thread, self.program, name == "over", 1, trace=True)
            # The outermost frame has nowhere to return to, and just runs.
            with suppress(RpcError):
                thread.plan = Plan(moves, thread.task, self.program.markers, policy, lasting=True)
            if thread.plan and policy is Policy.NONE and name != "out":
                self._speed_trace(thread, thread.plan, over=name == "over")

    def _speed_trace(self, thread: Thread, plan: Plan, over: bool) -> None:
        space = self.program.space
        if space.machine.pc_in_user_area is None or space.poked:
            return
        if self.reflex.trace is None:
            from ncai_server.control.step_trace import StepTrace  # Most sessions never trace.

            self.reflex.trace = StepTrace(self.program, self.tracees.queue)
        self.reflex.trace.admit(thread, plan, over)


def _new_ids() -> dict[str, Iterator[int]]:
    kinds = ("breakpoint", "watchpoint", "interception", "module", "method", "point")
    return {kind: itertools.count(1) for kind in kinds}
