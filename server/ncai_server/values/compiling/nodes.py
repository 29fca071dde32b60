"""Builds IR, folding what is known. Nothing that may doubt is ever folded away."""

import operator
from collections.abc import Callable, Iterable

from ncai_server.arch import ir
from ncai_server.arch.ir import FALSE, MASK, TRUE, Binary, Choice, Const, Extend, Load, Node

MOST_NODES = 600
DEEPEST = 96

DOUBT = ir.Doubt()


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << b % 64,
    "shr": lambda a, b: a >> b % 64,
    "sar": lambda a, b: _signed(a) >> b % 64,
    "eq": operator.eq,
    "ne": operator.ne,
    "ult": operator.lt,
    "ule": operator.le,
    "slt": lambda a, b: _signed(a) < _signed(b),
    "sle": lambda a, b: _signed(a) <= _signed(b),
}
_OPPOSITES: dict[str, ir.Operator] = {
    "eq": "ne", "ne": "eq", "ult": "ule", "ule": "ult", "slt": "sle", "sle": "slt",
}  # fmt: skip
_COMMUTING = ("add", "mul", "and", "or", "xor", "eq", "ne")
_KEPT_BY_ZERO = ("add", "or", "xor", "shl", "shr", "sar")
# The low bits of their results depend on no higher bits of their operands.
_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
_DIVISIONS = ("udiv", "sdiv", "urem", "srem")


def const(number: int) -> Const:
    return Const(int(number) & MASK)


def binary(name: ir.Operator, left: Node | int, right: Node | int) -> Node:
    left = const(left) if isinstance(left, int) else left
    right = const(right) if isinstance(right, int) else right
    if isinstance(left, Const):
        if isinstance(right, Const) and name in _FOLDED:
            return const(_FOLDED[name](left.value, right.value))
        if name in _COMMUTING:
            left, right = right, left
    if isinstance(right, Const):
        return _with_number(name, left, right.value)
    return Binary(name, left, right)


def _with_number(name: ir.Operator, left: Node, number: int) -> Node:
    if name == "sub":
        name, number = "add", -number & MASK
    if number.bit_count() == 1:
        if name == "mul" or name == "udiv":
            name, number = "shl" if name == "mul" else "shr", number.bit_length() - 1
        elif name == "urem":
            name, number = "and", number - 1
    if (number == 0 and name in _KEPT_BY_ZERO) or (number == 1 and name == "sdiv"):
        return left
    match name, left:
        case "add", Binary("add", base, Const(offset)):
            return binary("add", base, offset + number)
    return Binary(name, left, Const(number))


def add(left: Node, right: Node | int) -> Node:
    return binary("add", left, right)


def comparison(name: str, left: Node, right: Node, signed: bool) -> Node:
    """`name` is C's."""
    if name in ("==", "!="):
        return binary("eq" if name == "==" else "ne", left, right)
    if name[0] == ">":
        left, right = right, left
    if name[-1] == "=":
        return binary("sle" if signed else "ule", left, right)
    return binary("slt" if signed else "ult", left, right)


def extend(node: Node, bits: int, signed: bool) -> Node:
    if bits >= 64 or _fits(node, bits, signed):
        return node
    if isinstance(node, Const):
        half = signed << bits - 1
        return const((node.value + half) % (1 << bits) - half)
    node = _low(node, bits)
    if isinstance(node, Binary) and node.operator in _MODULAR:
        node = Binary(node.operator, _low(node.left, bits), _low(node.right, bits))
    return node if _fits(node, bits, signed) else Extend(node, bits, signed)


def _low(node: Node, bits: int) -> Node:
    """Something with the same low bits."""
    return node.value if isinstance(node, Extend) and node.bits >= bits else node


def _fits(node: Node, bits: int, signed: bool) -> bool:
    match node:
        case Extend(_, own, True):
            return signed and own <= bits
        case Extend(_, own, False):
            return own + signed <= bits
        case Load(_, size):
            return 8 * size + signed <= bits
        case Binary("and", _, Const(mask)):
            return mask.bit_length() + signed <= bits
    return bits > signed and _is_truth(node)


def _is_truth(node: Node) -> bool:
    match node:
        case Choice(_, then, otherwise):
            return _is_truth(then) and _is_truth(otherwise)
        case Binary(name):
            return name in _OPPOSITES
        case Const(value):
            return value < 2
    return isinstance(node, ir.Doubt)


def truth(node: Node) -> Node:
    """0 or 1."""
    return node if _is_truth(node) else binary("ne", node, 0)


def negation(node: Node) -> Node:
    match node:
        case Binary("eq" | "ne" as name, left, right):
            return Binary(_OPPOSITES[name], left, right)
        case Binary(name, left, right) if name in _OPPOSITES:
            return Binary(_OPPOSITES[name], right, left)
    return binary("eq", node, 0)


def choice(condition: Node, then: Node, otherwise: Node) -> Node:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Choice(condition, then, otherwise)


def both(first: Node, second: Node) -> Node:
    return first if second is TRUE and _is_truth(first) else choice(first, second, FALSE)


def either(first: Node, second: Node) -> Node:
    return choice(first, TRUE, second)


def provided(condition: Node, node: Node) -> Node:
    return choice(condition, node, DOUBT)


def after(first: Node, node: Node) -> Node:
    """`node`, unless `first` doubts."""
    return provided(Choice(first, TRUE, TRUE), node) if may_doubt(first) else node


def within(node: Node, low: int, high: int) -> Node:
    """Whether it is one of the words from `low` up to `high`, which may wrap around."""
    if low == high:
        return binary("eq", node, low)
    return binary("ule", binary("sub", node, low), high - low)


def joined(parts: Iterable[tuple[Node, int]]) -> Node:
    """Each has only its own bits, and comes with their place."""
    whole: Node = FALSE
    for node, place in parts:
        whole = binary("or", whole, binary("shl", node, place))
    return whole


def may_doubt(node: Node) -> bool:
    match node:
        case ir.Doubt() | Load(checked=True):
            return True
        case Binary(name) if name in _DIVISIONS:
            return True
    return any(map(may_doubt, _operands(node)))


def bounded(node: Node) -> Node:
    """Code is generated for each use of a node, so a small graph can be a vast tree."""
    level, count = [node], 0
    for _ in range(DEEPEST):
        count += len(level)
        if count > MOST_NODES:
            break
        if not (level := [operand for each in level for operand in _operands(each)]):
            return node
    raise ir.UnfitError("it is too long")


def _operands(node: Node) -> tuple[Node, ...]:
    match node:
        case Load(operand) | Extend(operand):
            return (operand,)
        case Binary(_, left, right):
            return left, right
        case Choice(condition, then, otherwise):
            return condition, then, otherwise
    return ()
