"""From a stored reference to the place where its object is now, under each collector.

Serial, Parallel and G1 move objects only in a pause, and leave every reference right. Shenandoah
and ZGC move them while the program runs, and mend a reference only when it is next used, so we
do what their load barriers do, without the mending.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.hotspot.live import Live
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import UnreadableError

_PAUSING = ("UseSerialGC", "UseParallelGC", "UseG1GC", "UseEpsilonGC")
_FORWARDED = 0b11

_GRANULE_SHIFT = 21
# A forwarding entry, from its lowest bit: in use, the new offset, the old index in the page.
_NEW_OFFSET_BITS, _OLD_INDEX_SHIFT = 45, 46

# Of a generational pointer's four remap bits one is set. Its number has a bit for each generation,
# which flips when that generation starts to move objects.
_REMAP_SHIFT, _REMAP_BITS = 12, 0b1111
_YOUNG_FLIP, _OLD_FLIP = 1, 2
_OLD_TO_OLD = 0b11_0000


class Collector(NamedTuple):
    follow: Callable[[int], int]
    """Zero for null."""
    is_concurrent: bool


def collector_of(vm: Vm, heap: int) -> Collector:
    live = Live(vm)
    if vm.flag("UseShenandoahGC"):
        return Collector(_Shenandoah(live).follow, True)
    if vm.flag("UseZGC"):
        # JDK 21 has both kinds, and calls the older one X.
        if vm.tables.has("XHeap::_forwarding_table") and not vm.flag("ZGenerational"):
            return Collector(_SingleZ(live, heap, "X").follow, True)
        if vm.tables.has("ZHeap::_forwarding_table"):
            return Collector(_SingleZ(live, heap, "Z").follow, True)
        return Collector(_GenerationalZ(live, heap, "Z").follow, True)
    if any(map(vm.flag, _PAUSING)):
        return Collector(lambda pointer: pointer, False)
    raise UnreadableError("the JVM's garbage collector is not one that the server knows")


class _Shenandoah:
    def __init__(self, live: Live) -> None:
        self._live = live

    def follow(self, pointer: int) -> int:
        """The first word of an object that has been copied points to the copy."""
        mark = self._live.unsigned(pointer) if pointer else 0
        return (mark & ~_FORWARDED if mark & _FORWARDED == _FORWARDED else 0) or pointer


class _Z:
    """A page that is being emptied, or has been, has a hash table of where its objects went."""

    def __init__(self, live: Live, heap: int, prefix: str) -> None:
        self._live = live
        self._prefix = prefix
        self._heap = heap + live.tables.offset(f"{prefix}CollectedHeap::_heap")
        self._globals = self._get(0, "GlobalsForVMStructs::_instance_p")
        self._offsets = self._global("AddressOffsetMask")

    def _get(self, address: int, field: str) -> int:
        return self._live.get(address, self._prefix + field)

    def _offset(self, field: str) -> int:
        return self._live.tables.offset(self._prefix + field)

    def _global(self, name: str) -> int:
        field = f"GlobalsForVMStructs::_{self._prefix}{name}"
        return self._live.unsigned(self._get(self._globals, field))

    def _forwarding(self, table: int, offset: int) -> int:
        granules = table + self._offset("ForwardingTable::_map")
        first = self._get(granules, "GranuleMapForForwarding::_map")
        return self._live.unsigned(first + WORD * (offset >> _GRANULE_SHIFT))

    def _moved(self, forwarding: int, offset: int) -> int:
        if not forwarding:
            return offset
        get, at = self._get, self._offset
        # Read first: while the page is held, an object that has no entry is still in it.
        held = get(forwarding, "Forwarding::_ref_count")
        start = get(forwarding + at("Forwarding::_virtual"), "VirtualMemory::_start")
        index = offset - start >> (get(forwarding, "Forwarding::_object_alignment_shift") & 63)
        length = get(forwarding + at("Forwarding::_entries"), "AttachedArrayForForwarding::_length")
        entries = forwarding + self._live.tables.size(f"{self._prefix}Forwarding")
        first = _hash(index)
        for probe in range(first, first + min(length, 1 << 64 - _OLD_INDEX_SHIFT)):
            entry = self._live.unsigned(entries + WORD * (probe % length))
            if not entry & 1:
                break
            if entry >> _OLD_INDEX_SHIFT == index:
                return entry >> 1 & (1 << _NEW_OFFSET_BITS) - 1
        if not held:
            raise torn(f"ZGC has no record of where the object at offset {offset:#x} went")
        return offset


class _SingleZ(_Z):
    """The colour is in the high bits, and the heap is mapped once for each colour."""

    def follow(self, pointer: int) -> int:
        if not pointer:
            return 0
        offset = pointer & self._offsets
        if pointer & self._global("AddressWeakBadMask"):
            table = self._heap + self._offset("Heap::_forwarding_table")
            offset = self._moved(self._forwarding(table, offset), offset)
        return self._global("AddressGoodMask") | offset


class _GenerationalZ(_Z):
    """The colour is in the low bits, and the address starts just above the remap bit."""

    def follow(self, pointer: int) -> int:
        if not pointer >> _REMAP_SHIFT + _REMAP_BITS.bit_length():
            return 0
        colour = _remap_number(pointer)
        address = pointer >> _REMAP_SHIFT + colour + 1
        flipped = colour ^ _remap_number(self._global("PointerLoadGoodMask"))
        if not flipped:
            return address
        offset, (young, old) = address & self._offsets, self._tables
        if flipped == _YOUNG_FLIP:
            forwarding = self._forwarding(young, offset)
        elif flipped == _OLD_FLIP or pointer & _OLD_TO_OLD == _OLD_TO_OLD:
            forwarding = self._forwarding(old, offset)
        else:
            forwarding = self._forwarding(young, offset) or self._forwarding(old, offset)
        return address - offset + self._moved(forwarding, offset)

    @cached_property
    def _tables(self) -> tuple[int, int]:
        """The young generation's and the old one's, which the VM does not publish.

        Both lie inside `ZHeap`. Each starts with its number, pointers to the heap's allocator and
        page table, and its forwarding table, whose first word is the number of granules.
        """
        data = self._live.read(self._heap, self._live.tables.size("ZHeap"))
        parts = [self._heap + self._offset(f"Heap::_page_{end}") for end in ("allocator", "table")]
        sign = b"".join(part.to_bytes(WORD, "little") for part in parts)
        found = sorted(
            (data[match.start() - WORD], self._heap + match.end())
            for match in re.finditer(re.escape(sign), data)
            if 0 < self._live.unsigned(self._heap + match.end()) < 1 << 32
        )
        if [number for number, _ in found] != [0, 1]:
            raise UnreadableError("this version of ZGC is not supported: it has other generations")
        return found[0][1], found[1][1]


def _remap_number(pointer: int) -> int:
    """Bits of the address may overlap the remap bits above the one that is set."""
    bits = pointer >> _REMAP_SHIFT & _REMAP_BITS
    if not bits:
        raise torn(f"{pointer:#x} is not a pointer of ZGC's")
    return (bits & -bits).bit_length() - 1


def _hash(key: int) -> int:
    """Thomas Wang's 32-bit mix."""
    key = (key * 32767 - 1) & 0xFFFF_FFFF
    key = (key ^ key >> 12) * 5 & 0xFFFF_FFFF
    key = (key ^ key >> 4) * 2057 & 0xFFFF_FFFF
    return key ^ key >> 16
