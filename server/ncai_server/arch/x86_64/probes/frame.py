"""Where instrumentation keeps the program's registers, and how they are got back.

The sp goes down past the red zone and a slot for each register. Only the registers that are used
are saved. The sp's own slot has the flags, as `lahf` and `seto` give them: `popf` alone would take
longer than a whole probe, and nothing here changes any other flag.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ncai_server.arch.frames import Read
from ncai_server.arch.ir import MASK
from ncai_server.arch.machine import Context
from ncai_server.arch.x86_64.probes.assembler import NAMES, RAX, RSP, Assembler, At

_RED_ZONE = 128
_SLOTS = 8 * len(NAMES)
RANGE_START, RANGE_END = At(RSP, _SLOTS), At(RSP, _SLOTS + 8)
DEPTH = _SLOTS + 16 + _RED_ZONE

_FLAGS = RSP
_FLAGS_TO_AX = b"\x9f\x0f\x90\xc0"  # lahf; seto al
_AX_TO_FLAGS = b"\x04\x7f\x9e"  # add al, 127; sahf
_LOW_FLAGS, _OVERFLOW_BIT = 0xD5, 11


class Progress(Enum):
    NONE = auto()
    COUNTING = auto()
    """Done if the zero flag is set."""
    RESERVING = auto()
    """Reserved if the zero flag is set."""
    RESERVED = auto()
    DONE = auto()


class State(NamedTuple):
    """What holds from an offset in the code on."""

    offset: int
    saved: Sequence[int] | None
    """The slots that are filled. None if the sp is the program's."""
    progress: Progress = Progress.NONE


def slot(register: int) -> At:
    return At(RSP, 8 * register)


def save(code: Assembler, others: Sequence[int]) -> Iterator[State]:
    """The flags, rax and the others. Until the last is stored, only rax changes."""
    yield State(len(code), None)
    code.address(RSP, At(RSP, -DEPTH))
    yield State(len(code), ())
    code.store(slot(RAX), RAX)
    yield State(len(code), (RAX,))
    code.raw(_FLAGS_TO_AX)
    code.store(slot(_FLAGS), RAX, 4)
    for register in others:
        code.store(slot(register), register)


def all_slots(others: Sequence[int]) -> Sequence[int]:
    return (RAX, _FLAGS, *others)


def restore(code: Assembler, others: Sequence[int]) -> None:
    """The slots hold until its last instruction has run."""
    for register in others:
        code.move(register, slot(register))
    code.widen(RAX, slot(_FLAGS), 4)
    code.raw(_AX_TO_FLAGS)
    code.move(RAX, slot(RAX))
    code.address(RSP, At(RSP, DEPTH))


def unwind(context: Context, read: Read, saved: Sequence[int]) -> None:
    """Does to a stopped thread what `restore` would."""
    sp = context.sp
    slots = read(sp, 8 * max(saved) + 8) if saved else b""
    for register in saved:
        value = int.from_bytes(slots[8 * register : 8 * register + 8], "little")
        if register == _FLAGS:
            others = context.get("eflags") & ~(_LOW_FLAGS | 1 << _OVERFLOW_BIT)
            context.set("eflags", others | value >> 8 & _LOW_FLAGS | (value & 1) << _OVERFLOW_BIT)
        else:
            context.set(NAMES[register], value)
    context.set("rsp", sp + DEPTH & MASK)
