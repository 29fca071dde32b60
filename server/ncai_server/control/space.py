"""An address space. A vfork child shares its parent's, traps and all."""

from collections.abc import Callable
from functools import lru_cache

from ncai_server.arch.machine import Flow, Instruction, Machine
from ncai_server.control.thread import Thread
from ncai_server.patching.copies import Copies
from ncai_server.patching.journal import Journal
from ncai_server.patching.sites import Sites
from ncai_server.process.memory import PokedMemory, open_memory
from ncai_server.process.stops import Stop
from ncai_server.process.tasks import Process, State
from ncai_server.process.tracees import Tracees

# A thread that has been interrupted runs no further instruction, whether or not it has stopped
# yet. So a pause of our own need not wait long for one that is stuck in the kernel.
_PAUSE_BOUND = 0.05


class Space:
    def __init__(self, process: Process, journal: Journal) -> None:
        self.machine = process.machine
        memory = open_memory(process, process.live_tid)
        self.poked = memory if isinstance(memory, PokedMemory) else None
        """Its memory, if that can be written only through a thread that we trace."""
        self.sites = Sites(memory, process.machine.trap, journal, process.pid)
        self.copies = Copies(self.sites, process.machine)
        self.processes: list[Process] = []
        self.released: set[Process] = set()
        """Those that are being detached, and so take no more copies."""
        self.recover: Callable[[Thread, Stop], Stop | None] | None = None
        """Moves a thread out of a probe's trampoline."""
        self._latest: tuple[tuple[int, int, bytes], Instruction] | None = None

    def join(self, process: Process) -> None:
        self.processes.append(process)
        process.unpatched, process.probed = self.sites.read, False
        self.note_sharing()
        if self.poked:
            self.poked.share_with(process)

    def before_detach(self) -> None:
        """Poked memory is out of reach by the time that the last process leaves."""
        if self.poked and self.released.issuperset(self.processes) and not self.copies.in_use:
            self.sites.give_back()

    def leave(self, process: Process) -> None:
        self.processes.remove(process)
        process.unpatched = None
        self.note_sharing()
        self.released.discard(process)
        if not self.processes:
            if self.sites.probes:
                # After an exit or an exec, the journal would still name their trampolines.
                self.sites.probes.vacate()
            self.sites.give_back()
            self.sites.memory.close()

    def pause(self, tracees: Tracees) -> None:
        """Keeps every thread from running until its stop has been dispatched."""
        for process in self.processes:
            tracees.halt(process.live, _PAUSE_BOUND)

    def forget_retired(self) -> None:
        """Once no thread runs, none can be on its way from a site that is gone."""
        tasks = (task for process in self.processes for task in process.tasks.values())
        sites, probes = self.sites, self.sites.probes
        if not (sites.retired or (probes and probes.retired)):
            return
        if not any(task.state is State.RUNNING for task in tasks):
            sites.retired.clear()
            if probes:
                probes.retired.clear()

    def note_sharing(self) -> None:
        """A probe cannot tell a vfork child from its parent."""
        if self.sites.probes:
            self.sites.probes.divert(self, len(self.processes) > 1)
            for process in self.processes:
                process.probed = True

    def instruction(self, address: int) -> Instruction:
        sites, size = self.sites, self.machine.longest_instruction
        if sites.probes:
            return _first_instruction(self.machine, sites.read(address, size), address)
        # A loop asks for the same one at each stop, and uncovering it costs more than reading it.
        seen = address, sites.version, sites.memory.read(address, size)
        if self._latest is None or self._latest[0] != seen:
            code = sites.read(address, size)
            self._latest = seen, _first_instruction(self.machine, code, address)
        return self._latest[1]


@lru_cache(maxsize=4096)
def _first_instruction(machine: Machine, code: bytes, address: int) -> Instruction:
    unreadable = Instruction(address, b"", "(bad)", Flow.PLAIN, valid=False)
    return next(machine.disassemble(code, address, "intel"), unreadable)
