"""What compiled operators work on: the interpreter's operands, and numbers yet to be computed."""

from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.values import storage, types
from ncai_server.values.compiling import library, nodes, places
from ncai_server.values.compiling.places import bits_of, contents, referent
from ncai_server.values.expressions import operands
from ncai_server.values.expressions.operands import Scalar
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value


class Word(NamedTuple):
    """The interpreter's number, modulo 2**64; or the bits of a float."""

    type: Type
    node: ir.Node


Number = Word | Scalar
Operand = Word | Scalar | Value


def word_of(number: Number, target: Target) -> ir.Node:
    if isinstance(number, Word):
        return number.node
    assert number.number is not None
    bits_of(number.type)
    if isinstance(number.number, float):
        data = Value.of_float(target, number.type, number.number).to_bytes()
        return ir.Const(int.from_bytes(data, "little"))
    return nodes.const(number.number)


def as_value(operand: Operand, target: Target) -> Value:
    if isinstance(operand, Word):
        return Value(target, operand.type, None, places.Held(operand.node))
    return operands.as_value(operand, target)


def as_number(operand: Operand) -> Number:
    """Reads it, as C does an operand: an array or a function stands for its address."""
    if not isinstance(operand, Value):
        return operand
    value = referent(operand)
    if (handle := library.handle_in(value)) and handle.pointer:
        value = handle.pointer
    type = value.type
    if type.kind is Kind.ARRAY:
        return address_of(value.part(type.target, 0))
    if type.kind is Kind.FUNCTION:
        return address_of(value)
    if type.kind not in types.SCALAR:
        raise ir.UnfitError(f"{type.name} is not a number or a pointer")
    if isinstance(value.storage, storage.Computed):
        constant = operands.as_scalar(value)
        if constant.number is not None:
            return constant
    return Word(operands.operand_type(value), contents(value))


def address_of(value: Value) -> Word:
    value = referent(value)
    memory = places.memory_of(value)
    if memory is None:
        raise ir.UnfitError("it takes the address of something that is not in memory")
    return Word(types.pointer_to(value.type), memory.address)


def prerequisite(operand: Operand) -> ir.Node:
    """What could have failed on the way to it."""
    if isinstance(operand, Value):
        return places.prerequisite(operand)
    return operand.node if isinstance(operand, Word) else ir.TRUE


def after(first: ir.Node, operand: Operand, target: Target) -> Operand:
    """The operand, unless `first` doubts."""
    if not nodes.may_doubt(first):
        return operand
    if not isinstance(operand, Value):
        return Word(operand.type, nodes.after(first, word_of(operand, target)))
    if isinstance(place := operand.storage, places.Memory):
        place = places.Memory(nodes.after(first, place.address), place.checked)
        return Value(target, operand.type, None, place, operand.offset, operand.bit_size)
    return after(first, as_number(operand), target)
