"""What an object holds, as a programmer thinks of it."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from ncai_server.runtimes.cpython.objects import layout
from ncai_server.runtimes.cpython.objects.classes import Heap

T = TypeVar("T")

SEQUENCES = ("list", "tuple")
SETS = ("set", "frozenset")
MAPPINGS = ("dict", "collections.OrderedDict")

_MOST_ATTRIBUTES = 100_000
_DOUBLE = struct.Struct("<d")
_NODE_NEXT = 16
_BOOKKEEPING = ("__dict__", "__weakref__", "__weaklistoffset__")


def length(heap: Heap, address: int) -> int | None:
    kind = heap.class_of(address).kind
    if kind in SETS:
        return heap.plausible(heap.signed(address + heap.layout.set_used))
    is_sized = kind in (*SEQUENCES, *MAPPINGS, "str", "bytes", "bytearray")
    return heap.length(address) if is_sized else None


def real(heap: Heap, address: int, index: int = 0) -> float:
    """A float, or one part of a complex number."""
    start = address + heap.layout.head + index * _DOUBLE.size
    number: float = _DOUBLE.unpack(heap.memory.read(start, _DOUBLE.size))[0]
    return number


def octets(heap: Heap, address: int, most: int) -> bytes:
    """The start of a bytes or a bytearray."""
    if heap.flags_of(address) & layout.IS_BYTES:
        return heap.data(address, most)
    start = heap.memory.word(address + heap.layout.ob_start)
    return heap.memory.read(start, min(heap.length(address), most))


def members(heap: Heap, address: int) -> Iterator[int]:
    """Of a sequence or a set. One that is being filled has null pointers."""
    if heap.class_of(address).kind in SEQUENCES:
        return map(heap.memory.word, heap.elements(address))
    return _exactly(heap, address, heap.members(address))


def pairs(heap: Heap, address: int) -> Iterator[tuple[int, int]]:
    """Of a mapping, in its order."""
    is_plain = heap.class_of(address).kind == "dict"
    return _exactly(heap, address, heap.items(address) if is_plain else _linked(heap, address))


def attributes(heap: Heap, address: int) -> dict[str, int]:
    """Those that are stored in the object. Properties would have to be run."""
    type, found = heap.class_of(address), {}
    if type.kind == "BaseException":
        found["args"] = heap.memory.word(address + heap.layout.exception_args)
    for key, value in islice(heap.attributes(address), _MOST_ATTRIBUTES):
        if (name := heap.name(key)) is not None:
            found[name] = value
    slots = {name: heap.memory.word(address + offset) for name, offset in type.slots()}
    slots = {name: value for name, value in slots.items() if value and name not in _BOOKKEEPING}
    # Slots come first, and win, as descriptors do.
    return {name: value for name, value in (slots | found | slots).items() if value}


def _exactly(heap: Heap, address: int, found: Iterator[T]) -> Iterator[T]:
    """As many as the container says that it has."""
    for _ in range(length(heap, address) or 0):
        if (each := next(found, None)) is None:
            raise heap.memory.torn(f"the container at {address:#x} has fewer items than it says")
        yield each


def _linked(heap: Heap, address: int) -> Iterator[tuple[int, int]]:
    """An OrderedDict keeps its order in a list of its own."""
    unread, values = heap.items(address), dict[int, int]()
    node = heap.memory.word(address + heap.layout.od_first)
    while node:
        key = heap.memory.word(node)
        while key not in values:
            if (pair := next(unread, None)) is None:
                return
            values[pair[0]] = pair[1]
        yield key, values.pop(key)
        node = heap.memory.word(node + _NODE_NEXT)
