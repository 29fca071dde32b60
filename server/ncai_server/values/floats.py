"""Floating-point formats: to and from Python's floats, and to the shortest exact text."""

import math
import struct
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from ncai_server.values.target import NoValue
from ncai_server.values.types import Type


class Format(NamedTuple):
    exponent_bits: int
    precision: int
    """With the leading bit."""
    explicit: bool = False
    """Whether the leading bit is stored."""

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def stored(self) -> int:
        return self.precision - (not self.explicit)

    @property
    def size(self) -> int:
        """In bytes, without padding."""
        return (1 + self.exponent_bits + self.stored) // 8


HALF, BRAIN, SINGLE, DOUBLE = Format(5, 11), Format(8, 8), Format(8, 24), Format(11, 53)
X87, QUAD = Format(15, 64, explicit=True), Format(15, 113)

_NATIVE = {SINGLE: struct.Struct("<f"), DOUBLE: struct.Struct("<d")}


def format_of(type: Type) -> Format:
    """DWARF gives only a size, so formats of one size are told apart by name."""
    match type.size:
        case 8:
            return DOUBLE
        case 4:
            return SINGLE
        case 2:
            return BRAIN if "bf16" in type.plain.name else HALF
        case 10 | 12 | 16:
            return QUAD if "128" in type.plain.name else X87
    raise NoValue(f"{type.name} is in an unknown floating-point format")


def decode(format: Format, data: bytes) -> float:
    """The nearest double."""
    if native := _NATIVE.get(format):
        number: float = native.unpack(data)[0]
        return number
    exact = _exact(format, data)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def encode(format: Format, number: float) -> bytes:
    if format is DOUBLE:
        return _NATIVE[DOUBLE].pack(number)
    leading = format.explicit << format.precision - 1
    special = (1 << format.exponent_bits) - 1 << format.stored | leading
    if math.isnan(number):
        magnitude = special | 1 << format.precision - 2
    elif math.isinf(number):
        magnitude = special
    else:
        magnitude = min(_rounded(format, Fraction(abs(number))), special)
    sign = (math.copysign(1, number) < 0) << 8 * format.size - 1
    return (sign | magnitude).to_bytes(format.size, "little")


def spell(format: Format, data: bytes) -> str:
    """With the fewest digits that give the same bits back."""
    exact = decode(format, data) if format is DOUBLE else _exact(format, data)
    if isinstance(exact, float):
        return repr(exact).removesuffix(".0")
    bits = _rounded(format, abs(exact))
    for digits in range(1, 40):
        short = Context(prec=digits).divide(Decimal(exact.numerator), Decimal(exact.denominator))
        if _rounded(format, abs(Fraction(short))) == bits:
            break
    return f"{short:f}" if -5 < short.adjusted() < 16 else f"{short:e}"


def _exact(format: Format, data: bytes) -> Fraction | float:
    """A float only for zeros, infinities and NaNs."""
    bits = int.from_bytes(data[: format.size], "little")
    sign = -1 if bits >> 8 * format.size - 1 else 1
    top, leading = (1 << format.exponent_bits) - 1, 1 << format.precision - 1
    exponent, significand = bits >> format.stored & top, bits & (1 << format.stored) - 1
    if exponent == top:
        return math.nan if significand & leading - 1 else sign * math.inf
    if exponent and not format.explicit:
        significand |= leading
    if not significand:
        return sign * 0.0
    return sign * Fraction(significand, leading) * Fraction(2) ** (max(exponent, 1) - format.bias)


def _rounded(format: Format, number: Fraction) -> int:
    """The exponent and significand nearest to a number that is not negative."""
    if not number:
        return 0
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    exponent = max(exponent - (number < Fraction(2) ** exponent), 1 - format.bias)
    leading = 1 << format.precision - 1
    significand = round(number / Fraction(2) ** exponent * leading)
    if significand == 2 * leading:
        significand, exponent = leading, exponent + 1
    biased = exponent + format.bias if significand >= leading else 0
    return biased << format.stored | significand & (1 << format.stored) - 1
