"""Code that looks an address up in the board's table of readable ranges.

Each piece takes the address in rax, and overwrites rcx and rdx. The range that was found last is
kept in the frame, because the loads of one script mostly follow one pointer.
"""

from ncai_server.arch.x86_64.probes import assembler as x86
from ncai_server.arch.x86_64.probes.assembler import RAX, RCX, RDX, Assembler, At, Label, When
from ncai_server.arch.x86_64.probes.frame import RANGE_END, RANGE_START


def forget(code: Assembler) -> None:
    """Must run before any `recall`. It changes no register."""
    code.store_constant(RANGE_END, 0)


def recall(code: Assembler, found: Label) -> None:
    """Jumps, with the range's end in rcx, if the address is in the last one."""
    other = Label()
    code.move(RCX, RANGE_END)
    code.compute(x86.CMP, RAX, RCX)
    code.jump(other, When.NOT_BELOW, short=True)
    code.compute(x86.CMP, RAX, RANGE_START)
    code.jump(found, When.NOT_BELOW, short=True)
    code.bind(other)


def search(code: Assembler, table: int, spare: int, missed: Label) -> None:
    """Leaves the range's end in rcx. The count halves in each round, whatever is in the table."""
    lower, look, inside = Label(), Label(), Label()
    start, end = At(RCX, 8, spare), At(RCX, 16, spare)
    code.constant(RCX, table)
    code.move(RDX, At(RCX))
    code.compute(x86.ADD, RDX, RDX)
    code.bind(lower)
    code.shift(x86.SHR, RDX, 1)
    code.jump(missed, When.EQUAL)
    code.bind(look)
    code.move(spare, RDX)
    code.shift(x86.SHR, spare, 1)
    code.shift(x86.SHL, spare, 4)
    code.compute(x86.CMP, RAX, start)
    code.jump(lower, When.BELOW, short=True)
    code.compute(x86.CMP, RAX, end)
    code.jump(inside, When.BELOW, short=True)
    code.address(RCX, end)
    code.compute_with(x86.SUB, RDX, 1)
    code.shift(x86.SHR, RDX, 1)
    code.jump(look, When.NOT_EQUAL, short=True)
    code.jump(missed)
    code.bind(inside)
    code.move(RDX, start)
    code.move(RCX, end)
    code.store(RANGE_START, RDX)
    code.store(RANGE_END, RCX)


def require_room(code: Assembler, size: int, missed: Label) -> None:
    """For so many bytes before the end in rcx. If they cross it, that is what has been missed."""
    whole = Label()
    code.address(RDX, At(RAX, size))
    code.compute(x86.CMP, RDX, RCX)
    code.jump(whole, When.NOT_ABOVE, short=True)
    code.move(RAX, RCX)
    code.jump(missed)
    code.bind(whole)
