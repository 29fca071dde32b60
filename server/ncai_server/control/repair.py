"""Undoes what a dead tracer's journal says that it did."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from signal import SIGTRAP

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Trap
from ncai_server.linux import procfs, signals
from ncai_server.linux.memory import ProcessMemory
from ncai_server.patching.journal import Entry
from ncai_server.process.attach import examine, seize
from ncai_server.process.stops import Forked, Signalled, Stop, Trapped
from ncai_server.process.tasks import Process, State, Task
from ncai_server.process.tracees import Tracees

log = logging.getLogger(__name__)

Record = tuple[int, int, int, bytes]


def repair(tracees: Tracees, records: Iterable[Record]) -> list[Process]:
    """Returns the processes. A thread that was too slow to stop is released when it does."""
    by_pid: dict[int, list[Record]] = {}
    for record in records:
        by_pid.setdefault(record[1], []).append(record)
    repairs = []
    # The targets are running, so first comes what needs no thread stopped.
    for pid, own in by_pid.items():
        with suppress(RpcError, OSError):
            if (Entry.PROCESS, pid, procfs.start_time(pid), b"") in own:
                repairs.append(_Repair(tracees, examine(pid), own))
    for each in repairs:
        try:
            each.finish()
        except (RpcError, OSError) as error:
            log.warning("cannot finish repairing process %d: %s", each.process.pid, error)
    return [each.process for each in repairs]


class _Repair:
    def __init__(self, tracees: Tracees, process: Process, records: list[Record]) -> None:
        self._tracees = tracees
        self.process = process
        self._traps, self._paddings, self._signals = (
            {number: data for kind, _, number, data in records if kind == wanted}
            for wanted in (Entry.TRAP, Entry.PADDING, Entry.SIGNAL)
        )
        trap = process.machine.trap
        with closing(self._memory()) as memory:
            for address, original in self._traps.items():
                if memory.read(address, len(trap)) == trap:
                    memory.write(address, original)

    def finish(self) -> None:
        tracees, process = self._tracees, self.process
        process.on_stop = self._release
        try:
            seize(tracees, process)
            self._give_back_padding()
            for tid, (number,) in self._signals.items():
                with suppress(ProcessLookupError):
                    signals.send_to_thread(process.pid, tid, number)
        finally:
            tracees.halt_process(process)
            tracees.dispatch()

    def _memory(self) -> ProcessMemory:
        live = (tid for tid in procfs.threads(self.process.pid) if procfs.status(tid).state != "Z")
        return ProcessMemory(next(live, self.process.pid))

    def _give_back_padding(self) -> None:
        """A copy that a thread is in has to stay. It leads back, and does no harm."""
        tasks = self.process.live
        if any(task.state is not State.STOPPED for task in tasks):
            return
        with closing(self._memory()) as memory:
            for address, original in self._paddings.items():
                if not any(0 <= task.context.pc - address < len(original) for task in tasks):
                    memory.write(address, original)

    def _release(self, task: Task, stop: Stop) -> None:
        machine = self.process.machine
        with suppress(ProcessLookupError):
            if isinstance(stop, Forked):
                stop.child.on_stop = self._release
            if task.state is not State.STOPPED:
                return
            if isinstance(stop, Trapped | Signalled) and not self._take_back(task, stop):
                task.signal = stop.info
            machine.debug_registers.load(task, ())
            # This clears the trap flag too.
            self._tracees.detach(task)

    def _take_back(self, task: Task, stop: Trapped | Signalled) -> bool:
        """Whether it is a trap of the dead tracer's, which we have caught in time."""
        machine, info = self.process.machine, stop.info
        trap = machine.classify_trap(info.code) if info.number == SIGTRAP else Trap.OTHER
        if trap is not Trap.INSTRUCTION:
            return trap is not Trap.OTHER
        context = task.context
        address = context.pc - machine.trap_advance
        if self._traps.get(address, machine.trap) == machine.trap:
            return False
        context.jump(address)
        task.store(context)
        return True
