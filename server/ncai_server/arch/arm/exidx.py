"""The unwinding tables of the Arm exception-handling ABI, which stand in for `.eh_frame` here.

They describe a function only between its prologue and its epilogue, so only at its calls.
"""

from bisect import bisect_right
from collections.abc import Iterator

from ncai_server.arch.arm.instructions import LR, PC, SP
from ncai_server.arch.frames import Inferred, Read

PT_ARM_EXIDX = 0x70000001

_ENTRY, _CANNOT_UNWIND, _COMPACT, _FINISH, _D0 = 8, 1, 1 << 31, 0xB0, 256


def look_up(read: Read, table: int, size: int, address: int) -> Inferred | None:
    """None for code without an entry. The linker marks such code as `cannot unwind`."""
    entries = range(table, table + size - _ENTRY + 1, _ENTRY)
    index = bisect_right(entries, address, key=lambda entry: _relative(read, entry) & ~1)
    if not index or _word(read, at := entries[index - 1] + 4) == _CANNOT_UNWIND:
        return None
    program = _program(read, at if _word(read, at) & _COMPACT else _relative(read, at))
    try:
        return _run(iter(program)) if program else None
    except StopIteration:
        return None


def _word(read: Read, address: int) -> int:
    return int.from_bytes(read(address, 4), "little")


def _relative(read: Read, address: int) -> int:
    """Where a signed offset of 31 bits leads."""
    offset = _word(read, address) & 0x7FFFFFFF
    return (address + offset - (offset >> 30 << 31)) & 0xFFFFFFFF


def _program(read: Read, at: int) -> bytes:
    """Each word's instructions start in its highest byte."""
    first = _word(read, at).to_bytes(4, "big")
    if first[0] == 0x80:
        return first[1:]
    if first[0] in (0x81, 0x82):
        more, start = first[1], first[2:]
    elif first[0] < 0x80:
        # A personality routine's address. Those of GCC and LLVM all keep their program after it.
        at += 4
        first = _word(read, at).to_bytes(4, "big")
        more, start = first[0], first[1:]
    else:
        return b""
    return start + b"".join(read(at + 4 + 4 * n, 4)[::-1] for n in range(more))


def _run(program: Iterator[int]) -> Inferred | None:
    base, offset = SP, 0
    slots: dict[int, tuple[int, int]] = {}
    while (code := next(program, _FINISH)) != _FINISH:
        popped: list[int] | range = []
        padding = 0
        if code < 0x80:
            amount = 4 * (code & 0x3F) + 4
            offset += -amount if code & 0x40 else amount
        elif code < 0x90:
            mask = (code & 15) << 8 | next(program)
            popped = [4 + n for n in range(12) if mask >> n & 1]
            if not popped:
                return None
        elif code < 0xA0:
            base, offset = code & 15, 0
            if base in (SP, PC) or base in slots:
                return None
        elif code < 0xB0:
            popped = [*range(4, 5 + (code & 7)), *([LR] if code & 8 else [])]
        elif code == 0xB1:
            mask = next(program)
            popped = [n for n in range(4) if mask >> n & 1]
        elif code == 0xB2:
            offset += 0x204 + 4 * _uleb128(program)
        elif code in (0xB3, 0xC8, 0xC9):
            first, more = divmod(next(program), 16)
            first += _D0 + 16 * (code == 0xC8)
            popped, padding = range(first, first + more + 1), 4 * (code == 0xB3)
        elif code >> 3 in (0xB8 >> 3, 0xD0 >> 3):
            popped, padding = range(_D0 + 8, _D0 + 9 + (code & 7)), 4 * (code < 0xC0)
        else:
            return None
        for register in popped:
            slots[register] = (base, offset)
            offset += 8 if register >= _D0 else 4
        offset += padding
    if LR not in slots and PC not in slots:
        return None
    return Inferred((base, offset), False, slots, True)


def _uleb128(program: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(program)) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift
