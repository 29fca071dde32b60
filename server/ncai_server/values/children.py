"""The parts of a value, each with an expression that evaluates back to it."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ncai_protocol.errors import RpcError
from ncai_server.values import types
from ncai_server.values.containers import comparable, shape_of
from ncai_server.values.containers.shapes import Items, Maybe, Owner, key_and_value
from ncai_server.values.dynamic import most_derived
from ncai_server.values.storage import ImplicitPointer
from ncai_server.values.text import member_label, quote, shown_members, text_of
from ncai_server.values.types import INTEGRAL, Kind, Type
from ncai_server.values.value import Value

# Beyond these, as far along a linked list, an expression starts afresh from an address.
_LONGEST_EXPRESSION = 240
_MOST_PARENTHESES = 16
_LONGEST_KEY = 200

_RESERVED = ("true", "false", "NULL", "nullptr", "sizeof")
_WORD = re.compile(r"[^\W\d][\w$]*|[0-9]+")
_QUALIFIED = re.compile(r"[^\W\d]\w*(::[^\W\d]\w*)*")
_INNERMOST_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*"|`[^`]*`|\([^()"`]*\)|\[[^][()"`]*\]')
_POSTFIX = re.compile(r"(?:[\w$.]|::|->)+")


class Heir(NamedTuple):
    """The object that a base class is part of, through which its members can be named."""

    prefix: str
    type: Type


class Node(NamedTuple):
    name: str
    value: Value
    expression: str | None = None
    heir: Heir | None = None


class Children(NamedTuple):
    total: int
    at: Callable[[int], Node]
    indexed: bool = False


_NONE = Children(0, list[Node]().__getitem__)


def identifier(name: str) -> str:
    """As an expression spells it."""
    return name if _QUALIFIED.fullmatch(name) and name not in _RESERVED else f"`{name}`"


def children_of(node: Node, raw: bool = False) -> Children:
    """With `raw`, a library's type gives its real members."""
    try:
        return _children(node._replace(value=node.value.referent()), raw)
    except RpcError:
        # The members of a corrupt container may show what is wrong with it.
        is_record = node.value.type.kind is Kind.RECORD and not node.value.type.layout.variants
        return _members(node, prefix_of(node, ".")) if is_record and node.value.address else _NONE


def _children(node: Node, raw: bool) -> Children:
    value = node.value
    kind = value.type.kind
    if kind is Kind.POINTER:
        python = None if raw else value.target.python
        found = python.children(node) if python else None
        return _behind(node, value, raw) if found is None else found
    if kind not in (Kind.ARRAY, Kind.RECORD) or value.unavailable:
        return _NONE
    if value.address is not None and value.type.size:
        value.target.read(value.address, 1)
    if kind is Kind.ARRAY:
        return _items(node, Items(value.type.count or 0, value.element))
    match None if raw else shape_of(value):
        case Items() as items:
            return _items(node, items)
        case Owner(pointer, _, alive):
            return _behind(node, pointer, raw) if alive else _NONE
        case Maybe(held, _):
            return _only(Node("value", held, _dereferenced(node))) if held else _NONE
    if value.type.layout.variants:
        node = node._replace(value=value.field(value.variant()))
    return _members(node, prefix_of(node, "."))


def _only(node: Node) -> Children:
    return Children(1, [node].__getitem__)


def _behind(node: Node, pointer: Value, raw: bool) -> Children:
    """A pointer to an object has the object's children, which saves a level at every link."""
    type = pointer.type.target
    if not isinstance(pointer.storage, ImplicitPointer) and not pointer.to_int():
        return _NONE
    if type.size is None or type.kind is Kind.FUNCTION:
        return _NONE
    declared = pointer.dereference()
    inner = Node(f"*{node.name}", declared, _dereferenced(node))
    if type.kind not in (Kind.RECORD, Kind.ARRAY):
        return _only(inner)
    if (actual := most_derived(declared)) is not declared:
        inner = Node(inner.name, actual, _by_address(actual))
        return _members(inner, prefix_of(inner, "."))
    if type.kind is Kind.ARRAY or type.layout.variants or (not raw and shape_of(declared)):
        return children_of(inner, raw)
    if declared.address is not None and not declared.target.read_some(declared.address, 1):
        return _NONE
    prefix = prefix_of(node, "." if type.language == "rust" else "->")
    return _members(inner, prefix or prefix_of(inner, "."))


