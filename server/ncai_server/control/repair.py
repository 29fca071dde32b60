"""Undoes what a dead tracer's journal says that it did."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from signal import SIGTRAP

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Trap
from ncai_server.control import checkpoints
from ncai_server.linux import procfs, signals
from ncai_server.linux.rights import Capability, grant
from ncai_server.patching.journal import Entry
from ncai_server.process.attach import examine, seize
from ncai_server.process.memory import Memory, PokedMemory, open_memory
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
        self._traps, self._paddings, self._signals, self._jumps = (
            {number: data for kind, _, number, data in records if kind == wanted}
            for wanted in (Entry.TRAP, Entry.PADDING, Entry.SIGNAL, Entry.JUMP)
        )
        self._checkpoints = checkpoints.recover(
            (number, data) for kind, _, number, data in records if kind == Entry.CHECKPOINT
        )
        memory = self._memory()
        self._poked = memory if isinstance(memory, PokedMemory) else None
        if not self._poked:
            with closing(memory):
                self._lift_traps(memory)

    def finish(self) -> None:
        tracees, process = self._tracees, self.process
        process.on_stop = self._release
        try:
            seize(tracees, process)
            if self._poked:
                self._lift_traps(self._poked)
            self._remove_jumps()
            self._give_back_padding()
            for tid, (number,) in self._signals.items():
                self._send_again(tid, number)
        finally:
            tracees.halt_process(process)
            tracees.dispatch()

    def _lift_traps(self, memory: Memory) -> None:
        trap = self.process.machine.trap
        for address, original in self._traps.items():
            if memory.read(address, len(trap)) == trap:
                memory.write(address, original)

    def _remove_jumps(self) -> None:
        """No thread runs. The trampolines stay, for those that are in them, and lead back."""
        if not self._jumps:
            return
        with closing(self._memory()) as memory:
            for address, data in self._jumps.items():
                original, jump = data[: len(data) // 2], data[len(data) // 2 :]
                if memory.read(address, len(jump)) == jump:
                    memory.write(address, original)
                    # A thread may just have met one of the traps that lie within a jump.
                    self._traps |= {address + n: original[n : n + 1] for n in range(1, len(jump))}

    def _send_again(self, tid: int, number: int) -> None:
        try:
            with suppress(ProcessLookupError):
                signals.send_to_thread(self.process.pid, tid, number)
        except PermissionError:
            name, remedy = signals.name(number), grant(Capability.KILL)
            log.warning("thread %d has lost the %s held for it; %s", tid, name, remedy)

    def _memory(self) -> Memory:
        live = (tid for tid in procfs.threads(self.process.pid) if procfs.status(tid).state != "Z")
        return open_memory(self.process, next(live, self.process.pid))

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
            if self._poked:
                self._poked.catch_up()
            if isinstance(stop, Trapped | Signalled) and not self._take_back(task, stop):
                task.signal = stop.info
            if checkpoint := self._checkpoints.pop(task.tid, None):
                checkpoint.restore(task)
                if task.signal and task.signal.fault_address is not None:
                    task.signal = None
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
