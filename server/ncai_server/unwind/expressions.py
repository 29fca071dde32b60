"""The DWARF expression machine, for call frame rules and variables' locations alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

from ncai_server.arch.registers import Arch
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.operations import Op
from ncai_server.unwind.numbers import BINARY, COMPARISONS, UNARY, Kind, Number, number, unpack
from ncai_server.unwind.numbers import Unavailable as Unavailable

MOST_STEPS = 10_000
_DEEPEST_CALL = 16
_BRANCH_SIZE = 3
_CONSTANTS = range(dw.OP_CONST1U, dw.OP_CONSTS + 1)

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class InMemory:
    address: int


@dataclass(frozen=True, slots=True)
class InRegister:
    dwarf: int


@dataclass(frozen=True, slots=True)
class Computed:
    """A value that is stored nowhere. One from the stack is at least a word wide."""

    data: bytes


@dataclass(frozen=True, slots=True)
class ImplicitPointer:
    """A pointer that was optimised away, though what it pointed to can be described."""

    die: Die
    offset: int


Place = InMemory | InRegister | Computed | ImplicitPointer | None
"""None is for what was optimised out."""


class Piece(NamedTuple):
    place: Place
    bits: int | None = None
    """None if it is the whole object."""
    bit_offset: int = 0
    """Where in its place it starts."""


class Context:
    """What an expression may ask for. A subclass answers what it can; None means unknown."""

    arch: Arch
    bias: int = 0

    def read(self, address: int, size: int) -> bytes:
        """As many of those bytes as are mapped."""
        return b""

    def register(self, dwarf: int) -> bytes | None:
        return None

    def float_in(self, dwarf: int, data: bytes, size: int) -> bytes:
        """From what a register holds, the float of that size in it."""
        return data

    def cfa(self) -> int | None:
        return None

    def frame_base(self) -> int | None:
        return None

    def thread_local(self, offset: int) -> int | None:
        """The address of that offset in this thread's storage for the module."""
        return None

    def entry_value(self, ops: Sequence[Op]) -> bytes | None:
        """What those operations, most often one naming a register, gave on entry."""
        return None

    def parameter(self, die: Die) -> bytes | None:
        """What the caller would have passed for a parameter that the compiler removed."""
        return None

    def variable(self, die: Die) -> bytes | None:
        return None

    def object_address(self) -> int | None:
        return None


def locate(ops: Sequence[Op], context: Context, *pushed: int) -> list[Piece]:
    """Runs a location description. There is at least one piece. Raises Unavailable."""
    if not ops:
        return [Piece(None)]
    machine = _Machine(context, pushed)
    ends = [index for index, op in enumerate(ops) if op.code in (dw.OP_PIECE, dw.OP_BIT_PIECE)]
    if not ends:
        return [Piece(machine.place(ops))]
    pieces, start = [], 0
    for end in ends:
        try:
            place = machine.place(ops[start:end]) if end > start else None
        except Unavailable:
            # The other pieces are no less true for it.
            place = None
        op, start = ops[end], end + 1
        pieces.append(
            Piece(place, op.a * 8) if op.code == dw.OP_PIECE else Piece(place, op.a, op.b)
        )
    return pieces


def compute(ops: Sequence[Op], context: Context, *pushed: int) -> int:
    """Runs an expression for the number that it leaves, such as an address or a frame base."""
    match _Machine(context, pushed).place(ops):
        case InMemory(address):
            return address
        case InRegister(dwarf):
            return int.from_bytes(_register(context, dwarf), context.arch.byte_order)
        case Computed(data):
            return int.from_bytes(data, context.arch.byte_order)
    raise Unavailable("it is optimised out")


def value(ops: Sequence[Op], context: Context) -> bytes:
    """Runs an expression for the bytes of its result, which may be typed: a call site's value."""
    machine = _Machine(context, ())
    match machine.run_checked(ops):
        case None if machine.stack:
            return machine.stack[-1].pack(context.arch.byte_order)
        case InRegister(dwarf):
            return _register(context, dwarf)
        case Computed(data):
            return data
    raise Unavailable("it is optimised out")


