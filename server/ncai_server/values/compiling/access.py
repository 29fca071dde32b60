"""`*`, `.`, `->`, `[]` and `.size()`."""

from ncai_server.arch import ir
from ncai_server.values import containers, types
from ncai_server.values.compiling import nodes, operands, places
from ncai_server.values.compiling.operands import Operand, Word, pointee, referent
from ncai_server.values.expressions.operands import Scalar
from ncai_server.values.types import INTEGRAL, Kind
from ncai_server.values.value import Value

_MOST_INDIRECTIONS = 7
_INDEXED = (Kind.POINTER, Kind.ARRAY)


def dereference(value: Value) -> Value:
    value = referent(value)
    type = value.type
    if type.kind is Kind.FUNCTION:
        return value
    if type.kind is Kind.ARRAY:
        return value.element(0)
    if type.kind is not Kind.POINTER or type.target.kind is Kind.VOID:
        raise ir.UnfitError(f"a probe cannot follow {type.name}")
    return pointee(value)


def member(value: Value, name: str, arrow: bool) -> Value:
    value = referent(value)
    if arrow and containers.reader_for(value.type):
        value = dereference(value)
    for _ in range(_MOST_INDIRECTIONS):
        if value.type.kind not in _INDEXED:
            break
        value = referent(dereference(value))
    if value.type.layout.variants:
        raise ir.UnfitError(f"the members of {value.type.name} depend on its variant")
    path = types.path_to(value.type, f"__{name}" if name.isdigit() else name)
    if not path:
        raise ir.UnfitError(f"{value.type.name} has no member `{name}` of its own")
    for step in path:
        if step.locate:
            raise ir.UnfitError(f"`{name}` is in a virtual base class")
        value = value.field(step)
    return value


def element(value: Value, index: Operand) -> Value:
    value, target = referent(value), value.target
    if value.type.kind in INTEGRAL and index.type.kind in _INDEXED:
        value, index = operands.as_value(index, target), value
    type, each = value.type, value.type.target.size
    if type.kind not in _INDEXED or each is None or type.language == "rust":
        raise ir.UnfitError(f"a probe cannot find the elements of {type.name}")
    position = operands.as_number(index)
    if position.type.kind not in INTEGRAL:
        raise ir.UnfitError(f"an index is an integer, not {position.type.name}")
    first = pointee(value) if type.kind is Kind.POINTER else value
    if isinstance(position, Scalar):
        number = int(position.number or 0)
        if type.kind is Kind.POINTER or 0 <= number < (type.count or 0):
            return first.part(type.target, 8 * each * number)
    memory = places.memory_of(first)
    if memory is None:
        raise ir.UnfitError("it indexes an array that is not in memory")
    offset = nodes.binary("mul", operands.word_of(position, target), each)
    return places.at(target, type.target, nodes.add(memory.address, offset))


def length(value: Value) -> Operand:
    value, size_t = referent(value), types.integer(8, signed=False)
    for _ in range(_MOST_INDIRECTIONS):
        if value.type.count is not None:
            count = nodes.after(places.prerequisite(value), ir.Const(value.type.count))
            return Word(size_t, count)
        if value.type.kind not in _INDEXED:
            break
        value = referent(dereference(value))
    raise ir.UnfitError(f"a probe cannot find the length of {value.type.name}")
