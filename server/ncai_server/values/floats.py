"""Floating-point formats: to and from Python's floats, and to the shortest exact text."""

import math
import struct
from typing import NamedTuple

from ncai_server.arch.registers import ByteOrder as ByteOrder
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
        return 16 if self is PAIR else (1 + self.exponent_bits + self.stored) // 8


HALF, BRAIN, SINGLE, DOUBLE = Format(5, 11), Format(8, 8), Format(8, 24), Format(11, 53)
X87, QUAD = Format(15, 64, explicit=True), Format(15, 113)
PAIR = Format(11, 106)
"""The sum of two doubles, the larger first."""

_LONG_DOUBLES = {"x87": X87, "pair": PAIR}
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
            name = type.plain.name
            if "128" in name:
                return PAIR if "ibm" in name else QUAD
            return _LONG_DOUBLES.get(type.plain.long_double, QUAD)
    raise NoValue(f"{type.name} is in an unknown floating-point format")


def decode(format: Format, data: bytes, order: ByteOrder = "little") -> float:
    """The nearest double."""
    data = _reordered(format, data, order)
    if native := _NATIVE.get(format):
        number: float = native.unpack(data)[0]
        return number
    from ncai_server.values import exact_floats

    exact = exact_floats.exact(format, data)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def encode(format: Format, number: float, order: ByteOrder = "little") -> bytes:
    return _reordered(format, _encoded(format, number), order)


def _reordered(format: Format, data: bytes, order: ByteOrder) -> bytes:
    """From that order to little-endian, or back."""
    if order == "little":
        return data
    return data[:8][::-1] + data[8:][::-1] if format is PAIR else data[::-1]


def _encoded(format: Format, number: float) -> bytes:
    if format is PAIR:
        return _NATIVE[DOUBLE].pack(number) + bytes(DOUBLE.size)
    if format is DOUBLE:
        return _NATIVE[DOUBLE].pack(number)
    leading = format.explicit << format.precision - 1
    special = (1 << format.exponent_bits) - 1 << format.stored | leading
    if math.isnan(number):
        magnitude = special | 1 << format.precision - 2
    elif math.isinf(number):
        magnitude = special
    else:
        from ncai_server.values import exact_floats

        magnitude = min(exact_floats.rounded(format, abs(number)), special)
    sign = (math.copysign(1, number) < 0) << 8 * format.size - 1
    return (sign | magnitude).to_bytes(format.size, "little")


def spell(format: Format, data: bytes, order: ByteOrder = "little") -> str:
    """With the fewest digits that give the same bits back."""
    data = _reordered(format, data, order)
    if format is DOUBLE:
        return _short(decode(format, data))
    from ncai_server.values import exact_floats

    exact = exact_floats.exact(format, data)
    return _short(exact) if isinstance(exact, float) else exact_floats.shortest(format, exact)


def _short(number: float) -> str:
    return repr(number).removesuffix(".0")
