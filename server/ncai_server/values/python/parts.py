"""The items and attributes of a Python object, and the object as an operand."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.cpython.objects import contents
from ncai_server.runtimes.cpython.objects.classes import Heap
from ncai_server.runtimes.cpython.objects.reprs import Bounds, Repr
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.values import containers, types
from ncai_server.values.children import Children, Node, identifier, prefix_of
from ncai_server.values.containers.shapes import LONGEST_WALK
from ncai_server.values.expressions.operands import Operand, Scalar, as_scalar, domain_of
from ncai_server.values.python.pointers import Object, has_own_members
from ncai_server.values.storage import Computed, Managed
from ncai_server.values.target import NoValue
from ncai_server.values.text import quote
from ncai_server.values.value import Mismatch, Value

T = TypeVar("T")

_LONGEST_KEY = 200
_KEY = Bounds(room=60, string=_LONGEST_KEY, inner_string=40, depth=2)
_MOST_DIGITS = 5
"""Of 30 bits each, in an int that may fit the widest C type."""
_BY_ADDRESS = re.compile(r"\(PyObject \*\)0x\w+")


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)[1:-1]


def children(node: Node, found: Object) -> Children | None:
    """None for the C members. With no children there would be no reference to ask for those by."""
    if has_own_members(node.value.type.target):
        return None
    held = _held(node, found)
    return held if held.total or isinstance(node.value.storage, Managed) else None


def _held(node: Node, found: Object) -> Children:
    heap, address, kind = found.heap, found.address, found.type.kind
    # On a C pointer, brackets with a number are C's.
    is_managed = isinstance(node.value.storage, Managed)
    takes_index = is_managed and not _BY_ADDRESS.fullmatch(node.expression or "")
    prefix = prefix_of(node, "")

    def child(name: str, held: int, suffix: str | None) -> Node:
        expression = prefix + suffix if prefix and suffix else f"(PyObject *){held:#x}"
        return Node(name, found.to(held), expression)

    if kind in contents.SEQUENCES:
        slots, form = heap.elements(address), "[{}]" if takes_index else ".{}"
        return Children(
            len(slots), lambda n: child(f"[{n}]", heap.memory.word(slots[n]), form.format(n)), True
        )
    if kind in contents.SETS:
        member = _walked(contents.members(heap, address))
        return Children(length(found), lambda n: child(f"[{n}]", member(n), None), True)
    if kind in contents.MAPPINGS:
        pair = _walked(contents.pairs(heap, address))

        def entry(index: int) -> Node:
            key, held = pair(index)
            return child(f"[{Repr(heap, _KEY).text(key)}]", held, _lookup(heap, key, takes_index))

        return Children(length(found), entry, True)
    named = list(contents.attributes(heap, address).items())

    def attribute(index: int) -> Node:
        name, held = named[index]
        is_usable = name.isidentifier() and not types.path_to(node.value.type.target, name)
        return child(printable(name), held, f".{identifier(name)}" if is_usable else None)

    return Children(len(named), attribute)


def member(found: Object, name: str) -> Value | None:
    """`.0` is the first item, as it is of a Rust tuple."""
    if name.isascii() and name.isdigit() and found.type.kind in contents.SEQUENCES:
        return _at(found, int(name))
    held = contents.attributes(found.heap, found.address).get(name)
    return found.to(held) if held else None


def element(found: Object, index: Operand) -> Value:
    heap, kind = found.heap, found.type.kind
    if kind not in (*contents.SEQUENCES, *contents.MAPPINGS):
        raise Mismatch(f"{_called(found)} has no items that an index could name")
    same, key = 0, None
    python = found.target.python
    if isinstance(index, Value) and python and python.follows(index.type):
        same = index.to_int()
        key = _plain(heap, same)
    elif isinstance(index, Value) and (text := _characters(index)) is not None:
        key = text.decode(errors="surrogateescape")
    elif index.type.kind in types.INTEGRAL:
        scalar = as_scalar(index)
        if scalar.number is None:
            raise NoValue(scalar.why)
        key = int(scalar.number)
    else:
        raise Mismatch(f"a key is an integer or a string, not {index.type.name}")
    if kind in contents.SEQUENCES:
        if not isinstance(key, int):
            raise Mismatch(f"the index of a {kind} is an integer")
        return _at(found, key)
    for candidate, held in islice(heap.items(found.address), LONGEST_WALK):
        if candidate == same or (key is not None and _plain(heap, candidate) == key):
            return found.to(held)
    if length(found) > LONGEST_WALK:
        raise NoValue(f"only the first {LONGEST_WALK} keys of a dict are searched")
    if key is None:
        raise NoValue("a key that is no int or str is found only if it is the very same object")
    raise Mismatch("the dict has no such key")


def length(found: Object) -> int:
    count = contents.length(found.heap, found.address)
    if count is None:
        raise Mismatch(f"{_called(found)} has no length that can be read")
    return count


def string(found: Object, enough: int | None) -> bytes | None:
    heap, address, most = found.heap, found.address, enough or containers.LONGEST_STRING
    if found.type.kind not in ("str", "bytes", "bytearray"):
        return None
    if enough is None and length(found) > most:
        raise RpcError(Code.LIMIT_EXCEEDED, f"the string is longer than {most} characters")
    if found.type.kind == "str":
        return heap.text(address, most).encode(errors="surrogatepass")
    return contents.octets(heap, address, most)


def number(found: Object) -> Scalar:
    heap, address, builtins = found.heap, found.address, found.target.builtins
    if found.type.kind == "float":
        return Scalar(builtins["double"], contents.real(heap, address))
    if found.type.kind not in ("int", "bool"):
        raise Mismatch(f"{_called(found)} is not a number; for its address, cast it to `void *`")
    if abs(heap.digits(address)) <= _MOST_DIGITS:
        whole = heap.integer(address)
        if domain_of(types.INT128).includes(whole):
            return Scalar(types.INT128, whole)
    raise Mismatch("the int does not fit in 128 bits")


def _called(found: Object) -> str:
    return f"a Python {printable(found.type.name)}"


def _at(found: Object, index: int) -> Value:
    slots = found.heap.elements(found.address)
    if not -len(slots) <= index < len(slots):
        raise Mismatch(f"index {index} is out of range: the length is {len(slots)}")
    return found.to(found.heap.memory.word(slots[index]))


def _characters(index: Value) -> bytes | None:
    if index.type.kind is types.Kind.ARRAY and isinstance(index.storage, Computed):
        # A literal may have a NUL inside.
        return index.to_bytes()[:-1]
    return containers.string_of(index)


def _plain(heap: Heap, key: int) -> int | str | None:
    """A key whose equality is that of its contents."""
    kind = heap.class_of(key).kind
    if kind == "str" and heap.length(key) <= containers.LONGEST_STRING:
        return heap.text(key)
    if kind in ("int", "bool") and abs(heap.digits(key)) <= _MOST_DIGITS:
        return heap.integer(key)
    return None


def _lookup(heap: Heap, key: int, takes_index: bool) -> str | None:
    """The brackets that name the key's value."""
    try:
        type = heap.class_of(key)
        plain = _plain(heap, key) if type is type.builtin else None
    except UnreadableError:
        return None
    if isinstance(plain, str) and len(plain) <= _LONGEST_KEY and plain.isprintable():
        return f"[{quote(plain)}]"
    return (
        f"[{plain}]" if takes_index and isinstance(plain, int) and plain.bit_length() < 64 else None
    )


def _walked(unread: Iterator[T]) -> Callable[[int], T]:
    """Remembers how far it has come, so that paging through a table reads it once."""
    found: list[T] = []

    def at(index: int) -> T:
        if index >= LONGEST_WALK:
            raise NoValue(f"only the first {LONGEST_WALK} items of a dict or a set are read")
        found.extend(islice(unread, max(index + 1 - len(found), 0)))
        if index >= len(found):
            raise NoValue(f"it ends after {len(found)} items")
        return found[index]

    return at
