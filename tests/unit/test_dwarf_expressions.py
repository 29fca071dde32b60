"""The DWARF expression machine, on what compilers rarely emit and on what none should."""

import pytest

from ncai_server.arch.x86_64.registers import X86_64
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.operations import Op
from ncai_server.unwind import expressions
from ncai_server.unwind.expressions import Computed, InMemory, InRegister, Piece, Unavailable

WORD = 1 << 64
RBX, RAX = 3, 0


class Frame(expressions.Context):
    arch = X86_64
    bias = 0x1000

    def register(self, dwarf):
        return (0x500).to_bytes(8, "little") if dwarf == RBX else None

    def read(self, address, size):
        return bytes(range(1, 9))[:size] if address == 0x508 else b""


def program(*steps):
    """An integer is an opcode, and a tuple has operands too. Each is given three bytes."""
    ops = (Op(*step) if isinstance(step, tuple) else Op(step) for step in steps)
    return [op._replace(offset=3 * index) for index, op in enumerate(ops)]


def push(*values):
    return [(dw.OP_CONSTS, value) for value in values]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([*push(-7, 2), dw.OP_DIV], -3),
        ([*push(-7, 4), dw.OP_MOD], 1),
        ([*push(-8, 1), dw.OP_SHRA], -4),
        ([*push(-8, 60), dw.OP_SHR], 15),
        ([*push(1, -1), dw.OP_SHL], 0),
        ([*push(-1, 0), dw.OP_LT], 1),
        ([*push(-5), dw.OP_ABS], 5),
        ([*push(1, 2, 3), dw.OP_ROT], 2),
        ([*push(1, 2, 3), dw.OP_ROT, (dw.OP_PICK, 2)], 3),
        ([*push(5, 1), (dw.OP_BRA, 3), dw.OP_NEG], 5),
        ([*push(5, 0), (dw.OP_BRA, 3), dw.OP_NEG], -5),
        ([(dw.OP_ADDR, 0x10)], 0x1010),
        ([(dw.OP_BREG0 + RBX, 8), (dw.OP_DEREF_SIZE, 2)], 0x0201),
    ],
)
def test_arithmetic_is_the_targets(steps, expected):
    assert expressions.compute(program(*steps), Frame()) == expected % WORD


def test_a_lost_piece_leaves_the_others():
    steps = [dw.OP_REG0 + RBX, (dw.OP_PIECE, 4), (dw.OP_BREG0 + RAX, 0), (dw.OP_PIECE, 2)]
    steps += [(dw.OP_PIECE, 1), *push(7), dw.OP_STACK_VALUE, (dw.OP_BIT_PIECE, 3, 1)]
    steps += [*push(0x40), (dw.OP_PIECE, 8)]
    assert expressions.locate(program(*steps), Frame()) == [
        Piece(InRegister(RBX), 32),
        Piece(None, 16),
        Piece(None, 8),
        Piece(Computed((7).to_bytes(8, "little")), 3, 1),
        Piece(InMemory(0x40), 64),
    ]


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([(dw.OP_SKIP, -3)], "does not end"),
        ([dw.OP_PLUS], "malformed"),
        ([dw.OP_NOP, (dw.OP_SKIP, -5)], "malformed"),
        ([*push(1, 0), dw.OP_DIV], "divides by zero"),
        ([*push(1), dw.OP_DEREF], "0x1 is not mapped"),
        ([(dw.OP_BREG0 + RAX, 0)], "rax is not saved"),
        ([(dw.OP_FBREG, 0)], "base is not known"),
        ([0xFF], "operation 0xff"),
    ],
)
def test_what_cannot_be_computed_says_why(steps, why):
    with pytest.raises(Unavailable, match=why):
        expressions.locate(program(*steps), Frame())
