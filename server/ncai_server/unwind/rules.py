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

    def sp_from(self, fp: int, abi: FrameAbi) -> int | None:
        """The frame's own stack pointer, if it keeps its frame pointer at a frame record."""
        own, usual = self.saved, abi.chained.saved
        if self.expression or self.base != abi.sp or abi.fp not in own or abi.pc not in own:
            return None
        is_record = own[abi.pc] - own[abi.fp] == usual[abi.pc] - usual[abi.fp]
        return fp - own[abi.fp] - self.offset if is_record else None

    def is_in_link(self, abi: FrameAbi) -> bool:
        """Whether the return address is still in the link register."""
        ops = self.computed.get(abi.pc, ())
        return len(ops) == 1 and ops[0].code == dw.OP_REGX and ops[0].a == abi.link


def guessed(layout: Layout, guess: Guess, abi: FrameAbi, complete: bool = False) -> Rule:
    computed = {} if abi.pc in layout.saved else _still_linked(abi)
    return Rule(*layout, computed, complete=complete, guess=guess)


def leading_to(
    abi: FrameAbi, own_sp: int, pc: int, sp: int, fp: int | None, guess: Guess | None = None
) -> Rule:
    """For one frame only, whose caller is already known."""

    def value(number: int) -> Sequence[Op]:
        return Op(dw.OP_CONSTU, number), Op(dw.OP_STACK_VALUE)

    known = {abi.pc: value(pc), abi.fp: value(fp or 0)}
    return Rule(abi.sp, sp - abi.sp_offset - own_sp, {}, known, complete=False, guess=guess)


def of_go(frame: GoFrame, abi: FrameAbi) -> Rule:
    """Go has no callee-saved registers."""
    base, offset, saved = abi.just_called
    if abi.link is not None and frame.size:
        # It keeps the link register at the very bottom of its frame.
        saved = {abi.pc: -offset - frame.size}
    computed = {} if abi.pc in saved else _still_linked(abi)
    return Rule(
        base, offset + frame.size, saved, computed, outermost=frame.outermost, complete=False
    )


def inferred(shape: Inferred, abi: FrameAbi) -> Rule:
    computed: dict[int, Sequence[Op]] = {
        dwarf: (Op(dw.OP_BREGX, *slot),) for dwarf, slot in shape.slots.items()
    }
    if abi.link is not None and abi.pc not in computed:
        computed |= {abi.pc: computed[abi.link]} if abi.link in computed else _still_linked(abi)
    return Rule(
        *shape.address,
        saved=abi.just_called.saved,
        computed=computed,
        expression=(Op(dw.OP_BREGX, *shape.address), Op(dw.OP_DEREF)) if shape.indirect else (),
        complete=shape.complete,
        guess="code",
    )


def _still_linked(abi: FrameAbi) -> dict[int, Sequence[Op]]:
    """For a function that has left its return address where the call put it."""
    return {abi.pc: (Op(dw.OP_REGX, abi.link),)}
