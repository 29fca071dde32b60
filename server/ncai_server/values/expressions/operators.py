"""What an operator means for operands of given types, worked out apart from their numbers."""

from typing import NamedTuple

from ncai_server.values import types
from ncai_server.values.expressions import arithmetic
from ncai_server.values.expressions.arithmetic import Domain, Operation
from ncai_server.values.expressions.operands import domain_of, type_for
from ncai_server.values.types import INTEGRAL, Kind, Type
from ncai_server.values.value import Mismatch


class Meaning(NamedTuple):
    type: Type
    apply: Operation


def binary(name: str, left: Type, right: Type, truth: Type) -> Meaning:
    """`truth` is the type of a comparison in the frame's language."""
    kinds, meaning = {left.kind, right.kind}, None
    if name in arithmetic.COMPARISONS:
        if kinds != {Kind.POINTER, Kind.FLOAT}:
            meaning = Meaning(truth, arithmetic.comparison(name, domain_of(left), domain_of(right)))
    elif Kind.POINTER in kinds and name in ("+", "-"):
        meaning = _on_pointers(name, left, right)
    # Unlike C, the others take a pointer for its address, since `$sp & 15` is worth asking.
    elif Kind.POINTER not in kinds or name not in ("*", "/"):
        meaning = _on_numbers(name, left, right)
    if meaning is None:
        raise Mismatch(f"`{name}` cannot take {left.name} and {right.name}")
    return meaning


def unary(name: str, operand: Type) -> Meaning:
    """Of `+`, `-` and `~`. The operation ignores its second argument."""
    domain = arithmetic.promoted(domain_of(operand))
    if operand.kind is Kind.POINTER or (name == "~" and domain.floating):
        raise Mismatch(f"`{name}` cannot take {operand.name}")
    operations: dict[str, Operation] = {
        "+": lambda number, _: domain.convert(number),
        "-": lambda number, _: domain.convert(-number),
        "~": lambda number, _: domain.convert(-1 - number),
    }
    return Meaning(type_for(domain, operand), operations[name])


def either(chosen: Type, other: Type) -> Type:
    """The type that `?:` gives to one of its branches."""
    if chosen.plain is other.plain or not {chosen.kind, other.kind} <= types.SCALAR:
        return chosen
    if Kind.POINTER in (chosen.kind, other.kind):
        return chosen if chosen.kind is Kind.POINTER else other
    return type_for(arithmetic.common(domain_of(chosen), domain_of(other)), chosen, other)


def _on_numbers(name: str, left: Type, right: Type) -> Meaning | None:
    found = arithmetic.calculation(name, domain_of(left), domain_of(right))
    if found is None:
        return None
    domain, calculate = found
    return Meaning(type_for(domain, left, left if name in ("<<", ">>") else right), calculate)


def _on_pointers(name: str, left: Type, right: Type) -> Meaning | None:
    if name == "+" and left.kind in INTEGRAL:
        stride, wrap = stride_of(right), domain_of(right).wrap
        return Meaning(right, lambda count, address: wrap(address + count * stride))
    if left.kind is not Kind.POINTER:
        return None
    stride, domain = stride_of(left), domain_of(left)
    if right.kind in INTEGRAL:
        step = stride if name == "+" else -stride
        return Meaning(left, lambda address, count: domain.wrap(address + count * step))
    if name == "-" and right.kind is Kind.POINTER and stride == stride_of(right):
        signed = Domain(False, domain.bits)
        return Meaning(
            type_for(signed), lambda to, start: arithmetic.quotient(signed.wrap(to - start), stride)
        )
    return None


def stride_of(pointer: Type) -> int:
    """As in GNU C, a pointer to void or to a function moves by bytes."""
    pointee = pointer.target
    if pointee.kind in (Kind.VOID, Kind.FUNCTION):
        return 1
    if pointee.size is None:
        raise Mismatch(f"the size of {pointee.name} is not known")
    return pointee.size
