"""Hardware breakpoints and watchpoints, each kind in a register set of its own."""

import struct
from collections.abc import Iterator, Sequence

from ncai_server.arch.aarch64.encoding import only_stores, untagged, updates_atomically
from ncai_server.arch.machine import Slot, UserArea

_BREAK, _WATCH = 0x402, 0x403
# `user_hwdebug_state`: a word whose low byte counts the registers, then address and control pairs.
_HEADER, _PAIR = 8, struct.Struct("<QI4x")
_ENABLED_FOR_USER = 0b101
_KIND_BITS = {"execute": 0, "read": 1 << 3, "write": 2 << 3, "access": 3 << 3}
_BYTES_SHIFT = 5
_WIDEST, _INSTRUCTION = 8, 4
_LONGEST_ACCESS = 256


class Arm64DebugRegisters:
    def __init__(self) -> None:
        # Until a thread has stopped and the kernel can be asked: the fewest that a CPU may have.
        self.count = self.for_code = 2
        self._measured = False

    def measure(self, thread: UserArea) -> None:
        if not self._measured:
            self.for_code, self.count = (_state(thread, note)[0] for note in (_BREAK, _WATCH))
            self._measured = True

    def cover(self, address: int, size: int, exact: bool) -> Iterator[tuple[int, int]]:
        """A register selects any run of bytes in an aligned eight, so none need be wider."""
        end = address + size
        while address < end:
            width = min(_WIDEST - address % _WIDEST, end - address)
            yield address, width
            address += width

    def load(self, thread: UserArea, slots: Sequence[Slot]) -> None:
        for note in (_BREAK, _WATCH):
            pairs = [_pair(slot) for slot in slots if (slot.kind == "execute") == (note == _BREAK)]
            # The kernel reserves a register for each pair that it is given, even an empty one.
            present = _PAIR.iter_unpack(_state(thread, note)[_HEADER:])
            used = max((n for n, (address, _) in enumerate(present, 1) if address), default=0)
            if data := b"".join(pairs).ljust(used * _PAIR.size, b"\0"):
                thread.set_register_set(note, bytes(_HEADER) + data)

    def fired(self, thread: UserArea, slots: Sequence[Slot]) -> tuple[Slot, ...]:
        """No status register says; `suspect` works it out."""
        return ()

    def suspect(self, slots: Sequence[Slot], address: int, instruction: bytes) -> Slot | None:
        """The address may be any that the instruction touches, and is most often its lowest."""
        address = untagged(address)
        word = int.from_bytes(instruction, "little")
        spared = "" if updates_atomically(word) else "read" if only_stores(word) else "write"

        def doubt(slot: Slot) -> tuple[bool, bool, int]:
            beyond = address - (slot.address + slot.size - 1)
            distance = max(slot.address - address, beyond, 0)
            return slot.kind == spared or distance >= _LONGEST_ACCESS, beyond > 0, distance

        return min((slot for slot in slots if slot.kind != "execute"), key=doubt, default=None)


def _state(thread: UserArea, note: int) -> bytes:
    try:
        return thread.register_set(note)
    except ProcessLookupError:
        raise
    except OSError:  # The kernel was built without them.
        return bytes(_HEADER)


def _pair(slot: Slot) -> bytes:
    size, offset = (
        (_INSTRUCTION, 0) if slot.kind == "execute" else (slot.size, slot.address % _WIDEST)
    )
    selected = (1 << size) - 1 << offset
    control = selected << _BYTES_SHIFT | _KIND_BITS[slot.kind] | _ENABLED_FOR_USER
    return _PAIR.pack(slot.address - offset, control)
