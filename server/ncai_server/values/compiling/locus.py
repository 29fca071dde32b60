"""A place in the code, and what is known there with no thread at hand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ncai_server.arch import ir
from ncai_server.stacks.positions import Position, positions_of
from ncai_server.target.module import Module
from ncai_server.unwind.spots import Spot, spot_in_module
from ncai_server.values.names import Meaning, Names
from ncai_server.values.scope import Scope
from ncai_server.values.target import Target
from ncai_server.values.types import Type
from ncai_server.values.value import Value

_VECTOR_SIZE = 16


@dataclass(frozen=True)
class Locus:
    target: Target
    module: Module
    address: int
    inlined: int = 0
    """How many inlined calls to skip, from the innermost outwards."""

    @cached_property
    def spot(self) -> Spot:
        return spot_in_module(self.target.modules.view, self.module, self.address, False)

    @cached_property
    def position(self) -> Position:
        positions = positions_of(self.spot)
        return positions[min(self.inlined, len(positions) - 1)]

    @cached_property
    def scope(self) -> Frameless:
        return Frameless(self)

    def keeps(self, module: Module) -> bool:
        """Whether that library is loaded for as long as this code is."""
        modules = self.target.modules
        kept = [each for each in (self.module, modules.at(modules.entry_point)) if each]
        for each in kept:
            if each is module:
                return True
            names = each.needed()
            kept += [m for m in modules if m not in kept and any(map(m.is_called, names))]
        return False

    def register(self, dwarf: int) -> ir.Node:
        """Of a vector register, the low word."""
        machine = self.target.machine
        if dwarf == machine.frames.pc:
            return ir.Const(self.address)
        register = machine.arch.by_dwarf.get(dwarf)
        is_integer = dwarf in machine.frames.general or dwarf == machine.abi.thread_pointer
        if is_integer or (register and register.size == _VECTOR_SIZE and not register.scalable):
            return ir.Reg(dwarf)
        raise ir.UnfitError(f"a probe cannot read register {register.name if register else dwarf}")


class Frameless(Scope):
    """Has the names of a frame at the locus, but only those values that need none.

    It shares no meanings with the interpreter, since a probe may be compiled before the loader has
    bound a library's variables.
    """

    __slots__ = ("_language",)

    def __init__(self, locus: Locus) -> None:
        function = locus.position.function
        self.target, self.frame = locus.target, None
        self.target.check_caches()
        self.names = Names(locus.target, locus.module, locus.address, function)
        self._language = function.language if function else None

    @property
    def language(self) -> str | None:
        return self._language

    def meaning(self, name: str) -> Meaning | None:
        if name not in self.names.meanings:
            self.names.meanings[name] = self.names.resolve(name)
        return self.names.meanings[name]

    def lookup(self, name: str) -> Value | None:
        meaning = self.meaning(name)
        return meaning.binding(None) if meaning else None

    def type_named(self, name: str, tag: str | None = None) -> Type | None:
        return self.names.resolve_type(name, tag)
