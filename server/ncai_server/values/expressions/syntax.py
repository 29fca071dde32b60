"""The syntax tree. It knows no target: names and types are still words.

A node's `position` is that of the token to blame when it cannot be evaluated: its operator, or the
name of its member.
"""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TypeName:
    position: int
    name: str
    """A builtin type in its usual spelling, such as `unsigned long`, or the program's name."""
    tag: str | None
    """`struct`, `union`, `class` or `enum`, if it was written."""
    derivations: tuple[int | None, ...]
    """From the named type outwards: None is a pointer to it, a number an array of that many."""


@dataclass(frozen=True, slots=True)
class Integer:
    position: int
    value: int
    decimal: bool
    unsigned: bool
    longs: int
    """How many `l`s its suffix has."""


@dataclass(frozen=True, slots=True)
class Constant:
    """A literal whose type does not depend on its size: floating, character or boolean."""

    position: int
    value: int | float
    type: str


@dataclass(frozen=True, slots=True)
class Null:
    position: int


@dataclass(frozen=True, slots=True)
class String:
    position: int
    value: bytes


@dataclass(frozen=True, slots=True)
class Name:
    position: int
    name: str


@dataclass(frozen=True, slots=True)
class Register:
    position: int
    name: str


@dataclass(frozen=True, slots=True)
class Member:
    position: int
    operand: "Node"
    name: str
    arrow: bool = False


@dataclass(frozen=True, slots=True)
class Length:
    """`operand.size()`, which is answered without a call."""

    position: int
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Index:
    position: int
    operand: "Node"
    index: "Node"


@dataclass(frozen=True, slots=True)
class Unary:
    position: int
    operator: str
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Binary:
    position: int
    operator: str
    left: "Node"
    right: "Node"


@dataclass(frozen=True, slots=True)
class Conditional:
    position: int
    condition: "Node"
    then: "Node"
    otherwise: "Node"


@dataclass(frozen=True, slots=True)
class Cast:
    position: int
    type: TypeName
    operand: "Node"


@dataclass(frozen=True, slots=True)
class SizeOf:
    position: int
    operand: "Node | TypeName"


Node = (
    Integer
    | Constant
    | Null
    | String
    | Name
    | Register
    | Member
    | Length
    | Index
    | Unary
    | Binary
    | Conditional
    | Cast
    | SizeOf
)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for operand in operands(node):
        yield from walk(operand)


def operands(node: Node) -> tuple[Node, ...]:
    match node:
        case Member(_, operand) | Length(_, operand) | Unary(_, _, operand) | Cast(_, _, operand):
            return (operand,)
        case SizeOf(_, measured) if not isinstance(measured, TypeName):
            return (measured,)
        case Index(_, left, right) | Binary(_, _, left, right):
            return (left, right)
        case Conditional(_, condition, then, otherwise):
            return (condition, then, otherwise)
    return ()
