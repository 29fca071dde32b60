"""C's arithmetic on plain numbers.

Signed integers wrap, as with `-fwrapv`. What C leaves undefined beyond that raises `Undefined`,
since CPUs disagree on it and any number would be a guess.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

Number = int | float

_FLOAT = struct.Struct("f")
_INT_BITS = 32


class Undefined(Exception):
    pass


class Domain(NamedTuple):
    """The numbers of an arithmetic type."""

    floating: bool
    bits: int
    signed: bool = True

    def includes(self, number: int) -> bool:
        return number >> (self.bits - self.signed) in ((0, -1) if self.signed else (0,))

    def wrap(self, number: int) -> int:
        half = self.signed << (self.bits - 1)
        return ((number + half) & ((1 << self.bits) - 1)) - half

    def convert(self, number: Number) -> Number:
        if self.floating:
            return _single(number) if self.bits <= 32 else float(number)
        if isinstance(number, int):
            return self.wrap(number)
        if not math.isfinite(number) or not self.includes(int(number)):
            raise Undefined(f"{number} is out of the range of the integer type")
        return int(number)


INT = Domain(False, _INT_BITS)


def promoted(domain: Domain) -> Domain:
    return INT if not domain.floating and domain.bits < _INT_BITS else domain


def common(left: Domain, right: Domain) -> Domain:
    """The usual arithmetic conversions: floating over integer, then wider, then unsigned."""
    return max(promoted(left), promoted(right), key=lambda d: (d.floating, d.bits, not d.signed))


def _single(number: Number) -> float:
    if isinstance(number, int) and (excess := number.bit_length() - 53) > 0:
        # Rounding twice, by way of a double, could land on the wrong side of a tie.
        inexact = number & ((1 << excess) - 1) != 0
        number = ((number >> excess) | inexact) << excess
    try:
        return float(_FLOAT.unpack(_FLOAT.pack(float(number)))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def quotient(left: int, right: int) -> int:
    if right == 0:
        raise Undefined("division by zero")
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    return left - quotient(left, right) * right


def _real_quotient(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


Operation = Callable[[Any, Any], Number]

COMPARISONS: dict[str, Operation] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ON_REALS: dict[str, Operation] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _real_quotient,
}
_ON_INTEGERS: dict[str, Operation] = _ON_REALS | {
    "/": quotient,
    "%": _remainder,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


def comparison(name: str, left: Domain, right: Domain) -> Operation:
    compare, domain = COMPARISONS[name], common(left, right)
    if not domain.floating and (domain.signed or not (left.signed or right.signed)):
        return compare
    convert = domain.convert
    return lambda a, b: compare(convert(a), convert(b))


def calculation(name: str, left: Domain, right: Domain) -> tuple[Domain, Operation] | None:
    """The result's domain and how to get it; None if the operator does not take such operands."""
    if name in ("<<", ">>"):
        return None if left.floating or right.floating else _shift(name, promoted(left))
    domain = common(left, right)
    calculate = (_ON_REALS if domain.floating else _ON_INTEGERS).get(name)
    if calculate is None:
        return None
    convert: Callable[[Any], Number] = domain.convert if domain.floating else domain.wrap
    return domain, lambda a, b: convert(calculate(convert(a), convert(b)))


def _shift(name: str, domain: Domain) -> tuple[Domain, Operation]:
    def shift(number: int, count: int) -> int:
        if not 0 <= count < domain.bits:
            raise Undefined(f"a {domain.bits}-bit number cannot be shifted by {count}")
        return domain.wrap(number << count) if name == "<<" else number >> count

    return domain, shift
