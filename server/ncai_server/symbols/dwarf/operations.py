"""DWARF expressions as plain values, which need no further help from libdw."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_int, c_size_t, c_ssize_t, c_uint64
from typing import Any, NamedTuple

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.libdw import RawAttribute, RawBlock, RawDie, RawOp

_ATTRIBUTE, _OP, _WORD = POINTER(RawAttribute), POINTER(RawOp), POINTER(c_uint64)
_OPS = (POINTER(_OP), POINTER(c_size_t))
_dw = libdw.Functions(
    dwarf_getlocation_addr=(c_int, _ATTRIBUTE, c_uint64, *_OPS, c_size_t),
    dwarf_getlocations=(c_ssize_t, _ATTRIBUTE, c_ssize_t, _WORD, _WORD, _WORD, *_OPS),
    dwarf_getlocation=(c_int, _ATTRIBUTE, *_OPS),
    dwarf_getlocation_attr=(c_int, _ATTRIBUTE, _OP, _ATTRIBUTE),
    dwarf_getlocation_die=(c_int, _ATTRIBUTE, _OP, POINTER(RawDie)),
    dwarf_formaddr=(c_int, _ATTRIBUTE, _WORD),
    dwarf_formudata=(c_int, _ATTRIBUTE, _WORD),
    dwarf_formblock=(c_int, _ATTRIBUTE, POINTER(RawBlock)),
)

_STANDARD = {
    dw.OP_GNU_PUSH_TLS_ADDRESS: dw.OP_FORM_TLS_ADDRESS,
    dw.OP_GNU_IMPLICIT_POINTER: dw.OP_IMPLICIT_POINTER,
    dw.OP_GNU_ENTRY_VALUE: dw.OP_ENTRY_VALUE,
    dw.OP_GNU_CONST_TYPE: dw.OP_CONST_TYPE,
    dw.OP_GNU_REGVAL_TYPE: dw.OP_REGVAL_TYPE,
    dw.OP_GNU_DEREF_TYPE: dw.OP_DEREF_TYPE,
    dw.OP_GNU_CONVERT: dw.OP_CONVERT,
    dw.OP_GNU_REINTERPRET: dw.OP_REINTERPRET,
    dw.OP_GNU_ADDR_INDEX: dw.OP_ADDRX,
    dw.OP_GNU_CONST_INDEX: dw.OP_CONSTX,
}
_SIGNED = frozenset(
    {dw.OP_CONST1S, dw.OP_CONST2S, dw.OP_CONST4S, dw.OP_CONST8S, dw.OP_CONSTS, dw.OP_FBREG}
    | {dw.OP_SKIP, dw.OP_BRA, *range(dw.OP_BREG0, dw.OP_BREG31 + 1)}
)
_SIGNED_SECOND = frozenset({dw.OP_BREGX, dw.OP_IMPLICIT_POINTER})
_REFERENCES = frozenset(
    {dw.OP_IMPLICIT_POINTER, dw.OP_GNU_PARAMETER_REF, dw.OP_GNU_VARIABLE_VALUE}
    | {dw.OP_CALL2, dw.OP_CALL4, dw.OP_CALL_REF}
)
_DEEPEST = 4
_NOWHERE = (1 << 64) - 2
"""In no entry of a list. libdw takes the highest address to mean all of them."""


class Op(NamedTuple):
    """GNU operations have the codes that DWARF 5 gave them, and signed operands are signed.

    addrx and constx arrive as addr and constu. Operands that are not plain numbers:

    - implicit_value: `a` is bytes
    - entry_value: `a` is the inner operations
    - const_type: `a` is the type's Die and `b` bytes
    - regval_type, deref_type: `b` is the type's Die
    - convert, reinterpret: `a` is the type's Die, or None for the generic type
    - implicit_pointer, GNU_parameter_ref, GNU_variable_value and the calls: `a` is a Die
    """

    code: int
    a: Any = 0
    b: Any = 0
    offset: int = 0
    """In the encoded expression. A skip or bra goes to `offset + 3 + a`."""


Ops = tuple[Op, ...]


class Location(NamedTuple):
    low: int
    high: int
    ops: Ops


class _UndecodableError(Exception):
    pass


def operations(raw: Any, count: int) -> Ops:
    """From an array of `RawOp` that refers to nothing else, as in call frame information."""
    return tuple(_plain(raw[index]) for index in range(count))


def locations(attribute: RawAttribute, wrap: Callable[[RawDie], object]) -> list[Location]:
    """What cannot be decoded is left out, so that it reads as having no location."""
    base, low, high = c_uint64(), c_uint64(), c_uint64()
    raw, count = _OP(), c_size_t()
    decoder = _Decoder(attribute, wrap)
    found, at = [], 0
    while (at := _dw.dwarf_getlocations(attribute, at, base, low, high, raw, count)) > 0:
        try:
            found.append(Location(low.value, high.value, decoder.decode(raw, count.value)))
        except _UndecodableError:
            continue
    return found


def location_at(attribute: RawAttribute, pc: int | None, wrap: Callable[[RawDie], object]) -> Ops:
    """libdw keeps each expression that it decodes, and a list may have thousands."""
    raw, count = _OP(), c_size_t()
    if _dw.dwarf_getlocation_addr(attribute, _NOWHERE if pc is None else pc, raw, count, 1) <= 0:
        return ()
    try:
        return _Decoder(attribute, wrap).decode(raw, count.value)
    except _UndecodableError:
        return ()


def block_of(attribute: RawAttribute) -> bytes | None:
    block = RawBlock()
    if _dw.dwarf_formblock(attribute, block):
        return None
    return ctypes.string_at(block.data, block.length)


def _plain(raw: RawOp) -> Op:
    code, a, b = _STANDARD.get(raw.atom, raw.atom), raw.number, raw.number2
    if code in _SIGNED:
        a -= a >> 63 << 64
    elif code in _SIGNED_SECOND:
        b -= b >> 63 << 64
    return Op(code, a, b, raw.offset)


class _Decoder(NamedTuple):
    attribute: RawAttribute
    wrap: Callable[[RawDie], object]
    depth: int = 0

    def decode(self, raw: Any, count: int) -> Ops:
        return tuple(self._resolve(raw[index]) for index in range(count))

    def _resolve(self, raw: RawOp) -> Op:
        op = _plain(raw)
        match op.code:
            case dw.OP_ADDRX:
                return op._replace(code=dw.OP_ADDR, a=self._word(raw, _dw.dwarf_formaddr))
            case dw.OP_CONSTX:
                return op._replace(code=dw.OP_CONSTU, a=self._word(raw, _dw.dwarf_formudata))
            case dw.OP_IMPLICIT_VALUE:
                return op._replace(a=self._bytes(raw), b=0)
            case dw.OP_ENTRY_VALUE:
                return op._replace(a=self._inner(raw), b=0)
            case dw.OP_CONST_TYPE:
                return op._replace(a=self._die(raw), b=self._bytes(raw))
            case dw.OP_REGVAL_TYPE | dw.OP_DEREF_TYPE:
                return op._replace(b=self._die(raw))
            case dw.OP_CONVERT | dw.OP_REINTERPRET:
                return op._replace(a=self._die(raw) if op.a else None)
        return op._replace(a=self._die(raw)) if op.code in _REFERENCES else op

    def _operand(self, raw: RawOp) -> RawAttribute:
        operand = RawAttribute()
        _require(_dw.dwarf_getlocation_attr(self.attribute, raw, operand) == 0)
        return operand

    def _word(self, raw: RawOp, read: Any) -> int:
        word = c_uint64()
        _require(read(self._operand(raw), word) == 0)
        return word.value

    def _bytes(self, raw: RawOp) -> bytes | None:
        block = block_of(self._operand(raw))
        _require(block is not None)
        return block

    def _inner(self, raw: RawOp) -> Ops:
        inner, count = _OP(), c_size_t()
        _require(self.depth < _DEEPEST)
        _require(_dw.dwarf_getlocation(self._operand(raw), inner, count) == 0)
        return self._replace(depth=self.depth + 1).decode(inner, count.value)

    def _die(self, raw: RawOp) -> object:
        die = RawDie()
        _require(_dw.dwarf_getlocation_die(self.attribute, raw, die) == 0)
        return self.wrap(die)


def _require(condition: bool) -> None:
    if not condition:
        raise _UndecodableError
