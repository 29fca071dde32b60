"""How to get from a frame to its caller, as a plain value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ncai_server.arch.frames import FrameAbi, Inferred, Layout
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.operations import Op
from ncai_server.symbols.go import GoFrame

Guess = Literal["code", "framePointer", "runtime"]


@dataclass(frozen=True, slots=True)
class Rule:
    base: int
    offset: int
    """The frame's address, its CFA, is register `base` plus this, unless `expression` gives it."""
    saved: Mapping[int, int]
    """Where the caller's registers are, from the frame's address. The pc is the return address."""
    computed: Mapping[int, Sequence[Op]] = field(default_factory=dict)
    """The locations of those that are anywhere else."""
    expression: Sequence[Op] = ()
    signal: bool = False
    outermost: bool = False
    complete: bool = True
    """The callee-saved registers that it does not mention still hold the caller's values."""
    guess: Guess | None = None
    """What it was worked out from, for want of call frame information."""

    def is_plain(self, abi: FrameAbi) -> bool:
        """Whether the return address is at a fixed offset from the sp or the frame pointer."""
        direct = not self.expression and not self.signal and abi.pc in self.saved
        return direct and (self.base == abi.sp or self.base == abi.fp)


def guessed(layout: Layout, guess: Guess, complete: bool = False) -> Rule:
    return Rule(layout.base, layout.offset, layout.saved, complete=complete, guess=guess)


def leading_to(
    abi: FrameAbi, own_sp: int, pc: int, sp: int, fp: int | None, guess: Guess | None = None
) -> Rule:
    """For one frame only, whose caller is already known."""

    def value(number: int) -> Sequence[Op]:
        return Op(dw.OP_CONSTU, number), Op(dw.OP_STACK_VALUE)

    known = {abi.pc: value(pc), abi.fp: value(fp or 0)}
    return Rule(abi.sp, sp - own_sp, {}, known, complete=False, guess=guess)


def of_go(frame: GoFrame, abi: FrameAbi) -> Rule:
    """Go has no callee-saved registers."""
    base, offset, saved = abi.just_called
    return Rule(base, offset + frame.size, saved, outermost=frame.outermost, complete=False)


def inferred(shape: Inferred, abi: FrameAbi) -> Rule:
    return Rule(
        *shape.address,
        saved=abi.just_called.saved,
        computed={dwarf: (Op(dw.OP_BREGX, *slot),) for dwarf, slot in shape.slots.items()},
        expression=(Op(dw.OP_BREGX, *shape.address), Op(dw.OP_DEREF)) if shape.indirect else (),
        complete=shape.complete,
        guess="code",
    )
