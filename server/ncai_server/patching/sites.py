"""The trap instructions in one address space, and its memory as it looks without them."""

from collections.abc import Callable, Hashable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ncai_protocol.errors import Code, RpcError
from ncai_server.patching.journal import Entry, Journal
from ncai_server.process.memory import Memory

if TYPE_CHECKING:
    from ncai_server.patching.probes import Probes


@dataclass(slots=True)
class _Site:
    original: bytes
    claims: set[Hashable] = field(default_factory=set)


class Sites:
    """A site is patched from its first claim to its last.

    Original bytes go back only over a trap. Anything else there is newer than our patch: the
    program has rewritten that code, or mapped other code in its place.
    """

    def __init__(self, memory: Memory, trap: bytes, journal: Journal, pid: int) -> None:
        self.memory = memory
        self._journal = journal
        self._pid = pid
        self._lifted: set[int] = set()
        self.version = 0
        """Rises with every change."""
        self.trap = trap
        self._sites: dict[int, _Site] = {}
        # A thread may have hit a site, or forked with it, just before it was removed.
        self.retired: dict[int, bytes] = {}
        self._borrowed: dict[int, bytes] = {}
        # Around all that was ever patched. Most reads are of a stack, which lies beyond.
        self._lowest, self._highest = 1 << 64, 0
        self.probes: Probes | None = None
        """The sites that have a jump in place of their trap, once any is wanted."""

    def __contains__(self, address: int | None) -> bool:
        return address in self._sites

    @property
    def ever_patched(self) -> bool:
        return bool(self._sites or self.retired)

    def claim(self, address: int, claim: Hashable) -> None:
        if self.probes and claim not in self.claimants(address):
            self.disturb(address)
        self.version += 1
        if address not in self._sites:
            original = self.memory.read(address, len(self.trap))
            if len(original) < len(self.trap):
                raise unmapped(address)
            self.note(Entry.TRAP, address, original)
            self._include(address, len(original))
            if not self.memory.write(address, self.trap):
                self.erase(Entry.TRAP, address)
                raise _unwritable(address)
            self._sites[address] = _Site(original)
            self.retired.pop(address, None)
        self._sites[address].claims.add(claim)

    def release(self, address: int, claim: Hashable) -> None:
        site = self._sites.get(address)
        if site is None:
            return
        if claim in site.claims:
            self.disturb(address)
        self.version += 1
        site.claims.discard(claim)
        if not site.claims:
            self._restore(self.memory, address, site.original)
            self.retired[address] = self._sites.pop(address).original
            self._lifted.discard(address)
            self.erase(Entry.TRAP, address)

    def disturb(self, address: int, size: int = 1) -> None:
        """A probe whose jump covers those bytes gives way to a trap, until they are free again."""
        if self.probes:
            self.probes.disturb(address, size)

    def forget(self, start: int, end: int) -> None:
        """That range has been unmapped."""
        if self.probes:
            self.probes.forget(start, end)
        self.version += 1
        for at in [at for at in self._sites if start <= at < end]:
            del self._sites[at]
            self.erase(Entry.TRAP, at)
        for at in [at for at in self._borrowed if start <= at < end]:
            del self._borrowed[at]
            self.erase(Entry.PADDING, at)
        self._lifted &= self._sites.keys()
        self.retired = {at: old for at, old in self.retired.items() if not start <= at < end}

    def evict(self, start: int, end: int, is_intact: Callable[[int], bool]) -> None:
        """The code in that range has been given up. It may still run, or have been replaced."""
        for at in list(self._within(start, end - start)):
            if is_intact(at):
                for claim in list(self._sites[at].claims):
                    self.release(at, claim)
            else:
                self.forget(at, at + 1)

    def borrow(self, address: int, code: bytes) -> bool:
        """Puts code of ours in padding, until `give_back`."""
        original = self._borrowed.get(address) or self.memory.read(address, len(code))
        if len(original) < len(code) or any(self._within(address, len(code))):
            return False
        self.version += 1
        self._borrowed[address] = original
        self._include(address, len(original))
        self.note(Entry.PADDING, address, original)
        return self.memory.write(address, code) == len(code)

    def lends(self, address: int) -> bool:
        return address in self._borrowed

    def give_back(self) -> None:
        """No thread may be running in the borrowed padding."""
        while self._borrowed:
            address, original = self._borrowed.popitem()
            self.memory.write(address, original)
            self.erase(Entry.PADDING, address)

    def claimants(self, address: int) -> AbstractSet[Hashable]:
        return self._sites[address].claims if address in self._sites else frozenset()

    def claims(self, address: int) -> int:
        return len(self._sites[address].claims) if address in self._sites else 0

    def lift(self, address: int) -> bool:
        """Uncovers the instruction, for as long as no other thread runs."""
        return self._restore(self.memory, address, self._sites[address].original)

    def hand_over(self, address: int) -> None:
        """Uncovers the instruction for a probe, until that rearms it."""
        self.lift(address)
        self._lifted.discard(address)

    def rearm(self, address: int) -> None:
        self.memory.write(address, self.trap)

    def lift_all(self) -> None:
        """For as long as no thread runs."""
        if self.probes:
            self.probes.lift_all()
        traps = self._sites.keys() - self._lifted - {*(self.probes.by_site if self.probes else ())}
        self._lifted.update([at for at in traps if self.lift(at)])

    def rearm_all(self) -> None:
        while self._lifted:
            self.rearm(self._lifted.pop())
        if self.probes:
            self.probes.rearm_all()

    def caused_trap(self, address: int) -> bool:
        """Whether a trap instruction that ran there was ours."""
        if address in self._sites or (self.probes and self.probes.caused_trap(address)):
            return True
        return address in self.retired and self.memory.read(address, len(self.trap)) != self.trap

    def covers_a_trap(self, address: int) -> bool:
        """Whether the program has a trap instruction of its own under this site."""
        return address in self._sites and self._sites[address].original == self.trap

    def scrub(self, copy: Memory) -> None:
        """Takes our traps out of the copy of this memory that a fork made."""
        if self.probes:
            self.probes.scrub(copy)
        live = {address: site.original for address, site in self._sites.items()}
        # Where the parent still has those bytes, they are its own: it has reused the memory.
        size = len(self.trap)
        old = {at: was for at, was in self.retired.items() if self.read(at, size) != self.trap}
        for address, original in (old | live).items():
            self._restore(copy, address, original)
        for address, original in self._borrowed.items():
            copy.write(address, original)

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: as many as are mapped."""
        data = self.memory.read(address, size)
        if not self.probes and not self._lowest - size < address < self._highest:
            return data
        patched = any(self._within(address, len(data))) or self._loans(address, len(data))
        if not patched and not (self.probes and self.probes.within(address, len(data))):
            return data
        buffer = bytearray(data)
        self._uncover(address, memoryview(buffer))
        return bytes(buffer)

    def read_into(self, address: int, buffer: memoryview, tid: int) -> int:
        count = self.memory.read_into(address, buffer, tid)
        self._uncover(address, buffer[:count])
        return count

    def write(self, address: int, data: bytes) -> None:
        """Writes all of it or none. Sites stay, over the new bytes."""
        self.disturb(address, len(data))
        before = self.memory.read(address, len(data))
        if len(before) < len(data):
            raise unmapped(address + len(before))
        if loans := self._loans(address, len(data)):
            raise RpcError(
                Code.ACCESS_DENIED,
                f"the server keeps code of its own in the padding at {loans[0]:#x}",
            )
        self.version += 1
        patched = bytearray(data)
        originals = {}
        for at in self._within(address, len(data)):
            original = bytearray(self._sites[at].original)
            inside, own = _overlap(at, len(self.trap), address, len(data))
            original[own], patched[inside] = data[inside], self.trap[own]
            originals[at] = bytes(original)
        written = self.memory.write(address, bytes(patched))
        if written < len(data):
            self.memory.write(address, before[:written])
            raise _unwritable(address + written)
        for at, replacement in originals.items():
            self._sites[at].original = replacement
            self._lifted.discard(at)
            self.note(Entry.TRAP, at, replacement)
        for at in [at for at in self.retired if 0 <= at - address < len(data)]:
            self.retired[at] = self.memory.read(at, len(self.trap))

    def note(self, kind: Entry, address: int, original: bytes) -> None:
        self._journal.note((self, kind, address), kind, self._pid, address, original)

    def erase(self, kind: Entry, address: int) -> None:
        self._journal.erase((self, kind, address))

    def _include(self, address: int, size: int) -> None:
        self._lowest = min(self._lowest, address)
        self._highest = max(self._highest, address + size)

    def _restore(self, memory: Memory, address: int, original: bytes) -> bool:
        patched = memory.read(address, len(self.trap)) == self.trap
        return patched and memory.write(address, original) > 0

    def _uncover(self, address: int, buffer: memoryview) -> None:
        for at, jump, original in (
            self.probes.uncovered(address, len(buffer)) if self.probes else ()
        ):
            inside, own = _overlap(at, len(jump), address, len(buffer))
            if inside.start < inside.stop and buffer[inside] == jump[own]:
                buffer[inside] = original[own]
        for at in self._loans(address, len(buffer)):
            inside, own = _overlap(at, len(self._borrowed[at]), address, len(buffer))
            buffer[inside] = self._borrowed[at][own]
        for at in self._within(address, len(buffer)):
            inside, own = _overlap(at, len(self.trap), address, len(buffer))
            if buffer[inside] == self.trap[own]:
                buffer[inside] = self._sites[at].original[own]

    def _loans(self, address: int, size: int) -> list[int]:
        return [
            at for at, old in self._borrowed.items() if address - len(old) < at < address + size
        ]

    def _within(self, address: int, size: int) -> Iterator[int]:
        span = range(address - len(self.trap) + 1, address + size)
        if size < len(self._sites):
            return (at for at in span if at in self._sites)
        return (at for at in self._sites if at in span)


def _overlap(patch: int, length: int, address: int, size: int) -> tuple[slice, slice]:
    """What a patch and a range share: as a slice of the range, and of the patch."""
    start, end = max(patch, address), min(patch + length, address + size)
    return slice(start - address, end - address), slice(start - patch, end - patch)


def unmapped(address: int, **data: int) -> RpcError:
    return RpcError(Code.INVALID_ADDRESS, f"address {address:#x} is not mapped", **data)


def _unwritable(address: int) -> RpcError:
    return RpcError(
        Code.ACCESS_DENIED,
        f"the kernel refuses to write at {address:#x}, as it does in a read-only shared mapping",
    )