class _Machine:
    def __init__(self, context: Context, pushed: Sequence[int]) -> None:
        self._context = context
        self._order = context.arch.byte_order
        self._word = Kind(context.arch.word_size, "generic")
        self._steps = 0
        self.stack = [number(each, self._word) for each in pushed]

    def place(self, ops: Sequence[Op]) -> Place:
        place = self.run_checked(ops)
        if place is None and self.stack:
            return InMemory(number(self.stack.pop().value, self._word).value)
        return place

    def run_checked(self, ops: Sequence[Op]) -> Place:
        try:
            return self._run(ops, 0)
        except ZeroDivisionError:
            raise Unavailable("its DWARF expression divides by zero") from None
        except (IndexError, TypeError, ValueError, OverflowError):
            # The stack ran out, or a float met an operation for integers.
            raise Unavailable("its DWARF expression is malformed") from None

    def _run(self, ops: Sequence[Op], depth: int) -> Place:
        """None if the answer is on the stack."""
        stack, index = self.stack, 0
        while index < len(ops):
            op = ops[index]
            code, index = op.code, index + 1
            self._steps += 1
            if self._steps > MOST_STEPS or depth > _DEEPEST_CALL:
                raise Unavailable(f"its DWARF expression does not end within {MOST_STEPS:,} steps")
            if (result := self._produce(op)) is not None:
                stack.append(result)
            elif dw.OP_REG0 <= code <= dw.OP_REG31 or code == dw.OP_REGX:
                return InRegister(op.a if code == dw.OP_REGX else code - dw.OP_REG0)
            elif code == dw.OP_STACK_VALUE:
                return Computed(stack.pop().pack(self._order))
            elif code == dw.OP_IMPLICIT_VALUE:
                return Computed(op.a)
            elif code == dw.OP_IMPLICIT_POINTER:
                return ImplicitPointer(op.a, op.b)
            elif code in (dw.OP_SKIP, dw.OP_BRA):
                if code == dw.OP_SKIP or stack.pop().value:
                    index = index_at(ops, op.offset + _BRANCH_SIZE + op.a)
            elif code in (dw.OP_CALL2, dw.OP_CALL4, dw.OP_CALL_REF):
                for location in op.a.locations(dw.AT_LOCATION)[:1]:
                    if place := self._run(location.ops, depth + 1):
                        return place
            else:
                self._rearrange(op)
        return None

    def _produce(self, op: Op) -> Number | None:
        """For an operation that pushes one new value, that value."""
        code, stack, context, word = op.code, self.stack, self._context, self._word
        if code == dw.OP_FBREG:
            return number(_known(context.frame_base(), "its frame's base") + op.a, word)
        if dw.OP_BREG0 <= code <= dw.OP_BREG31:
            return number(self._register(code - dw.OP_BREG0, word).value + op.a, word)
        if dw.OP_LIT0 <= code <= dw.OP_LIT31:
            return Number(code - dw.OP_LIT0, word)
        if code in _CONSTANTS:
            return number(op.a, word)
        if code in UNARY:
            operand = stack.pop()
            return number(UNARY[code](operand), operand.kind)
        if code in BINARY:
            right, left = stack.pop(), stack.pop()
            return number(BINARY[code](left, right), left.kind)
        if code in COMPARISONS:
            right, left = stack.pop(), stack.pop()
            return number(COMPARISONS[code](left.signed, right.signed), word)
        match code:
            case dw.OP_CALL_FRAME_CFA:
                return number(_known(context.cfa(), "its frame's address"), word)
            case dw.OP_ADDR:
                return number(op.a + context.bias, word)
            case dw.OP_BREGX:
                return number(self._register(op.a, word).value + op.b, word)
            case dw.OP_PLUS_UCONST:
                operand = stack.pop()
                return number(operand.value + op.a, operand.kind)
            case dw.OP_DEREF:
                return self._load(word.size, word)
            case dw.OP_DEREF_SIZE:
                return self._load(op.a, word)
            case dw.OP_FORM_TLS_ADDRESS:
                address = context.thread_local(stack.pop().value)
                return number(_known(address, "this thread's storage for it"), word)
            case dw.OP_PUSH_OBJECT_ADDRESS:
                return number(_known(context.object_address(), "its object's address"), word)
        return self._produce_typed(op)

    def _produce_typed(self, op: Op) -> Number | None:
        stack, context, word = self.stack, self._context, self._word
        match op.code:
            case dw.OP_ENTRY_VALUE:
                last = op.a[-1]
                kind = kind_of(last.b) if last.code in _TYPED_LOADS else word
                data = context.entry_value(op.a)
                if data and last.code == dw.OP_REGVAL_TYPE and kind.encoding == "float":
                    data = context.float_in(last.a, data, kind.size)
                return self._passed(data, kind)
            case dw.OP_GNU_PARAMETER_REF:
                return self._passed(context.parameter(op.a), word)
            case dw.OP_GNU_VARIABLE_VALUE:
                return self._passed(context.variable(op.a), word)
            case dw.OP_CONST_TYPE:
                return unpack(op.b, kind_of(op.a), self._order)
            case dw.OP_REGVAL_TYPE:
                return self._register(op.a, kind_of(op.b))
            case dw.OP_DEREF_TYPE:
                return self._load(op.a, kind_of(op.b))
            case dw.OP_CONVERT:
                return number(stack.pop().value, kind_of(op.a) if op.a else word)
            case dw.OP_REINTERPRET:
                data = stack.pop().pack(self._order)
                return unpack(data, kind_of(op.a) if op.a else word, self._order)
        return None

    def _rearrange(self, op: Op) -> None:
        stack = self.stack
        match op.code:
            case dw.OP_DUP:
                stack.append(stack[-1])
            case dw.OP_OVER:
                stack.append(stack[-2])
            case dw.OP_PICK:
                stack.append(stack[-1 - op.a])
            case dw.OP_DROP:
                stack.pop()
            case dw.OP_SWAP:
                stack[-2:] = stack[-1], stack[-2]
            case dw.OP_ROT:
                stack[-3:] = stack[-1], stack[-3], stack[-2]
            case dw.OP_NOP:
                pass
            case code:
                raise Unavailable(f"its location uses DWARF operation {code:#x}, which is not read")

    def _register(self, dwarf: int, kind: Kind) -> Number:
        data = _register(self._context, dwarf)
        if kind.encoding == "float":
            data = self._context.float_in(dwarf, data, kind.size)
        return unpack(data, kind, self._order)

    def _passed(self, data: bytes | None, kind: Kind) -> Number:
        if data is None:
            raise Unavailable("it is optimised out")
        return unpack(data, kind, self._order)

    def _load(self, size: int, kind: Kind) -> Number:
        address = number(self.stack.pop().value, self._word).value
        data = self._context.read(address, size)
        if len(data) < size:
            raise Unavailable(f"address {address:#x} is not mapped")
        return unpack(data, kind, self._order)


