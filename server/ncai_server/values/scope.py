"""The names that can be used in one frame, or in none."""

from contextlib import suppress
from typing import NamedTuple

from ncai_server.runtimes.interface import UnreadableError
from ncai_server.stacks import Frame
from ncai_server.unwind.generated import Call
from ncai_server.values.names import Names
from ncai_server.values.registers import register_value
from ncai_server.values.target import Target
from ncai_server.values.types import Type
from ncai_server.values.value import Value

_TAGS = ("struct", "union", "class", "enum")


class Local(NamedTuple):
    name: str
    scope: str
    """`argument` or `local`."""
    value: Value
    shadowed: bool


class Scope:
    """Cheap to make. What a name means is worked out once for each place in the code."""

    __slots__ = ("frame", "names", "target")

    def __init__(self, target: Target, frame: Frame | None) -> None:
        self.target = target
        self.frame = frame
        function = frame.function if frame else None
        key = (frame.lookup_pc if frame else None, function.die if function else None)
        target.check_caches()
        names = target.names.get(key)
        if names is None:
            names = Names(target, frame.module if frame else None, key[0], function)
            target.names[key] = names
        self.names = names
        """The same object for as long as every name means the same."""

    @property
    def language(self) -> str | None:
        return self.frame.function.language if self.frame and self.frame.function else None

    @property
    def is_managed(self) -> bool:
        return bool(self.frame and self.frame.position.call)

    @property
    def interpreted(self) -> Call | None:
        """The frame's call, if it has variables that can be read from its interpreter."""
        call = self.frame.position.call if self.frame else None
        return call if call and call.record and call.language == "python" else None

    @property
    def problem(self) -> str | None:
        """Why the frame's variables are not known."""
        frame = self.frame
        if frame is None or frame.function:
            return None
        if (call := self.interpreted) and (python := self.target.python):
            return python.problem(call)
        if call := frame.position.call:
            language = ".NET" if call.language == "dotnet" else call.language.capitalize()
            return f"{language} variables are not shown, only native ones"
        if frame.module is None:
            return f"the code at {frame.pc:#x} is in no module"
        place = frame.name or f"the code at {frame.pc:#x}"
        return frame.module.debug_problem or f"{place} has no debug information"

    def variables(self) -> list[Local]:
        if (call := self.interpreted) and (python := self.target.python):
            with suppress(UnreadableError):
                return python.variables(call)
        return [
            Local(each.name, each.scope, each.binding(self.frame), each.shadowed)
            for each in self.names.declared
        ]

    def lookup(self, name: str) -> Value | None:
        """A local, a member of `this`, a global, an enumerator, a function or a plain symbol."""
        if self.is_managed and "::" not in name:
            if (call := self.interpreted) and (python := self.target.python):
                return python.lookup(call, name)
            # It may be the method's own variable, and some library has a global of any name.
            return None
        meanings = self.names.meanings
        meaning = meanings.get(name)
        if meaning is None or (meaning.module and not self.target.is_loaded(meaning.module)):
            self.target.refresh()
            if meaning or name not in meanings:
                meanings[name] = self.names.resolve(name)
            if meanings[name] is None and self.target.finds_a_jit():
                meanings[name] = self.names.resolve(name)
            if (meaning := meanings[name]) is None:
                return None
        return meaning.binding(self.frame)

    def type_named(self, name: str, tag: str | None = None) -> Type | None:
        """The keyword of `struct point` may come with the name, or as `tag`."""
        known, key = self.names.types, (name, tag)
        if known.get(key) is None:
            self.target.refresh()
            if key not in known:
                keyword, _, rest = name.partition(" ")
                if rest and keyword in _TAGS:
                    name, tag = rest, keyword
                known[key] = self.names.resolve_type(name, tag)
        if known[key] is None and not tag and (python := self.target.python):
            return python.type_named(name)
        return known[key]

    def register(self, name: str) -> Value | None:
        """By name or role, without the `$`. None if the CPU has no such register."""
        return register_value(self.target, self.frame, name)
