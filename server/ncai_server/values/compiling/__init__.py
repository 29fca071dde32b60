"""Expressions and variables as IR, for a place in the code that no thread has reached yet.

Compiled code gives the interpreter's answer or doubts, and it doubts wherever the interpreter would
fail. What cannot be compiled raises `ir.UnfitError`.
"""

from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.values import storage
from ncai_server.values.compiling import locations, nodes, operands, places
from ncai_server.values.compiling.locations import frame_address, return_address
from ncai_server.values.compiling.locus import Locus
from ncai_server.values.compiling.translator import Translator, refusals
from ncai_server.values.expressions import Expression, syntax
from ncai_server.values.types import Type
from ncai_server.values.value import Value

__all__ = [
    "Compiled",
    "Locus",
    "arguments",
    "condition",
    "frame_address",
    "operand",
    "return_address",
]

_LARGEST_UNSTORED = 64


class Compiled(NamedTuple):
    """It has an address, or words, or is fixed. A reference is not followed."""

    type: Type
    address: ir.Node | None = None
    checked: bool = False
    """Whether the memory there may be unreadable."""
    words: tuple[ir.Node, ...] = ()
    """Its bytes, eight at a time. Those beyond its size mean nothing."""
    fixed: Value | None = None
    """What the interpreter gives at every hit: a constant, or a value that is optimised out."""
    bit_size: int | None = None
    """Set for a bit field, whose word is extended."""

    @property
    def value(self) -> ir.Node | None:
        """If it is one word."""
        return self.words[0] if len(self.words) == 1 else None


def condition(expression: Expression, locus: Locus) -> ir.Node:
    """Zero if it is false."""
    with refusals():
        return nodes.bounded(Translator(locus).test(expression.tree(locus.scope)))


def operand(expression: Expression, locus: Locus) -> Compiled:
    with refusals():
        tree = expression.tree(locus.scope)
        result = Translator(locus).operand(tree)
        if _shows_a_branch(tree):
            raise ir.UnfitError("the type and the address of `?:` are those of the branch taken")
        return _compiled(operands.as_value(result, locus.target))


def arguments(locus: Locus) -> list[tuple[str, Compiled]]:
    """By name, in the order in which a frame lists them."""
    found = []
    for name, variable in locus.scope.names.arguments():
        with refusals(name):
            found.append((name, _compiled(locations.variable(locus, *variable))))
    return found


def _shows_a_branch(node: syntax.Node) -> bool:
    """Whether more than its number could tell which way a `?:` went."""
    match node:
        case syntax.Conditional():
            return True
        case syntax.Binary(_, "," | "+" | "-") | syntax.Unary(_, "*" | "&"):
            pass
        case syntax.Binary() | syntax.Unary() | syntax.Cast():
            return False
    return any(map(_shows_a_branch, syntax.operands(node)))


def _compiled(value: Value) -> Compiled:
    type = value.type
    if memory := places.memory_of(value):
        return Compiled(type, nodes.bounded(memory.address), memory.checked)
    if isinstance(value.storage, storage.Missing):
        return Compiled(type, fixed=value)
    if value.bit_size:
        return Compiled(
            type, words=(nodes.bounded(places.contents(value)),), bit_size=value.bit_size
        )
    if type.size is None or type.size > _LARGEST_UNSTORED:
        raise ir.UnfitError(f"{type.name} is not in memory, and is too large")
    bits = 8 * type.size
    words = (places.read(value, start, min(64, bits - start)) for start in range(0, bits, 64))
    fixed = value if isinstance(value.storage, storage.Computed) else None
    return Compiled(type, words=tuple(map(nodes.bounded, words)), fixed=fixed)
