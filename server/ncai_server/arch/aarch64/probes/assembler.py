"""The A64 instructions that probes are made of. All work on 64 bits, and none names an address."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import MASK, SIZE
from ncai_server.arch.ir import UnfitError

ZERO = 31
"""Where an instruction does not take this number for the sp."""

NOP, ISB, BRANCH = 0xD503_201F, 0xD503_3FDF, 0x1400_0000
NZCV, TCO, THREAD_POINTER, COUNTER = 0x5A10, 0x5A17, 0x5E82, 0x5F02
IGNORE_TAGS = 0xD503_419F  # msr tco, #1
IMMEDIATES = range(-4095, 4096)

# As far as `tbz` reaches.
_LONGEST = (32 << 10) // SIZE
_OPERATIONS = {
    "add": 0x8B00_0000, "sub": 0xCB00_0000, "mul": 0x9B00_7C00,
    "udiv": 0x9AC0_0800, "sdiv": 0x9AC0_0C00,
    "and": 0x8A00_0000, "or": 0xAA00_0000, "xor": 0xCA00_0000,
    "shl": 0x9AC0_2000, "shr": 0x9AC0_2400, "sar": 0x9AC0_2800,
}  # fmt: skip


class Condition(IntEnum):
    EQ, NE, HS, LO = 0, 1, 2, 3
    HI, LS, GE, LT, GT, LE = 8, 9, 10, 11, 12, 13

    @property
    def opposite(self) -> "Condition":
        return Condition(self ^ 1)


class Label:
    index: int


class Progress(NamedTuple):
    """What a thread has done by the time that it is at an instruction."""

    done: bool = False
    head: int | None = None
    """The register with the ring's head after a record that it has reserved and not finished."""
    proof: tuple[int, int] | None = None
    """Unless these two registers are equal, its atomic update failed and it has done nothing."""


