"""The probes of one address space: sites whose trap has been replaced by a jump."""

from bisect import bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ncai_server.arch import ir
from ncai_server.arch.probes import Patch, Trampoline
from ncai_server.patching.arenas import Arenas
from ncai_server.patching.board import Board
from ncai_server.patching.copies import Copy
from ncai_server.patching.journal import Entry
from ncai_server.process.memory import Memory

if TYPE_CHECKING:
    from ncai_server.patching.sites import Sites


@dataclass(eq=False, slots=True)
class Probe:
    id: int
    patch: Patch
    trampoline: Trampoline
    script: ir.Script
    size: int
    """Of its place in an arena."""
    original: bytes = b""
    """What the jump covers."""
    strays: int = 0
    """How often a thread has come into the middle of the jump."""


class Probes:
    """A jump is several bytes, so it is only ever written or removed while no thread runs."""

    def __init__(self, sites: "Sites", nop: bytes, pause: Callable[[], None]) -> None:
        self._sites = sites
        self._memory = sites.memory
        self._nop = nop
        self._pause = pause
        self.arenas = Arenas()
        self.board: Board | None = None
        self.by_site: dict[int, Probe] = {}
        self.on_change: Callable[[int, int], None] = lambda address, size: None
        """Told of each change to the claims or the code."""
        self.on_removal: Callable[[Probe], None] = lambda probe: None
        self._covering: dict[int, Probe] = {}
        self._inhabited: list[Probe] = []
        """By their trampolines' addresses, with the removed ones that a thread may still be in."""
        self._vacating: list[Probe] = []
        # A thread may have run into a jump's traps, or forked with it, just before it was removed.
        self.retired: list[Probe] = []
        self._lifted: set[Probe] = set()
        self._diversions: set[Hashable] = set()

    def install(self, probe: Probe) -> bool:
        """No thread may be running."""
        patch, trampoline, sites = probe.patch, probe.trampoline, self._sites
        if self._memory.write(trampoline.address, trampoline.code) < len(trampoline.code):
            return False
        sites.version += 1
        probe.original = sites.read(patch.start, len(trampoline.jump))
        sites.note(Entry.TRAP, trampoline.trap, self._nop)
        sites.note(Entry.JUMP, patch.start, probe.original + trampoline.jump)
        insort(self._inhabited, probe, key=_place)
        self.by_site[patch.site] = probe
        self._covering |= dict.fromkeys(range(patch.site, _end(probe)), probe)
        sites.hand_over(patch.site)
        if (written := self._memory.write(patch.start, trampoline.jump)) < len(trampoline.jump):
            self._memory.write(patch.start, probe.original[:written])
            self.remove(probe)
        return patch.site in self.by_site

    def remove(self, probe: Probe) -> None:
        """Its site has a trap again."""
        self._pause()
        site = probe.patch.site
        was_lifted = probe in self._lifted
        restored = _restore(self._memory, probe)
        if restored or was_lifted or self._is_original(probe):
            self._sites.rearm(site)
        self._drop(probe)

    def disturb(self, address: int, size: int) -> None:
        """Something else is about to need those bytes."""
        for probe in self.within(address, size):
            self.remove(probe)
        self.on_change(address, size)

    def forget(self, start: int, end: int) -> None:
        """That range has been unmapped."""
        for probe in self.within(start, end - start):
            self._drop(probe)
        self.retired = [each for each in self.retired if not start <= each.patch.site < end]
        self.on_change(start, end - start)

    def within(self, address: int, size: int) -> list[Probe]:
        if size < len(self.by_site):
            near = map(self._covering.get, range(address, address + size))
            return list(dict.fromkeys(filter(None, near)))
        probes = self.by_site.values()
        return [
            each for each in probes if address - _length(each) < each.patch.site < address + size
        ]

    def covering(self, address: int | None) -> Probe | None:
        return self._covering.get(address or 0)

    def inhabiting(self, pc: int) -> Probe | None:
        """The one whose trampoline has that address."""
        index = bisect_right(self._inhabited, pc, key=_place)
        probe = self._inhabited[index - 1] if index else None
        return probe if probe and pc - _place(probe) < len(probe.trampoline.code) else None

    def copy_of(self, pc: int) -> Copy | None:
        """The way on for a thread that is at a displaced instruction."""
        probe = self._covering.get(pc)
        for instruction in probe.patch.instructions if probe else ():
            if probe and instruction.address == pc:
                return Copy(probe.trampoline.relocated[pc], instruction, {})
        return None

    def caused_trap(self, address: int) -> bool:
        trap = self._sites.trap
        if probe := self._covering.get(address):
            return address in probe.trampoline.relocated
        was_ours = any(address in each.trampoline.relocated for each in self.retired)
        return was_ours and self._memory.read(address, len(trap)) != trap

    def uncovered(self, address: int, size: int) -> Iterator[tuple[int, bytes, bytes]]:
        """For each jump there: its address, its bytes, and the program's."""
        for probe in self.within(address, size):
            yield probe.patch.start, probe.trampoline.jump, probe.original

    def lift_all(self) -> None:
        """For as long as no thread runs."""
        standing = [each for each in self.by_site.values() if each not in self._lifted]
        self._lifted.update(each for each in standing if _restore(self._memory, each))

    def rearm_all(self) -> None:
        while self._lifted:
            probe = self._lifted.pop()
            self._memory.write(probe.patch.start, probe.trampoline.jump)

    def scrub(self, copy: Memory) -> None:
        for probe in (*self.retired, *self.by_site.values()):
            _restore(copy, probe)

    def vacate(self) -> None:
        """No thread is running, so none is in a trampoline."""
        for probe in self._vacating:
            del self._inhabited[bisect_right(self._inhabited, _place(probe), key=_place) - 1]
            self._sites.erase(Entry.TRAP, probe.trampoline.trap)
            self.arenas.give_back(_place(probe), probe.size)
        self._vacating.clear()

    @property
    def is_vacating(self) -> bool:
        return bool(self._vacating)

    @property
    def is_empty(self) -> bool:
        return not self._inhabited

    @property
    def mapped(self) -> list[range]:
        return [*self.arenas, *([self.board.span] if self.board else ())]

    def divert(self, reason: Hashable, holds: bool) -> None:
        """While any reason holds, a pass must be judged by the tracer, which knows whose it is."""
        (self._diversions.add if holds else self._diversions.discard)(reason)
        if self.board:
            self.board.words(self.board.diverted)[0] = bool(self._diversions)

    def _is_original(self, probe: Probe) -> bool:
        return self._memory.read(probe.patch.start, len(probe.original)) == probe.original

    def _drop(self, probe: Probe) -> None:
        self._sites.version += 1
        del self.by_site[probe.patch.site]
        for address in range(probe.patch.site, _end(probe)):
            del self._covering[address]
        self._lifted.discard(probe)
        self._sites.erase(Entry.JUMP, probe.patch.start)
        self.retired.append(probe)
        self._vacating.append(probe)
        self.on_removal(probe)


def _place(probe: Probe) -> int:
    return probe.trampoline.address


def _end(probe: Probe) -> int:
    return max(probe.patch.end, probe.patch.start + len(probe.trampoline.jump))


def _length(probe: Probe) -> int:
    return _end(probe) - probe.patch.site


def _restore(memory: Memory, probe: Probe) -> bool:
    """Only over our jump: anything else there is newer."""
    start, jump = probe.patch.start, probe.trampoline.jump
    return memory.read(start, len(jump)) == jump and memory.write(start, probe.original) > 0