_TYPED_LOADS = (dw.OP_REGVAL_TYPE, dw.OP_DEREF_TYPE)


def _register(context: Context, dwarf: int) -> bytes:
    data = context.register(dwarf)
    if data is None:
        register = context.arch.by_dwarf.get(dwarf)
        name = register.name if register else f"register {dwarf}"
        raise Unavailable(f"it is optimised out: {name} is not saved in this frame")
    return data


def _known(answer: _T | None, what: str) -> _T:
    if answer is None:
        raise Unavailable(f"{what} is not known")
    return answer


def index_at(ops: Sequence[Op], offset: int) -> int:
    if offset > ops[-1].offset:
        return len(ops)
    return [op.offset for op in ops].index(offset)


@lru_cache(256)
def kind_of(base_type: Die) -> Kind:
    size, encoding = base_type.number(dw.AT_BYTE_SIZE), base_type.number(dw.AT_ENCODING)
    if not size or size > 64 or encoding in (dw.ATE_COMPLEX_FLOAT, dw.ATE_DECIMAL_FLOAT):
        raise Unavailable(f"it is computed in {base_type.name}, which is not read")
    if encoding == dw.ATE_FLOAT:
        return Kind(size, "float")
    return Kind(size, "signed" if encoding in (dw.ATE_SIGNED, dw.ATE_SIGNED_CHAR) else "unsigned")