class Assembler:
    def __init__(self) -> None:
        self.words: list[int] = []
        self.history: list[Progress] = []
        """For each word."""
        self.progress = Progress()
        self.sets_flags = self.loads = False
        self._branches: list[tuple[int, Label]] = []
        self._asides: list[tuple[Label, Progress, Callable[[], None]]] = []

    def emit(self, word: int) -> None:
        if len(self.words) == _LONGEST:
            raise UnfitError("its code would be too long")
        self.words.append(word)
        self.history.append(self.progress)

    def bind(self, label: Label) -> Label:
        label.index = len(self.words)
        return label

    def aside(self, label: Label, generate: Callable[[], None]) -> None:
        """For a path from here that is seldom taken, and so is generated after the usual one."""
        self._asides.append((label, self.progress, generate))

    def emit_asides(self) -> None:
        for label, progress, generate in self._asides:
            self.progress = progress
            self.bind(label)
            generate()

    def link(self) -> list[int]:
        for index, label in self._branches:
            field = encoding.branch_field(self.words[index])
            assert field
            shift, width = field
            self.words[index] |= (label.index - index & (1 << width) - 1) << shift
        return self.words

    def jump(self, label: Label) -> None:
        self._branch(BRANCH, label)

    def jump_if(self, condition: Condition, label: Label) -> None:
        self._branch(0x5400_0000 | condition, label)

    def jump_on_value(self, register: int, nonzero: bool, label: Label) -> None:
        self._branch(0xB400_0000 | nonzero << 24 | register, label)

    def jump_on_bit(self, register: int, bit: int, is_set: bool, label: Label) -> None:
        word = 0x3600_0000 | bit >> 5 << 31 | is_set << 24 | (bit & 31) << 19
        self._branch(word | register, label)

    def constant(self, to: int, value: int) -> None:
        halves = [(value & MASK) >> shift & 0xFFFF for shift in range(0, 64, 16)]
        filler = 0xFFFF if halves.count(0xFFFF) > halves.count(0) else 0
        first, *rest = [n for n, half in enumerate(halves) if half != filler] or [0]
        opcode = 0x9280_0000 if filler else 0xD280_0000  # movn, movz
        self.emit(opcode | first << 21 | (halves[first] ^ filler) << 5 | to)
        for n in rest:
            self.emit(0xF280_0000 | n << 21 | halves[n] << 5 | to)

    def move(self, to: int, source: int) -> None:
        if to != source:
            self.operate("or", to, ZERO, source)

    def operate(self, operator: str, to: int, left: int, right: int, shift: int = 0) -> None:
        """Only a sum, a difference or a logical operation can shift its right operand."""
        self.emit(_OPERATIONS[operator] | right << 16 | shift << 10 | left << 5 | to)

    def add(self, to: int, source: int, amount: int) -> None:
        """Register 31 is the sp."""
        assert amount in IMMEDIATES
        self.emit(0x9100_0000 | (amount < 0) << 30 | abs(amount) << 10 | source << 5 | to)

    def subtract_product(self, to: int, whole: int, left: int, right: int) -> None:
        self.emit(0x9B00_8000 | right << 16 | whole << 10 | left << 5 | to)

    def extract(self, to: int, source: int, low: int, bits: int, signed: bool = False) -> None:
        opcode = 0x9340_0000 if signed else 0xD340_0000
        self.emit(opcode | low << 16 | low + bits - 1 << 10 | source << 5 | to)

    def shift_left(self, to: int, source: int, count: int) -> None:
        self.emit(0xD340_0000 | -count % 64 << 16 | 63 - count << 10 | source << 5 | to)

    def compare(self, left: int, right: int) -> None:
        self.sets_flags = True
        self.emit(0xEB00_0000 | right << 16 | left << 5 | ZERO)

    def compare_with(self, left: int, amount: int) -> None:
        assert amount in IMMEDIATES
        self.sets_flags = True
        self.emit(0xB100_0000 | (amount >= 0) << 30 | abs(amount) << 10 | left << 5 | ZERO)

    def select(self, to: int, condition: Condition, then: int, otherwise: int) -> None:
        self.emit(0x9A80_0000 | otherwise << 16 | condition << 12 | then << 5 | to)

    def set_if(self, to: int, condition: Condition) -> None:
        self.emit(0x9A9F_07E0 | condition.opposite << 12 | to)

    def read_system(self, to: int, name: int) -> None:
        self.emit(0xD530_0000 | name << 5 | to)

    def write_system(self, name: int, source: int) -> None:
        self.emit(0xD510_0000 | name << 5 | source)

    def read_vector(self, to: int, vector: int) -> None:
        self.emit(0x9E66_0000 | vector << 5 | to)

    def load(self, to: int, base: int, offset: int = 0, size: int = 8) -> None:
        self.loads = True
        self.emit(_access(base, offset, size) | 1 << 22 | to)

    def store(self, source: int, base: int, offset: int = 0, size: int = 8) -> None:
        self.emit(_access(base, offset, size) | source)

    def load_next(self, to: int, cursor: int, size: int) -> None:
        """And moves the cursor past it."""
        self.loads = True
        self.emit(_sized(size) | 0x3840_0400 | size << 12 | cursor << 5 | to)

    def store_next(self, source: int, cursor: int, size: int) -> None:
        self.emit(_sized(size) | 0x3800_0400 | size << 12 | cursor << 5 | source)

    def load_pair(self, first: int, second: int, base: int, offset: int = 0) -> None:
        self.emit(0xA940_0000 | _pair(first, second, base, offset))

    def store_pair(self, first: int, second: int, base: int, offset: int) -> None:
        self.emit(0xA900_0000 | _pair(first, second, base, offset))

    def push(self, first: int, second: int, frame: int) -> None:
        self.emit(0xA980_0000 | _pair(first, second, encoding.SP, -frame))

    def pop(self, first: int, second: int, frame: int) -> None:
        self.emit(0xA8C0_0000 | _pair(first, second, encoding.SP, frame))

    def load_acquire(self, to: int, base: int) -> None:
        self.emit(0xC8DF_FC00 | base << 5 | to)

    def store_release(self, source: int, base: int) -> None:
        self.emit(0xC89F_FC00 | base << 5 | source)

    def load_exclusive(self, to: int, base: int) -> None:
        self.emit(0xC85F_7C00 | base << 5 | to)

    def store_exclusive(self, status: int, source: int, base: int) -> None:
        self.emit(0xC800_7C00 | status << 16 | base << 5 | source)

    def compare_and_swap(self, expected: int, source: int, base: int) -> None:
        """`expected` gets what was there."""
        self.emit(0xC8A0_7C00 | expected << 16 | base << 5 | source)

    def add_atomically(self, amount: int, base: int) -> None:
        self.emit(0xF820_0000 | amount << 16 | base << 5 | ZERO)

    def _branch(self, word: int, label: Label) -> None:
        self._branches.append((len(self.words), label))
        self.emit(word)


def is_offset(offset: int, size: int) -> bool:
    """Whether a load or a store can have it."""
    return -256 <= offset < 256 or (0 <= offset < 4096 * size and not offset % size)


def _sized(size: int) -> int:
    return size.bit_length() - 1 << 30


def _access(base: int, offset: int, size: int) -> int:
    assert is_offset(offset, size)
    if offset >= 0 and not offset % size:
        return _sized(size) | 0x3900_0000 | offset // size << 10 | base << 5
    return _sized(size) | 0x3800_0000 | (offset & 0x1FF) << 12 | base << 5


def _pair(first: int, second: int, base: int, offset: int) -> int:
    return (offset // 8 & 0x7F) << 15 | second << 10 | base << 5 | first
