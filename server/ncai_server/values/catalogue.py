"""The types of a whole program."""

from collections.abc import Iterator

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.values.dwarf_types import RECORD_TAGS, TypeReader
from ncai_server.values.types import Type

_TAGS = {
    "struct": (dw.TAG_STRUCTURE_TYPE, dw.TAG_CLASS_TYPE),
    "class": (dw.TAG_STRUCTURE_TYPE, dw.TAG_CLASS_TYPE),
    "union": (dw.TAG_UNION_TYPE,),
    "enum": (dw.TAG_ENUMERATION_TYPE,),
}


class Catalogue:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._readers: dict[Module, TypeReader] = {}

    def reader(self, module: Module) -> TypeReader:
        """For a module that has debug information."""
        if module not in self._readers:
            cpu = self._modules.view.machine
            self._readers[module] = TypeReader(module, cpu, self._definitions)
        return self._readers[module]

    def forget_unloaded(self) -> None:
        loaded = set(self._modules.everything())
        self._readers = {m: reader for m, reader in self._readers.items() if m in loaded}

    def starting_with(self, first: Module | None, name: str = "") -> list[Module]:
        """Given a name, it leaves out some that cannot have it."""
        images = (m for m in reversed(self._modules.generated) if m is first or m.may_define(name))
        return sorted((*self._modules, *images), key=lambda module: module is not first)

    def named(self, name: str, tag: str | None, module: Module, unit: Die | None) -> Type | None:
        """Within one module. `tag` is a keyword such as `struct`. That unit's type is preferred."""
        dies = module.debug.types_named(name) if module.debug else []
        if tag:
            dies = [die for die in dies if die.tag in _TAGS[tag]]
        # In C, a bare name is a typedef before it is a tag.
        best = min(dies, key=lambda d: (d.unit != unit, d.tag != dw.TAG_TYPEDEF), default=None)
        return self.reader(module).read(best, unit.language if unit else None) if best else None

    def record_named(self, name: str, first: Module) -> Type | None:
        for reader, die in self._definitions(name, first):
            if die.tag in RECORD_TAGS:
                return reader.read(die, "cpp")
        return None

    def _definitions(self, name: str, first: Module) -> Iterator[tuple[TypeReader, Die]]:
        for module in self.starting_with(first, name):
            for die in module.debug.types_named(f"::{name}") if module.debug else ():
                yield self.reader(module), die
