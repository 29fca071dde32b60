"""Relocated copies of instructions, by which a thread leaves a site without lifting it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ncai_server.arch.machine import Instruction, Machine
from ncai_server.patching.sites import Sites


@dataclass(eq=False, slots=True)
class Copy:
    address: int
    instruction: Instruction
    originals: dict[int, int]
    """For each address in it at which a thread can stop, the one that it stands for."""
    users: int = 0
    """The threads that were sent into it and have not stopped since."""


class Copies:
    """They live in the padding after a module's code, so nothing is mapped into the target.

    No signal frame ever points into one: a thread is moved back to the original code at every
    stop, and it stops for every signal.
    """

    def __init__(self, sites: Sites, machine: Machine) -> None:
        self._sites = sites
        self._machine = machine
        self._by_site: dict[int, Copy] = {}
        self._by_address: dict[int, Copy] = {}

    @property
    def in_use(self) -> bool:
        return any(copy.users for copy in self._by_address.values())

    def of(
        self, instruction: Instruction, paddings: Callable[[int], Iterable[range]]
    ) -> Copy | None:
        """None if the instruction cannot be moved, or there is no room within its reach."""
        copy = self._by_site.get(instruction.address)
        find = self._machine.exclusive_at
        # The trap has already failed its store, so it has to be run again as a whole.
        if find and not copy and find(self._sites.read, instruction.address):
            return None
        if copy and copy.instruction.raw == instruction.raw and self._sites.lends(copy.address):
            return copy
        if not self._machine.relocate(instruction, instruction.address):
            return None
        for padding in paddings(instruction.address):
            if (address := self._vacancy(padding)) and (copy := self._make(instruction, address)):
                return copy
        return None

    def _vacancy(self, padding: range) -> int | None:
        room = self._machine.copy_size
        places = range(padding.start + -padding.start % room, padding.stop - room + 1, room)
        unused = (at for at in places if at not in self._by_address)
        # Failing that, the oldest that no thread can be in.
        idle = (at for at, copy in self._by_address.items() if at in places and not copy.users)
        return next(unused, None) or next(idle, None)

    def _make(self, instruction: Instruction, address: int) -> Copy | None:
        relocated = self._machine.relocate(instruction, address)
        if relocated is None:
            return None
        old = self._by_address.pop(address, None)
        if old and self._by_site.get(old.instruction.address) is old:
            del self._by_site[old.instruction.address]
        if not self._sites.borrow(address, relocated.code.ljust(self._machine.copy_size, b"\0")):
            return None
        copy = Copy(address, instruction, {address: instruction.address, **relocated.originals})
        self._by_site[instruction.address] = self._by_address[address] = copy
        return copy
