"""The fields of A64 instructions that control needs. They are read from the bits, so that an
instruction which the disassembler does not know is still stepped and moved correctly."""

import struct
from collections.abc import Iterable

from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Flow

SIZE = 4
SP, LR, FP = 31, 30, 29
BRK, SVC = 0xD420_0000, 0xD400_0001
MASK = (1 << 64) - 1
_PAGE = 4096
_TAG_SHIFT = 56


def pack(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def unpack(code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // SIZE}I", code)


def word_at(read: Read, address: int) -> int:
    """Zero, which is undefined, if it cannot be read."""
    code = read(address, SIZE) if address >= 0 and not address % SIZE else b""
    return int.from_bytes(code, "little") if len(code) == SIZE else 0


def words_before(read: Read, address: int, most: int) -> tuple[int, ...]:
    """As many as are readable, in their order."""
    start = max(address - most * SIZE, 0)
    while start < address:
        if len(code := read(start, address - start)) == address - start:
            return unpack(code)
        start += _PAGE - start % _PAGE
    return ()


def signed(word: int, shift: int, width: int) -> int:
    field = word >> shift & (1 << width) - 1
    return field - (field >> width - 1 << width)


def untagged(address: int) -> int:
    """The CPU ignores the top byte of an address in user space."""
    return address if address >> _TAG_SHIFT - 1 & 1 else address & (1 << _TAG_SHIFT) - 1


def branch_field(word: int) -> tuple[int, int] | None:
    """The shift and width of a direct branch's distance, in instructions."""
    if word & 0x7C00_0000 == 0x1400_0000:  # b, bl
        return 0, 26
    if word & 0xFF00_0000 == 0x5400_0000 or word & 0x7E00_0000 == 0x3400_0000:  # b.cond, cbz
        return 5, 19
    if word & 0x7E00_0000 == 0x3600_0000:  # tbz
        return 5, 14
    # The compare-and-branch instructions of Armv9.6.
    return (5, 9) if word & 0x7E00_0000 == 0x7400_0000 else None


def target_of(word: int, address: int) -> int | None:
    field = branch_field(word)
    return (address + SIZE * signed(word, *field)) & MASK if field else None


def is_conditional(word: int) -> bool:
    return branch_field(word) not in (None, (0, 26))


def flow_of(word: int) -> Flow:
    if word >> 26 == 0b100101:
        return Flow.CALL
    if branch_field(word):
        return Flow.JUMP
    if word & 0xFE00_0000 == 0xD600_0000:  # To a register, with or without authentication.
        return {1: Flow.CALL, 2: Flow.RETURN}.get(word >> 21 & 7, Flow.JUMP)
    return Flow.SYSCALL if word & 0xFFE0_001F == SVC else Flow.PLAIN


def is_dead_end(word: int) -> bool:
    """udf, brk or hlt."""
    return not word >> 16 or word & 0xFFE0_001F in (BRK, 0xD440_0000)


def is_adr(word: int) -> bool:
    """Or adrp."""
    return word & 0x1F00_0000 == 0x1000_0000


def adr_value(word: int, address: int) -> int:
    distance = signed(word, 5, 19) << 2 | word >> 29 & 3
    return ((address & -_PAGE) + distance * _PAGE if word >> 31 else address + distance) & MASK


def is_literal_load(word: int) -> bool:
    return word & 0x3B00_0000 == 0x1800_0000


def loads_exclusively(word: int) -> bool:
    return word & 0x3FE0_0000 == 0x0840_0000 or word & 0xBFE0_0000 == 0x8860_0000


def stores_exclusively(word: int) -> bool:
    return word & 0x3FE0_0000 == 0x0800_0000 or word & 0xBFE0_0000 == 0x8820_0000


def updates_atomically(word: int) -> bool:
    """ldadd and its kin, swp, cas and casp. `ldapr` is encoded among them."""
    if word & 0x3F20_0C00 == 0x3820_0000:
        return word >> 12 & 15 != 12
    return word & 0x3FA0_7C00 == 0x08A0_7C00 or word & 0xBFA0_7C00 == 0x0820_7C00


def only_stores(word: int) -> bool:
    """Of an instruction that touches memory."""
    if updates_atomically(word):
        return False
    if word & 0x3E00_0000 == 0x3800_0000:  # An integer register, which a load may sign-extend.
        return not word >> 22 & 3
    if word & 0x0A00_0000 == 0x0800_0000:
        return not (word >> 22 & 1 or is_literal_load(word))
    return word >> 25 == 0b1110010 or word >> 24 == 0xD5  # SVE's stores, and dc zva.


def last_constant(words: Iterable[int], register: int) -> int | None:
    """What the last `mov` of a 16-bit number into that register gave it."""
    moves = [word for word in words if word & 0x7FE0_001F == 0x5280_0000 | register]
    return moves[-1] >> 5 & 0xFFFF if moves else None