def _members(node: Node, prefix: str | None) -> Children:
    owner = node.value.type
    heir = node.heir or (Heir(prefix, owner) if prefix else None)

    def nodes() -> Iterator[Node]:
        for member, value in shown_members(node.value):
            label = member_label(member, owner)
            if member.is_base:
                yield Node(label, value, _by_address(value), heir)
                continue
            word = label if _WORD.fullmatch(label) else f"`{label}`"
            path = types.path_to(heir.type, member.name) if heir else None
            way = heir.prefix if heir and path and path[-1] is member else prefix
            yield Node(label, value, way and way + word)

    found = list(nodes())
    return Children(len(found), found.__getitem__)


def _items(node: Node, items: Items) -> Children:
    prefix = prefix_of(node, "[")

    def at(index: int) -> Node:
        item = items.at(index)
        if not items.keyed:
            return Node(f"[{index}]", item, prefix and f"{prefix}{index}]")
        key, value = key_and_value(item)
        literal = _literal(key) if items.unique else None
        if literal is not None:
            return Node(f"[{text_of(key)}]", value, prefix and f"{prefix}{literal}]")
        # Such a key may have parts worth opening, so the child is the whole pair.
        return Node(f"[{index}]", item, _by_address(item))

    return Children(items.count, at, indexed=True)


def _literal(key: Value) -> str | None:
    if key.type.kind is Kind.RECORD and not isinstance(shape_of(key), Items):
        return None
    try:
        plain = comparable(key)
    except RpcError:
        return None
    if isinstance(plain, bytes) and len(plain) <= _LONGEST_KEY:
        text = plain.decode("utf-8", "surrogateescape")
        # In an expression, as in C, a hex escape would swallow the digits that follow it.
        return re.sub(r"\\x(..)|\\.", _as_octal, quote(text))
    if isinstance(plain, int):
        return str(plain) if key.type.kind in INTEGRAL else hex(plain)
    return None


def _as_octal(escape: re.Match[str]) -> str:
    return f"\\{int(escape[1], 16):03o}" if escape[1] else escape[0]


def prefix_of(node: Node, operator: str) -> str | None:
    """The node's expression, ready for what follows a postfix operator."""
    expression = node.expression
    if expression and _is_unwieldy(expression):
        expression = _by_address(node.value)
    if expression is None:
        return None
    return expression + operator if _binds_tightly(expression) else f"({expression}){operator}"


def _dereferenced(node: Node) -> str | None:
    operand = prefix_of(node, "")
    return operand and f"*{operand}"


def _is_unwieldy(expression: str) -> bool:
    return len(expression) > _LONGEST_EXPRESSION or expression.count("(") > _MOST_PARENTHESES


def _binds_tightly(expression: str) -> bool:
    # Parentheses at the start may be a cast.
    if expression.startswith("(") and not expression.startswith("(*"):
        return False
    count = 1
    while count:
        expression, count = _INNERMOST_BRACKETS.subn("_", expression)
    return _POSTFIX.fullmatch(expression) is not None


def _by_address(value: Value) -> str | None:
    type, stars = value.type.plain, "*"
    if type.kind is Kind.POINTER:
        type, stars = type.target.plain, "**"
    if value.address is None or type.kind is not Kind.RECORD or "{...}" in type.name:
        return None
    tag, _, name = type.name.partition(" ")
    spelt = f"{tag} {name}" if tag in ("struct", "union") else identifier(type.name)
    return f"*({spelt} {stars}){value.address:#x}"
