"""Takes everything that could kill it out of a process that is standing still anyway."""

from contextlib import suppress
from time import monotonic

from ncai_server.control.space import Space
from ncai_server.linux.ptrace import Run
from ncai_server.patching.journal import Entry, Journal
from ncai_server.process.tasks import State, Task
from ncai_server.process.tracees import STOP_BOUND, Tracees

_DELAY = 0.02
"""Long enough that a client which resumes at once does not pay for it."""


class Parking:
    """If a tracer dies, its threads run on at once, before anyone can repair them."""

    def __init__(self, tracees: Tracees, journal: Journal) -> None:
        self._tracees = tracees
        self._journal = journal
        self.due: float | None = None
        self._noted: list[Task] = []

    def consider(self) -> None:
        """Something has been suspended, or may have been armed."""
        self.due = self.due or monotonic() + _DELAY

    def park(self, space: Space) -> None:
        self.due = None
        tasks = [task for process in space.processes for task in process.live]
        if any(task.state is State.RUNNING for task in tasks):
            return
        space.sites.lift_all()
        for task in tasks:
            if task.state is State.STOPPED:
                with suppress(ProcessLookupError):
                    self._disarm(task)

    def unpark(self, space: Space) -> None:
        """Before anything runs. A thread takes its debug registers again by itself."""
        self.due = None
        space.sites.rearm_all()
        while self._noted:
            self._journal.erase(self._noted.pop())

    def _disarm(self, task: Task) -> None:
        task.load_slots(())
        if task.signal:
            # A fault happens again by itself.
            if task.signal.fault_address is None:
                number = bytes([task.signal.number])
                self._journal.note(task, Entry.SIGNAL, task.process.pid, task.tid, number)
                self._noted.append(task)
        elif task.how is Run.ONE_INSTRUCTION:
            # The kernel keeps the trap flag set until a resume that is not a step.
            task.run_to_pause()
            self._tracees.take(task, STOP_BOUND)
