"""DR0 to DR7."""

from collections.abc import Iterator, Sequence

from ncai_server.arch.machine import Slot, UserArea

_DR0 = 848
"""offsetof(struct user, u_debugreg)"""
_STATUS, _CONTROL = _DR0 + 6 * 8, _DR0 + 7 * 8

_KIND_BITS = {"execute": 0b00, "write": 0b01, "access": 0b11}
_SIZE_BITS = {8: 0b10, 4: 0b11, 2: 0b01, 1: 0b00}
_WIDEST = 8


class X86DebugRegisters:
    count = 4

    def cover(self, address: int, size: int, exact: bool) -> Iterator[tuple[int, int]]:
        end = address + size
        if not exact:
            address -= address % _WIDEST
            end += -end % _WIDEST
        while address < end:
            width = next(w for w in _SIZE_BITS if address % w == 0 and address + w <= end)
            yield address, width
            address += width

    def load(self, thread: UserArea, slots: Sequence[Slot]) -> None:
        # The kernel checks a new address against the slot's present size, so reset those first.
        thread.poke(_CONTROL, 0)
        control = 0
        for index, slot in enumerate(slots):
            thread.poke(_DR0 + 8 * index, slot.address)
            control |= 1 << 2 * index
            control |= (_KIND_BITS[slot.kind] | _SIZE_BITS[slot.size] << 2) << 16 + 4 * index
        if control:
            thread.poke(_CONTROL, control)

    def fired(self, thread: UserArea, slots: Sequence[Slot]) -> tuple[Slot, ...]:
        status = thread.peek(_STATUS)
        return tuple(slot for index, slot in enumerate(slots) if status >> index & 1)
