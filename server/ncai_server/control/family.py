"""All the processes of one tracer. The kernel gives it the children of each."""

import contextlib
import logging
from collections.abc import Iterable
from time import monotonic

from ncai_server.control.controller import NOBODY, Controller
from ncai_server.control.repair import Record, repair
from ncai_server.control.space import Space
from ncai_server.linux import procfs, ptrace
from ncai_server.patching.journal import Entry, Journal
from ncai_server.process.stops import Forked, Signalled, Trapped
from ncai_server.process.tasks import Process, State, Task
from ncai_server.process.tracees import Tracees

log = logging.getLogger(__name__)

# Threads can keep producing stops for ever, as by stepping in a loop of sites. Requests get a turn.
_ROUNDS = 8


class Family:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._repairing: list[Process] = []
        self.tracees = Tracees()
        self._controllers: list[Controller] = []

    def add(self, process: Process, space: Space, parent: Controller | None = None) -> Controller:
        with contextlib.suppress(ProcessLookupError):
            self.journal.note(process, Entry.PROCESS, process.pid, procfs.start_time(process.pid))
        controller = Controller(self, process, space, parent)
        self._controllers.append(controller)
        return controller

    def add_child(self, parent: Controller, process: Process, shared: bool) -> Controller | None:
        """The child cannot run before we let it, so there is time to take our traps out of it."""
        space = parent.program.space
        if not shared:
            try:
                space = Space(process, self.journal)
            except OSError as error:
                if isinstance(error, PermissionError) and space.sites.ever_patched:
                    log.error("cannot take the traps out of process %d: %s", process.pid, error)
                self.let_go(process)
                return None
            parent.program.sites.scrub(space.sites.memory)
        return self.add(process, space, parent)

    def let_go(self, process: Process) -> None:
        """Releases a process that has nothing of ours in it."""

        def detach(task: Task, stop: object) -> None:
            if isinstance(stop, Signalled | Trapped):
                task.signal = stop.info
            elif isinstance(stop, Forked):
                self.let_go(stop.child)
            if task.state is State.STOPPED:
                with contextlib.suppress(ProcessLookupError):
                    self.tracees.detach(task)

        process.on_stop = detach
        self.tracees.halt_process(process)

    def release_guests(self) -> None:
        """A guest can go once no session shares its memory."""
        used = [c.program.space for c in self._controllers if c.observer is not NOBODY]
        for controller in self._controllers:
            if controller.program.space not in used and not controller.scheduler.releasing:
                controller.release()

    def advance(self) -> None:
        """Handles the collected stops, and runs whatever should run."""
        for controller in self._controllers:
            # The next request may be slow, and the thread is not to stand still through that.
            if (poked := controller.program.space.poked) and poked.left_a_stop:
                poked.left_a_stop = False
                self.tracees.collect()
        for _ in range(_ROUNDS):
            if not self.busy:
                break
            self.tracees.dispatch()
            for controller in self._controllers:
                # Settling one may collect another's stops, which come before its running.
                if controller.scheduler.ready and not self.tracees.queue:
                    self._settle(controller)
        else:
            self.tracees.dispatch()
        for controller in self._controllers:
            if controller.scheduler.releasing and not controller.process.live:
                self._remove(controller)

    def tend(self) -> float | None:
        """Does what has fallen due, and returns when something next will."""
        soonest = self.tracees.end_overdue_calls()
        for controller in self._controllers:
            parking = controller.scheduler.parking
            if parking.due and parking.due <= monotonic():
                parking.park(controller.program.space)
            for due in (self._poll(controller), parking.due):
                if due and (not soonest or due < soonest):
                    soonest = due
        return soonest

    def repair(self, records: Iterable[Record]) -> None:
        self._repairing += repair(self.tracees, records)

    @property
    def busy(self) -> bool:
        """Whether `advance` has more to do without waiting."""
        for controller in self._controllers:
            if controller.scheduler.ready:
                return True
        return bool(self.tracees.queue)

    @property
    def needed(self) -> bool:
        """Whether we would leave something behind if we exited: these outlive a tracer."""
        if any(c.program.space.poked and c.program.space.poked.owes for c in self._controllers):
            return True
        return any(process.live for process in self._repairing) or any(
            thread.task.slots
            or thread.task.how is ptrace.Run.ONE_INSTRUCTION
            or thread.copy
            or thread.excursion
            for controller in self._controllers
            for thread in controller.threads.live
        )

    def _poll(self, controller: Controller) -> float | None:
        try:
            compiled, probing = controller.breakpoints.compiled.tend(), controller.program.probing
            return (
                min(filter(None, (compiled, probing.tend())), default=None) if probing else compiled
            )
        except ProcessLookupError:
            return None
        except Exception as error:
            log.exception("cannot tend process %d", controller.process.pid)
            controller.give_up(f"the server failed between two stops: {error!r}")
            return None

    def _settle(self, controller: Controller) -> None:
        try:
            if (probing := controller.program.probing) and probing.is_urgent:
                probing.apply()
            else:
                controller.scheduler.settle()
        except Exception as error:
            log.exception("cannot resume process %d", controller.process.pid)
            controller.give_up(f"the server failed while it resumed a thread: {error!r}")

    def _remove(self, controller: Controller) -> None:
        self._controllers = [other for other in self._controllers if other is not controller]
        controller.program.space.leave(controller.process)
        self.journal.erase(controller.process)
