"""Exact arithmetic for the formats that Python lacks. Its imports cost a megabyte."""

from __future__ import annotations

import math
from decimal import Context, Decimal
from fractions import Fraction

from ncai_server.values.floats import DOUBLE, PAIR, Format


def shortest(format: Format, number: Fraction) -> str:
    bits = rounded(format, abs(number))
    for digits in range(1, 40):
        short = Context(prec=digits).divide(Decimal(number.numerator), Decimal(number.denominator))
        if rounded(format, abs(Fraction(short))) == bits:
            break
    return f"{short:f}" if -5 < short.adjusted() < 16 else f"{short:e}"


def exact(format: Format, data: bytes) -> Fraction | float:
    """A float only for zeros, infinities and NaNs."""
    if format is PAIR:
        high, low = exact(DOUBLE, data), exact(DOUBLE, data[DOUBLE.size :])
        return high + low if isinstance(high, Fraction) and low else high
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


def rounded(format: Format, number: Fraction | float) -> int:
    """The exponent and significand nearest to a number that is not negative."""
    if not number:
        return 0
    number = Fraction(number)
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    exponent = max(exponent - (number < Fraction(2) ** exponent), 1 - format.bias)
    leading = 1 << format.precision - 1
    significand = round(number / Fraction(2) ** exponent * leading)
    if significand == 2 * leading:
        significand, exponent = leading, exponent + 1
    biased = exponent + format.bias if significand >= leading else 0
    return biased << format.stored | significand & (1 << format.stored) - 1
