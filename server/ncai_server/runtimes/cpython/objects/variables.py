"""The variables of a running call, from the interpreter's own record of it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ncai_server.runtimes.cpython.objects import layout
from ncai_server.runtimes.cpython.objects.classes import Heap

MOST_LISTED = 2000
"""Of a module's or a class's variables."""

_MOST_LOCALS = 1 << 16
# In `co_flags`.
_OPTIMIZED, _VARARGS, _VARKEYWORDS = 1, 4, 8
# In `co_localspluskinds`.
_CELL, _FREE = 0x40, 0x80
_TAGS = 3
"""From 3.14 on, the low bits of a frame's reference say whether it is counted."""


class Variable(NamedTuple):
    name: str
    object: int
    """Zero if it is not bound."""
    is_argument: bool = False


class Record:
    """A `PyFrameObject` in 3.10, and a `_PyInterpreterFrame` since."""

    def __init__(self, heap: Heap, address: int) -> None:
        self._heap = heap
        self._address = address
        self._code = self._reference(heap.layout.f_code)
        if heap.class_of(self._code).kind != "code":
            raise heap.memory.torn(f"the frame at {address:#x} has no code")
        self._flags = heap.memory.int32(self._code + heap.layout.co_flags)

    def variables(self) -> list[Variable]:
        """Those that are bound, less the `__names__` that a module or a class is given."""
        heap, found = self._heap, self._fast()
        if namespace := self._namespace():
            for key, value in islice(heap.items(namespace), MOST_LISTED):
                name = heap.name(key)
                if name and not name[:2] == name[-2:] == "__":
                    found.setdefault(name, Variable(name, value))
        return [each for each in found.values() if each.object]

    @property
    def has_unlisted(self) -> bool:
        namespace = self._namespace()
        return namespace is not None and self._heap.length(namespace) > MOST_LISTED

    def lookup(self, name: str) -> int | None:
        """A local, or else a global. Zero for a local that is not bound."""
        if own := self._fast().get(name):
            return own.object
        for namespace in (self._namespace(), self._reference(self._heap.layout.f_globals)):
            if namespace and (found := self._heap.item(namespace, name)):
                return found
        return None

    def _namespace(self) -> int | None:
        """Where a module, a class body or `exec` keeps its variables."""
        address = 0 if self._flags & _OPTIMIZED else self._reference(self._heap.layout.f_locals)
        return address if address and self._heap.flags_of(address) & layout.IS_DICT else None

    def _fast(self) -> dict[str, Variable]:
        heap, at = self._heap, self._heap.layout
        count = heap.memory.int32(self._code + at.co_argcount)
        count += heap.memory.int32(self._code + at.co_kwonlyargcount)
        count += (self._flags & (_VARARGS | _VARKEYWORDS)).bit_count()
        found: dict[str, Variable] = {}
        for index, (name, may_be_cell) in enumerate(islice(self._declared(), _MOST_LOCALS)):
            held = self._reference(at.localsplus + index * layout.WORD)
            if held and may_be_cell and heap.class_of(held).kind == "cell":
                held = heap.field(held, 0)
            if not held and not self._flags & _OPTIMIZED:
                # The variable of an inlined comprehension hides the module's only while it runs.
                continue
            # 3.10 moves an argument that is captured to a cell further on.
            earlier = found.get(name)
            if earlier is None or not earlier.object:
                is_argument = earlier.is_argument if earlier else index < count
                found[name] = Variable(name, held, is_argument)
        return found

    def _declared(self) -> Iterator[tuple[str, bool]]:
        heap, at = self._heap, self._heap.layout

        def names(offset: int) -> Iterator[str]:
            return map(heap.text, heap.sequence(heap.memory.word(self._code + offset)))

        if heap.build.version == (3, 10):
            for offset in (at.co_varnames, at.co_cellvars, at.co_freevars):
                yield from ((name, offset != at.co_varnames) for name in names(offset))
        else:
            kinds = heap.data(heap.memory.word(self._code + at.co_localspluskinds))
            for name, kind in zip(names(at.co_localsplusnames), kinds, strict=False):
                yield name, bool(kind & (_CELL | _FREE))

    def _reference(self, offset: int) -> int:
        return self._heap.memory.word(self._address + offset) & ~_TAGS
