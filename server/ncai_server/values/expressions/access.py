"""From a value to what is in it or behind it: `*`, `.`, `->`, `[]`, its length and its string."""

from collections.abc import Iterator

from ncai_server.values import containers
from ncai_server.values.dynamic import most_derived
from ncai_server.values.expressions.operands import Operand, as_scalar, as_value
from ncai_server.values.scope import Scope
from ncai_server.values.storage import Managed, Missing
from ncai_server.values.target import NoValue
from ncai_server.values.types import INTEGRAL, Kind, Type
from ncai_server.values.value import Mismatch, Value

MOST_INDIRECTIONS = 8


def dereference(value: Value) -> Value:
    value = value.referent()
    if value.type.kind is Kind.FUNCTION:
        return value
    if value.type.kind is Kind.POINTER and value.type.target.kind is Kind.VOID:
        raise Mismatch(f"{value.type.name} points to no type; cast it first")
    return containers.pointee(value) or value.dereference()


def member(value: Value, name: str, arrow: bool, scope: Scope) -> Value:
    """Both operators follow pointers; they differ in whose member wins on a smart pointer."""
    value = value.referent()
    python = value.target.python
    is_managed = isinstance(value.storage, Managed)
    if python and is_managed and (found := python.member(value, name)):
        return found
    if arrow:
        value = containers.pointee(value) or value
    # rustc calls the fields of a tuple `__0`, `__1` and so on.
    field = f"__{name}" if name.isdigit() else name
    for holder in _holders(value):
        if holder.type.kind is Kind.RECORD:
            found = holder.member(field) or most_derived(holder).member(field)
            if found := found or _static_member(holder.type, name, scope):
                return found
    if python and (found := python.member(value, name)):
        return found
    if python and (called := python.class_name(value)):
        lack = "" if is_managed else f"{holder.type.name} has no member `{name}`, and "
        raise Mismatch(f"{lack}no attribute `{name}` is stored in the Python {called}")
    if holder.type.kind is Kind.RECORD and holder.type.size is None:
        raise Mismatch(f"the debug information does not list the members of {holder.type.name}")
    if holder.type.layout.variants:
        raise Mismatch(f"the value is a {holder.variant().name}, which has no member `{name}`")
    raise Mismatch(f"{holder.type.name} has no member `{name}`")


def _static_member(type: Type, name: str, scope: Scope) -> Value | None:
    qualified = static_name(type, name)
    return scope.lookup(qualified) if qualified else None


def static_name(type: Type, name: str) -> str | None:
    """Only a name that a class declares is looked up, since a miss reads every library."""
    classes = [type.plain]
    for owner in classes:
        die = owner.layout.die
        if die and any(child.name == name for child in die.children()):
            return f"{owner.name}::{name}"
        classes += [
            m.type.plain for m in owner.members if m.is_base and m.type.plain not in classes
        ]
    return None


def _holders(value: Value) -> Iterator[Value]:
    """The value, what it points to, what that points to, and so on."""
    for _ in range(MOST_INDIRECTIONS):
        yield value
        if value.type.kind in (Kind.POINTER, Kind.ARRAY):
            value = value.dereference().referent()
        elif behind := containers.pointee(value):
            value = behind.referent()
        else:
            return


def element(value: Value, index: Operand) -> Value:
    value = value.referent()
    if value.type.kind in INTEGRAL and index.type.kind in (Kind.POINTER, Kind.ARRAY):
        value, index = as_value(index, value.target), value
    value = _borrowed(value)
    # On a C pointer, a number between the brackets keeps the meaning that it has in C.
    is_key = isinstance(value.storage, Managed) or index.type.kind not in INTEGRAL
    if is_key and (python := value.target.python) and (found := python.element(value, index)):
        return found
    if value.type.kind not in (Kind.POINTER, Kind.ARRAY):
        if found := containers.subscript(value, as_value(index, value.target)):
            return found
        raise _lacks(value, "elements")
    position = as_scalar(index)
    if position.type.kind not in INTEGRAL:
        raise Mismatch(f"an index is an integer, not {index.type.name}")
    if position.number is None:
        return Value.missing(value.target, value.type.target, position.why)
    if isinstance(value.storage, Missing):
        return Value.missing(value.target, value.type.target, value.storage.why)
    count = value.type.count
    if value.type.language == "rust" and count is not None and not 0 <= position.number < count:
        raise Mismatch(f"index {position.number} is out of range: the length is {count}")
    return value.element(int(position.number))


def _borrowed(value: Value) -> Value:
    """Rust indexes what a reference, a box or a counted pointer leads to."""
    for holder in _holders(value):
        type = holder.type
        if type.language != "rust" or type.kind is Kind.ARRAY or type.name.startswith("*"):
            break
    return holder


def length(value: Value) -> int:
    if (python := value.target.python) and (count := python.length(value.referent())) is not None:
        return count
    for holder in _holders(value.referent()):
        if (count := containers.length_of(holder)) is not None:
            return count
    raise _lacks(value, "length")


def string(value: Value, enough: int | None = None) -> bytes | None:
    """None for a null pointer, which equals no string."""
    value = value.referent()
    if value.type.kind is Kind.POINTER and not value.unavailable and not value.to_int():
        return None
    found = containers.string_of(value, enough)
    if found is None and (python := value.target.python):
        found = python.string(value, enough)
    if found is None:
        raise _lacks(value, "characters to compare")
    return found


def _lacks(value: Value, what: str) -> NoValue | Mismatch:
    why = value.unavailable if value.type.kind is Kind.RECORD else None
    return NoValue(why) if why else Mismatch(f"{value.type.name} has no {what}")
