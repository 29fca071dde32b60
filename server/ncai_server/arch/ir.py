"""What a probe computes and does, in a form that each CPU turns into machine code.

Every value is an unsigned 64-bit word, and no node has a side effect. Whatever compiled code cannot
be sure of is a *doubt*: it gives up with nothing done, and traps, so that the tracer decides.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

MASK = (1 << 64) - 1

Operator = Literal[
    "add", "sub", "mul", "udiv", "sdiv", "urem", "srem",
    "and", "or", "xor", "shl", "shr", "sar",
    "eq", "ne", "ult", "ule", "slt", "sle",
]  # fmt: skip


class UnfitError(Exception):
    """There can be no probe. The message says why, as a clause: "the function is too short"."""


@dataclass(frozen=True, slots=True)
class Const:
    value: int


@dataclass(frozen=True, slots=True)
class Reg:
    """As the program has it at the site: an integer register, the sp, the thread pointer, or the
    low 64 bits of a vector register."""

    dwarf: int


@dataclass(frozen=True, slots=True)
class Load:
    """1, 2, 4 or 8 bytes at any alignment, extended with zeros."""

    address: Node
    size: int
    checked: bool = True
    """It is a doubt unless `Board.ranges` has those bytes. Stack slots and globals need none."""


@dataclass(frozen=True, slots=True)
class Extend:
    """The low `bits` of the value, from 1 to 63, extended with their sign or with zeros."""

    value: Node
    bits: int
    signed: bool


@dataclass(frozen=True, slots=True)
class Binary:
    """Shifts count modulo 64, and comparisons give 0 or 1.

    Division by zero is a doubt, and so is a signed one of the lowest number by -1.
    """

    operator: Operator
    left: Node
    right: Node


@dataclass(frozen=True, slots=True)
class Choice:
    """Only the branch that is taken is evaluated."""

    condition: Node
    then: Node
    otherwise: Node


@dataclass(frozen=True, slots=True)
class Clock:
    """The CPU's counter of time."""


@dataclass(frozen=True, slots=True)
class Doubt:
    pass


Node = Const | Reg | Load | Extend | Binary | Choice | Clock | Doubt

FALSE, TRUE = Const(0), Const(1)


@dataclass(frozen=True, slots=True)
class Word:
    value: Node

    @property
    def size(self) -> int:
        return 8


@dataclass(frozen=True, slots=True)
class Block:
    """`length` bytes of memory, padded with zeros to whole words."""

    address: Node
    length: int
    checked: bool = True

    @property
    def size(self) -> int:
        return self.length + -self.length % 8


@dataclass(frozen=True, slots=True)
class Text:
    """The bytes before a NUL, up to `size` of them, which is a multiple of 8. The rest is zeros.

    Address 0 gives none. Running out of `Board.ranges` first is a doubt.
    """

    address: Node
    size: int
    whole: bool = False
    """It is a doubt if there is no NUL within `size` bytes."""


Field = Word | Block | Text


@dataclass(frozen=True, slots=True)
class Count:
    """Takes one from the word there, atomically. If that is zero, it traps instead."""

    address: int


@dataclass(frozen=True, slots=True)
class Record:
    """Puts `header` and then the fields in the ring.

    Room is reserved by adding the size to `Board.head` atomically, unless that would put it more
    than `Board.capacity` beyond `Board.tail`. The record starts at the old head modulo the
    capacity, and may run on past the ring's end. The room is all zeros. The header is stored last,
    with release order; after a doubt, `header | VOID` is.
    """

    header: int
    fields: tuple[Field, ...]
    overflows: int | None = None
    """A word to add one to, atomically, if there is no room. Without it, that is a doubt."""
    mark: Node | None = None
    """The address of a word that is set to the new head, just before the header is stored."""

    @property
    def size(self) -> int:
        return 8 + sum(field.size for field in self.fields)


VOID = 1 << 31


@dataclass(frozen=True, slots=True)
class Script:
    """If `traps` is not zero, it traps. Otherwise, if `when` is not, it has its effect."""

    traps: Node
    when: Node = FALSE
    effect: Count | Record | None = None


class Board(NamedTuple):
    """Addresses in the memory that the probes of a process share with the tracer."""

    head: int
    tail: int
    ring: int
    capacity: int
    """A power of two."""
    ranges: int
    """A word that counts the readable ranges, and then the start and end of each, in order.

    The tracer rewrites them while probes run, so a search must end whatever it finds.
    """
    missed: int
    """A word that is set to an address which was not in them, before the trap."""
