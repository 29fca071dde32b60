"""Encodes the few instructions that trampolines are made of."""

from enum import IntEnum
from typing import NamedTuple

from ncai_server.arch.ir import MASK

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)
NAMES = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))

# What tells apart the instructions that share an opcode.
ADD, OR, AND, SUB, XOR, CMP = 0, 1, 4, 5, 6, 7
SHL, SHR, SAR = 4, 5, 7
NEG, DIV, IDIV = 3, 6, 7

LOCK = b"\xf0"


class When(IntEnum):
    """Condition codes. The lowest bit negates one."""

    OVERFLOW = 0
    NO_OVERFLOW = 1
    BELOW = 2
    NOT_BELOW = 3
    EQUAL = 4
    NOT_EQUAL = 5
    NOT_ABOVE = 6
    ABOVE = 7
    LESS = 12
    NOT_LESS = 13
    NOT_GREATER = 14
    GREATER = 15


class At(NamedTuple):
    """A memory operand."""

    base: int
    offset: int = 0
    plus: int | None = None
    """A second register, which is not the sp."""


Operand = int | At


class Label:
    __slots__ = ("offset",)
    offset: int


def signed(word: int) -> int:
    word &= MASK
    return word - (word >> 63 << 64)


def fits(number: int, bits: int = 32) -> bool:
    return -(1 << bits - 1) <= number < 1 << bits - 1


class Assembler:
    """Operations are on 64 bits, and name their destination first."""

    def __init__(self) -> None:
        self._code = bytearray()
        self._jumps: list[tuple[int, int, Label]] = []

    def __len__(self) -> int:
        return len(self._code)

    def finish(self) -> bytes:
        for end, size, label in self._jumps:
            self._code[end - size : end] = _number(label.offset - end, size)
        return bytes(self._code)

    def raw(self, code: bytes) -> None:
        self._code += code

    def bind(self, label: Label) -> Label:
        label.offset = len(self._code)
        return label

    def jump(self, label: Label, when: int | None = None, short: bool = False) -> None:
        if short:
            self._code += bytes([0xEB if when is None else 0x70 | when, 0])
        else:
            self._code += long_jump(when)
        self._jumps.append((len(self._code), 1 if short else 4, label))

    def encode(
        self, opcode: bytes, register: int, other: Operand, wide: bool = True, prefix: bytes = b""
    ) -> None:
        """`register` may be an extension of the opcode."""
        rex, field = wide << 3 | register >> 3 << 2, (register & 7) << 3
        if isinstance(other, At):
            base, offset, plus = other
            rex |= base >> 3 | (plus or 0) >> 3 << 1
            size = 0 if not offset and base & 7 != RBP else 1 if fits(offset, 8) else 4
            field |= min(size, 2) << 6
            if plus is None and base & 7 != RSP:
                tail = bytes([field | base & 7])
            else:
                tail = bytes([field | RSP, (RSP if plus is None else plus & 7) << 3 | base & 7])
            tail += _number(offset, size)
        else:
            rex |= other >> 3
            tail = bytes([0xC0 | field | other & 7])
        self._code += prefix + (bytes([0x40 | rex]) if rex else b"") + opcode + tail

    def move(self, register: int, source: Operand) -> None:
        if source != register:
            self.encode(b"\x8b", register, source)

    def widen(self, register: int, source: Operand, size: int, sign: bool = False) -> None:
        """From so many bytes."""
        if size == 8:
            self.move(register, source)
        elif size == 4:
            self.encode(b"\x63" if sign else b"\x8b", register, source, wide=sign)
        else:
            self.encode(bytes([0x0F, (0xBE if sign else 0xB6) + size - 1]), register, source)

    def store(self, place: At, register: int, size: int = 8) -> None:
        # REX.W means nothing to a byte, but any REX prefix selects sil and dil over dh and bh.
        opcode, prefix = b"\x88" if size == 1 else b"\x89", b"\x66" if size == 2 else b""
        self.encode(opcode, register, place, wide=size in (1, 8), prefix=prefix)

    def store_constant(self, place: At, number: int) -> None:
        self.encode(b"\xc7", 0, place)
        self._code += _number(number, 4)

    def constant(self, register: int, value: int) -> None:
        """It leaves the flags alone."""
        value &= MASK
        if value >> 32 and fits(signed(value)):
            self.encode(b"\xc7", 0, register)
            self._code += _number(signed(value), 4)
        else:
            size = 8 if value >> 32 else 4
            if rex := (size == 8) << 3 | register >> 3:
                self._code.append(0x40 | rex)
            self._code += bytes([0xB8 | register & 7]) + value.to_bytes(size, "little")

    def address(self, register: int, place: At) -> None:
        self.encode(b"\x8d", register, place)

    def compute(self, operation: int, register: int, source: Operand) -> None:
        self.encode(bytes([operation << 3 | 3]), register, source)

    def compute_with(self, operation: int, target: Operand, number: int) -> None:
        small = fits(number, 8)
        self.encode(b"\x83" if small else b"\x81", operation, target)
        self._code += _number(number, 1 if small else 4)

    def multiply(self, register: int, source: Operand) -> None:
        self.encode(b"\x0f\xaf", register, source)

    def shift(self, operation: int, register: int, count: int | None) -> None:
        """None is by cl."""
        self.encode(b"\xd3" if count is None else b"\xc1", operation, register)
        if count is not None:
            self._code.append(count & 63)

    def unary(self, operation: int, operand: Operand) -> None:
        self.encode(b"\xf7", operation, operand)

    def test(self, register: int) -> None:
        self.encode(b"\x85", register, register)

    def exchange_if_same(self, place: At, register: int) -> None:
        """Atomically, if it holds what rax does. Otherwise rax gets what it holds."""
        self.encode(b"\x0f\xb1", register, place, prefix=LOCK)


def long_jump(when: int | None) -> bytes:
    """With a displacement of zero."""
    return (b"\xe9" if when is None else bytes([0x0F, 0x80 | when])) + bytes(4)


def _number(number: int, size: int) -> bytes:
    return number.to_bytes(size, "little", signed=True)
