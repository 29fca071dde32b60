"""Functions by name. CPython keeps no list of them, so they are looked for in its modules."""

from collections.abc import Iterator
from contextlib import suppress

from ncai_server.runtimes.cpython.layout import Layout
from ncai_server.runtimes.cpython.objects import Objects
from ncai_server.runtimes.cpython.objects.layout import IS_STR, IS_TYPE
from ncai_server.runtimes.interface import UnreadableError

_MOST_WRAPPERS = 16
_HOLDERS = ("staticmethod", "classmethod", "property")
"""The first field of each is its function."""


class Functions:
    def __init__(self, objects: Objects, layout: Layout) -> None:
        self._objects = objects
        self._word = objects.memory.word
        self._at = layout

    def code_named(self, interpreter: int, name: str) -> Iterator[int]:
        """`Class.method` in any module, or `package.module.Class.method`. The last may be `*`."""
        objects, modules = self._objects, self._word(interpreter + self._at.modules)
        for key, module in objects.items(modules) if modules else ():
            # A program may put anything there, and may be changing it.
            with suppress(UnreadableError):
                paths = {name, name.removeprefix(f"{objects.text(key)}.")} - {"*"}
                for path in paths:
                    for found in self._under(module, path.split(".")):
                        yield from self._code_of(found)

    def _under(self, owner: int, path: list[str]) -> Iterator[int]:
        objects, (first, *rest) = self._objects, path
        if not objects.flags_of(owner) & IS_TYPE:
            members = objects.attributes(owner)
        elif dictionary := self._word(owner + self._at.tp_dict):
            members = objects.items(dictionary)
        else:
            return
        for key, member in members:
            if first == "*" and not rest:
                yield member
            elif self._is_called(key, first):
                if not rest:
                    yield member
                elif objects.flags_of(member) & IS_TYPE:
                    yield from self._under(member, rest)
                return

    def _is_called(self, key: int, name: str) -> bool:
        objects = self._objects
        is_like = objects.signed(key + self._at.ob_size) == len(name)
        return is_like and bool(objects.flags_of(key) & IS_STR) and objects.text(key) == name

    def _code_of(self, member: int | None) -> Iterator[int]:
        """Of a function that decorators have wrapped, the code that has its name."""
        code = None
        for _ in range(_MOST_WRAPPERS):
            if not member:
                break
            kind = self._objects.type_name(member)
            if kind == "function":
                code = self._word(member + self._at.func_code)
            if kind in _HOLDERS:
                member = self._word(member + self._at.head)
            elif kind in ("function", "functools._lru_cache_wrapper"):
                member = self._objects.attribute(member, "__wrapped__")
            else:
                break
        if code:
            yield code
