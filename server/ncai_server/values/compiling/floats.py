"""Floats, by integer operations on their bits: a probe leaves the floating-point unit alone."""

import math
from collections.abc import Callable

from ncai_server.arch import ir
from ncai_server.values import floats
from ncai_server.values.compiling import nodes
from ncai_server.values.compiling.nodes import binary
from ncai_server.values.compiling.operands import Word
from ncai_server.values.compiling.places import bits_of
from ncai_server.values.expressions.arithmetic import Number
from ncai_server.values.expressions.operands import domain_of
from ncai_server.values.types import Kind

_FORMATS = {32: floats.SINGLE, 64: floats.DOUBLE}

Test = Callable[[str, Number], object]
"""What the interpreter makes of a comparison between that number and some constant."""


def magnitude(word: Word) -> ir.Node:
    return nodes.extend(word.node, bits_of(word.type) - 1, signed=False)


def negated(word: Word) -> ir.Node:
    return binary("xor", word.node, 1 << bits_of(word.type) - 1)


def widened(single: Word) -> ir.Node:
    """As a double. A subnormal number is a doubt."""
    size, shift = magnitude(single), floats.DOUBLE.stored - floats.SINGLE.stored
    rebias = floats.DOUBLE.bias - floats.SINGLE.bias << floats.DOUBLE.stored
    # Twice the difference takes the highest exponent, of infinities and NaNs, to the highest.
    raised = nodes.choice(
        binary("ult", size, _infinity(32)), ir.Const(rebias), ir.Const(2 * rebias)
    )
    unsigned = nodes.choice(
        binary("ult", size, 1 << floats.SINGLE.stored),
        nodes.choice(size, nodes.DOUBT, ir.FALSE),
        nodes.add(binary("shl", size, shift), raised),
    )
    return binary("or", unsigned, binary("shl", binary("shr", single.node, 31), 63))


def compared(name: str, left: Word, right: Word) -> ir.Node:
    if left.type.kind is not right.type.kind:
        raise ir.UnfitError("it compares a float with an integer that is not a constant")
    if bits_of(left.type) < bits_of(right.type):
        left = Word(right.type, widened(left))
    elif bits_of(left.type) > bits_of(right.type):
        right = Word(left.type, widened(right))
    limit = _infinity(bits_of(left.type))
    # Not `both`: a NaN on the left must not hide a fault on the right.
    ordered = binary("and", *(binary("ule", magnitude(each), limit) for each in (left, right)))
    outcome = nodes.comparison(name, _rank(left), _rank(right), signed=True)
    return nodes.choice(ordered, outcome, nodes.const(name == "!="))


def against_constant(name: str, word: Word, test: Test) -> ir.Node:
    """For a float, or an integer that is compared with one.

    Within a run of words whose numbers are in order, those that pass are a run too. Its ends are
    found by asking the interpreter, so every rounding is the interpreter's own.
    """
    if name == "!=":
        return nodes.negation(against_constant("==", word, test))
    passing: ir.Node | None = None
    for low, high, number in _runs(word):
        for each in ("<=", ">=") if name == "==" else (name,):
            low, high = _narrowed(low, high, each, number, test)
        if low <= high:
            inside = nodes.within(word.node, low, high)
            passing = inside if passing is None else nodes.either(passing, inside)
    return passing or nodes.after(word.node, ir.FALSE)


def _runs(word: Word) -> list[tuple[int, int, Callable[[int], Number]]]:
    bits = bits_of(word.type)
    if word.type.kind is not Kind.FLOAT:
        is_unsigned = bits == 64 and not domain_of(word.type).signed
        low = 0 if is_unsigned else -1 << 63
        return [(low, low + ir.MASK, int)]

    def number(pattern: int) -> float:
        return floats.decode(_FORMATS[bits], pattern.to_bytes(bits // 8, "little"))

    return [(sign, sign + _infinity(bits), number) for sign in (0, 1 << bits - 1)]


def _narrowed(
    low: int, high: int, name: str, number: Callable[[int], Number], test: Test
) -> tuple[int, int]:
    if low > high:
        return low, high
    first, last = bool(test(name, number(low))), bool(test(name, number(high)))
    if first == last:
        return (low, high) if first else (1, 0)
    before, beyond = low, high
    while beyond - before > 1:
        middle = (before + beyond) // 2
        if bool(test(name, number(middle))) == first:
            before = middle
        else:
            beyond = middle
    return (low, before) if first else (beyond, high)


def _rank(word: Word) -> ir.Node:
    """A signed integer that is ordered as the float is. Both zeros have the same."""
    size, sign = magnitude(word), binary("shr", word.node, bits_of(word.type) - 1)
    return nodes.choice(sign, binary("sub", 0, size), size)


def _infinity(bits: int) -> int:
    return int.from_bytes(floats.encode(_FORMATS[bits], math.inf, "little"), "little")
