"""What an object's type says of it: its name, the built-in type that it extends, its slots."""

import struct
from collections.abc import Iterator
from functools import cached_property

from ncai_server.runtimes.cpython.objects import layout
from ncai_server.runtimes.cpython.objects.reader import Objects

_LONGEST_NAME = 1024
_DEEPEST_BASE = 256
_MOST_MEMBERS = 1024
_MEMBER = struct.Struct("<Qi4xq16x")
"""A `PyMemberDef`: name, type and offset."""
_OBJECT_MEMBERS = (6, 16)
"""`T_OBJECT` and `T_OBJECT_EX`."""

_BY_FLAG = {
    layout.IS_INT: "int",
    layout.IS_LIST: "list",
    layout.IS_TUPLE: "tuple",
    layout.IS_BYTES: "bytes",
    layout.IS_STR: "str",
    layout.IS_DICT: "dict",
    layout.IS_EXCEPTION: "BaseException",
    layout.IS_TYPE: "type",
}
_BY_NAME = frozenset({
    "NoneType", "NotImplementedType", "ellipsis", "bool", "float", "complex", "bytearray", "set",
    "frozenset", "range", "slice", "function", "builtin_function_or_method", "method", "module",
    "code", "cell", "generator", "coroutine", "async_generator", "collections.OrderedDict",
    "object",
})  # fmt: skip


class Class:
    def __init__(self, heap: "Heap", address: int) -> None:
        self._heap = heap
        self.address = address
        self.flags = self._field(heap.layout.tp_flags)

    @cached_property
    def tp_name(self) -> str:
        return self._heap.memory.text(self._field(self._heap.layout.tp_name))

    @property
    def short_name(self) -> str:
        return self.tp_name.rpartition(".")[2]

    @cached_property
    def name(self) -> str:
        """With its module, as `repr` has it."""
        heap = self._heap
        if self.flags & layout.HEAP_TYPE and (own := self._field(heap.layout.tp_dict)):
            module = heap.name(heap.item(own, "__module__"))
            if module not in (None, "builtins"):
                return f"{module}.{heap.name(self._field(heap.layout.ht_qualname))}"
        return self.tp_name

    @cached_property
    def lineage(self) -> list["Class"]:
        """Itself, and the bases whose C structs its own begins with."""
        found = [self]
        while base := found[-1]._field(self._heap.layout.tp_base):
            if len(found) > _DEEPEST_BASE:
                raise self._heap.memory.torn(f"the type at {self.address:#x} is its own base")
            found.append(self._heap.class_at(base))
        return found

    @cached_property
    def builtin(self) -> "Class":
        """The nearest in its lineage whose contents can be read."""
        known = _BY_NAME | {name for flag, name in _BY_FLAG.items() if self.flags & flag}
        for each in self.lineage:
            # A class of the program's may have any name.
            if not each.flags & layout.HEAP_TYPE and each.tp_name in known:
                return each
        raise self._heap.memory.torn(f"the type at {self.address:#x} is not ready")

    @property
    def kind(self) -> str:
        return self.builtin.tp_name

    @property
    def has_own_repr(self) -> bool:
        """Then only running it would tell what `repr` gives."""
        offset = self._heap.layout.tp_repr
        return self._field(offset) != self.builtin._field(offset)

    def slots(self) -> Iterator[tuple[str, int]]:
        """Names and offsets: its `__slots__`, and the objects that a type written in C declares."""
        memory = self._heap.memory
        size = self._field(self._heap.layout.tp_basicsize)
        for each in reversed(self.lineage):
            start = each._field(self._heap.layout.tp_members)
            for index in range(_MOST_MEMBERS if start else 0):
                if not memory.word(at := start + index * _MEMBER.size):
                    break
                name, type, offset = _MEMBER.unpack(memory.read(at, _MEMBER.size))
                # The fields of a struct sequence are the items of its tuple.
                if type in _OBJECT_MEMBERS and 0 < offset < size:
                    yield memory.text(name), offset

    def _field(self, offset: int) -> int:
        return self._heap.memory.word(self.address + offset)


class Heap(Objects):
    """Objects with their classes."""

    @cached_property
    def _classes(self) -> dict[int, Class]:
        return {}

    def class_at(self, address: int) -> Class:
        if address not in self._classes:
            self._classes[address] = Class(self, address)
        return self._classes[address]

    def class_of(self, address: int) -> Class:
        return self.class_at(self.type_of(address))

    def field(self, address: int, index: int) -> int:
        """One of the words that follow an object's header."""
        return self.memory.word(address + self.layout.head + index * layout.WORD)

    def name(self, address: int | None) -> str | None:
        """None unless it is a str."""
        if address and self.flags_of(address) & layout.IS_STR:
            is_cut = self.length(address) > _LONGEST_NAME
            return self.text(address, _LONGEST_NAME) + "..." * is_cut
        return None
