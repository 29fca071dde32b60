"""`*`, `.`, `->`, `[]` and `.size()`."""

from collections.abc import Callable, Iterator

from ncai_server.arch import ir
from ncai_server.values import containers, types
from ncai_server.values.compiling import library, nodes, operands, places
from ncai_server.values.compiling.operands import Operand, Word
from ncai_server.values.compiling.places import pointee, referent
from ncai_server.values.dynamic import has_vtable
from ncai_server.values.expressions.access import MOST_INDIRECTIONS, static_name
from ncai_server.values.expressions.operands import Scalar
from ncai_server.values.types import INTEGRAL, Kind
from ncai_server.values.value import Value

_INDEXED = (Kind.POINTER, Kind.ARRAY)


def dereference(value: Value) -> Value:
    value = referent(value)
    type = value.type
    if type.kind is Kind.FUNCTION:
        return value
    if type.kind is Kind.ARRAY:
        return value.part(type.target, 0) if places.memory_of(value) else value.element(0)
    if handle := library.handle_in(value):
        return handle.pointee
    if type.kind is not Kind.POINTER or type.target.kind is Kind.VOID:
        raise ir.UnfitError(f"a probe cannot follow {type.name}")
    return pointee(value)


def member(value: Value, name: str, arrow: bool, lookup: Callable[[str], Value]) -> Operand:
    value = referent(value)
    if arrow and containers.reader_for(value.type):
        value = dereference(value)
    for holder in _holders(value):
        if holder.type.kind is not Kind.RECORD:
            continue
        if found := field(holder, name):
            return found
        if has_vtable(holder.type):
            raise ir.UnfitError(f"`{name}` may be in a class derived from {holder.type.name}")
        if static := static_name(holder.type, name):
            return operands.after(places.prerequisite(holder), lookup(static), value.target)
    raise ir.UnfitError(f"{holder.type.name} has no member `{name}`")


def field(record: Value, name: str) -> Value | None:
    if record.type.layout.variants:
        raise ir.UnfitError(f"the members of {record.type.name} depend on its variant")
    path = types.path_to(record.type, f"__{name}" if name.isdigit() else name)
    if any(step.locate for step in path or ()):
        raise ir.UnfitError(f"`{name}` is in a virtual base class")
    return record.member(name)


def _holders(value: Value) -> Iterator[Value]:
    for _ in range(MOST_INDIRECTIONS):
        yield value
        if value.type.kind not in _INDEXED and not library.handle_in(value):
            return
        value = referent(dereference(value))


def element(value: Value, index: Operand) -> Value:
    value, target = referent(value), value.target
    if value.type.kind in INTEGRAL and index.type.kind in _INDEXED:
        value, index = operands.as_value(index, target), value
    if value.type.kind is Kind.RECORD:
        return _subscript(value, referent(operands.as_value(index, target)))
    type, each = value.type, value.type.target.size
    if type.kind not in _INDEXED or each is None or type.language == "rust":
        raise ir.UnfitError(f"a probe cannot find the elements of {type.name}")
    position = _position(index)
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


def _position(index: Operand) -> operands.Number:
    position = operands.as_number(index)
    if position.type.kind not in INTEGRAL:
        raise ir.UnfitError(f"an index is an integer, not {position.type.name}")
    return position


def _subscript(container: Value, index: Value) -> Value:
    target = container.target
    if (handle := library.handle_in(container)) and handle.pointer:
        return element(handle.pointer, index)
    run = library.run_in(container)
    if run is None or run.type.size is None:
        raise ir.UnfitError(f"{container.type.name} has no elements")
    position = operands.word_of(_position(index), target)
    inside = nodes.both(run.sound, nodes.binary("ult", position, run.length))
    address = nodes.add(run.first, nodes.binary("mul", position, run.type.size))
    return places.at(target, run.type, nodes.provided(inside, address))


def length(value: Value) -> Operand:
    size_t = types.integer(8, signed=False)
    for holder in _holders(referent(value)):
        if holder.type.count is not None:
            count = ir.Const(holder.type.count)
            return Word(size_t, nodes.after(places.prerequisite(holder), count))
        if run := library.run_in(holder):
            return Word(size_t, nodes.provided(run.sound, run.length))
    raise ir.UnfitError(f"{value.type.name} has no length")
