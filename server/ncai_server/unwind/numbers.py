"""The values on a DWARF expression's stack, and their arithmetic."""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ncai_server.symbols.dwarf import constants as dw

ByteOrder = Literal["little", "big"]
_FLOATS = {4: "f", 8: "d"}


class Unavailable(Exception):
    """The value cannot be known. The message says why, in words for the user."""


class Kind(NamedTuple):
    size: int
    encoding: Literal["generic", "signed", "unsigned", "float"]
    """Generic is DWARF's word: signed in a division or comparison, unsigned elsewhere."""


class Number(NamedTuple):
    value: Any
    kind: Kind

    @property
    def signed(self) -> Any:
        if self.kind.encoding != "generic":
            return self.value
        return _wrap(self.value, self.kind.size, signed=True)

    def pack(self, order: ByteOrder) -> bytes:
        if self.kind.encoding == "float":
            return _pack_float(self.value, self.kind, order)
        return int(self.value).to_bytes(self.kind.size, order, signed=self.value < 0)


def number(value: Any, kind: Kind) -> Number:
    """Wraps or rounds the value, as the target's arithmetic would."""
    if kind.encoding == "float":
        return unpack(_pack_float(value, kind, "little"), kind, "little")
    return Number(_wrap(int(value), kind.size, kind.encoding == "signed"), kind)


def unpack(data: bytes, kind: Kind, order: ByteOrder) -> Number:
    """Takes the low bytes of a register that is wider than the kind."""
    data = data[: kind.size] if order == "little" else data[-kind.size :]
    if kind.encoding == "float":
        layout = _float_format(kind, order)
        if len(data) < kind.size:
            raise Unavailable("its DWARF expression is malformed")
        return Number(struct.unpack(layout, data)[0], kind)
    return number(int.from_bytes(data, order), kind)


def _wrap(value: int, size: int, signed: bool) -> int:
    bits = size * 8
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits) if signed else value


def _float_format(kind: Kind, order: ByteOrder) -> str:
    if kind.size not in _FLOATS:
        raise Unavailable(f"it is computed in {kind.size}-byte floating point")
    return ("<" if order == "little" else ">") + _FLOATS[kind.size]


def _pack_float(value: float, kind: Kind, order: ByteOrder) -> bytes:
    try:
        return struct.pack(_float_format(kind, order), value)
    except OverflowError:
        return _pack_float(math.copysign(math.inf, value), kind, order)


def _divide(a: Number, b: Number) -> Any:
    if a.kind.encoding == "float":
        return a.value / b.value
    quotient = abs(a.signed) // abs(b.signed)
    return quotient if (a.signed < 0) == (b.signed < 0) else -quotient


def _remainder(a: Number, b: Number) -> Any:
    remainder = abs(a.value) % abs(b.value)
    return -remainder if a.value < 0 else remainder


def _distance(a: Number, b: Number) -> int:
    return min(_wrap(b.value, b.kind.size, signed=False), a.kind.size * 8)


UNARY: dict[int, Callable[[Number], Any]] = {
    dw.OP_ABS: lambda a: abs(a.signed),
    dw.OP_NEG: lambda a: -a.value,
    dw.OP_NOT: lambda a: ~a.value,
}
BINARY: dict[int, Callable[[Number, Number], Any]] = {
    dw.OP_AND: lambda a, b: a.value & b.value,
    dw.OP_OR: lambda a, b: a.value | b.value,
    dw.OP_XOR: lambda a, b: a.value ^ b.value,
    dw.OP_PLUS: lambda a, b: a.value + b.value,
    dw.OP_MINUS: lambda a, b: a.value - b.value,
    dw.OP_MUL: lambda a, b: a.value * b.value,
    dw.OP_DIV: _divide,
    dw.OP_MOD: _remainder,
    dw.OP_SHL: lambda a, b: a.value << _distance(a, b),
    dw.OP_SHR: lambda a, b: _wrap(a.value, a.kind.size, signed=False) >> _distance(a, b),
    dw.OP_SHRA: lambda a, b: _wrap(a.value, a.kind.size, signed=True) >> _distance(a, b),
}
COMPARISONS: dict[int, Callable[[Any, Any], bool]] = {
    dw.OP_EQ: operator.eq,
    dw.OP_GE: operator.ge,
    dw.OP_GT: operator.gt,
    dw.OP_LE: operator.le,
    dw.OP_LT: operator.lt,
    dw.OP_NE: operator.ne,
}
