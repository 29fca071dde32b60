"""What names mean at one place in the code. None of it depends on a particular frame."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.stacks import Frame
from ncai_server.symbols import names
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.symbols.dwarf.operations import Ops
from ncai_server.target.lookup import Definition, lookup
from ncai_server.target.module import Module
from ncai_server.values import types
from ncai_server.values.dwarf_types import constant
from ncai_server.values.locations import Binding, Site, site_at
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_VARIABLES = (dw.TAG_FORMAL_PARAMETER, dw.TAG_VARIABLE, dw.TAG_CONSTANT)
_UNKNOWN_FUNCTION = types.Basic("<function, no debug information>", Kind.FUNCTION, None)
_UNNAMED_PACK = "args"


class Declared(NamedTuple):
    name: str
    scope: str
    binding: Binding
    shadowed: bool


class Variable(NamedTuple):
    site: Site
    die: Die


class Meaning(NamedTuple):
    binding: Binding
    module: Module | None = None
    """Set if it is in a library other than the frame's, which may be unloaded at any time."""
    variable: Variable | None = None
    """What the binding reads. Without one, it is the same in every frame."""
    is_member: bool = False
    """The variable is `this`."""


class Names:
    def __init__(
        self, target: Target, module: Module | None, address: int | None, function: Function | None
    ) -> None:
        self._target = target
        self._module = module
        self._function = function
        self._site = site_at(target, module, address) if module and module.debug else None
        site = self._site
        self._unit = site.debug.unit_at(site.pc) if site and site.pc is not None else None
        self.meanings: dict[str, Meaning | None] = {}
        self.types: dict[tuple[str, str | None], Type | None] = {}

    @cached_property
    def declared(self) -> list[Declared]:
        """The frame's own variables, outermost first."""
        innermost = dict(self._locals)
        return [
            Declared(
                name,
                "argument" if die.tag == dw.TAG_FORMAL_PARAMETER else "local",
                self._site.bind(die),
                innermost[name] is not die,
            )
            for name, die in self._locals
            if self._site
        ]

    @cached_property
    def _locals(self) -> list[tuple[str, Die]]:
        site, function = self._site, self._function
        chain = site.debug.scopes_at(site.pc) if site and site.pc is not None else []
        if function is None or function.die not in chain:
            return []
        found = _variables_in(function.die)
        found.sort(key=lambda entry: entry[1].tag != dw.TAG_FORMAL_PARAMETER)
        for block in chain[chain.index(function.die) + 1 :]:
            if block.tag == dw.TAG_INLINED_SUBROUTINE:
                break
            found += _variables_in(block)
        return found

    def resolve(self, name: str) -> Meaning | None:
        if meaning := self._local(name) or self._member(name):
            return meaning
        for module in self._modules(name):
            if found := self._in_module(module, name):
                return self._meaning(found, module)
        for definition in lookup(self._target.modules, name.removeprefix("::")):
            return self._meaning(self._symbol(definition), definition.module)
        return None

    def arguments(self) -> list[tuple[str, Variable]]:
        return [
            (name, Variable(self._site, die))
            for name, die in self._locals
            if self._site and die.tag == dw.TAG_FORMAL_PARAMETER
        ]

    def local_location(self, name: str) -> tuple[Site, Ops] | None:
        """The location expression that holds here for one of the frame's own variables."""
        die = dict(self._locals).get(name)
        site = self._site
        return (site, site.operations(die, dw.AT_LOCATION)) if die and site else None

    def resolve_type(self, name: str, tag: str | None) -> Type | None:
        catalogue = self._target.catalogue
        builtin = None if tag else self._target.builtins.get(name)
        if builtin and not isinstance(builtin, types.Alias):
            return builtin
        for module in catalogue.starting_with(self._module, name)[: 1 if builtin else None]:
            for spelt in self._spellings(name):
                if type := catalogue.named(spelt, tag, module, self._unit):
                    return type
        return builtin

    def _meaning(self, found: Binding | Variable, module: Module) -> Meaning:
        stays = module is self._module or self._target.modules.entry_point in module
        if isinstance(found, Variable):
            return Meaning(found.site.bind(found.die), None if stays else module, found)
        return Meaning(found, None if stays else module)

    def _local(self, name: str) -> Meaning | None:
        die, site = dict(self._locals).get(name), self._site
        return Meaning(site.bind(die), None, Variable(site, die)) if die and site else None

    def _member(self, name: str) -> Meaning | None:
        this = dict(self._locals).get("this")
        if this is None or self._site is None or self._site.language != "cpp":
            return None
        if not types.path_to(self._site.types.type_of(this, "cpp").target, name):
            return None
        pointer = self._site.bind(this)

        def member(frame: Frame | None) -> Value:
            found = pointer(frame).dereference().member(name)
            assert found is not None
            return found

        return Meaning(member, None, Variable(self._site, this), is_member=True)

    def _modules(self, name: str) -> Iterator[Module]:
        """Those whose symbols have the name go first, so that others' DWARF is seldom loaded."""
        everything = self._target.catalogue.starting_with(self._module, name)
        yield from everything[:1]
        likely = [found.module for found in lookup(self._target.modules, name.removeprefix("::"))]
        yield from (m for m in dict.fromkeys(likely or everything) if m is not everything[0])

    def _spellings(self, name: str) -> Iterator[str]:
        """From within the function's own class and namespaces, outwards."""
        if self._function and not name.startswith("::"):
            scopes = names.components(self._function.name)[:-1]
            for depth in range(len(scopes), 0, -1):
                yield "::".join(["", *scopes[:depth], name])
        yield name

    def _in_module(self, module: Module, name: str) -> Binding | Variable | None:
        debug, target = module.debug, self._target
        if debug is None:
            return None
        site = self._site if module is self._module else None
        site = site or site_at(target, module, None)
        for spelt in self._spellings(name):
            variables, enumerators = debug.variables_named(spelt), debug.enumerators_named(spelt)
            die = min((*variables, *enumerators), key=self._distance, default=None)
            if die and die.tag != dw.TAG_ENUMERATOR:
                return Variable(site, die)
            if die and (enumeration := die.parent):
                type = site.types.read(enumeration, site.language)
                number = constant(die, dw.AT_CONST_VALUE, target.byte_order)
                return _fixed(Value.of_int(target, type, number or 0))
        functions = [each for each in debug.functions_named(name) if not each.inlined]
        # A call goes to what the symbol names, which may be a wrapper or one of many versions.
        symbols = [found.address for found in lookup(target.modules, name, [module])]
        for function in sorted(functions, key=lambda each: self._distance(each.die)):
            if not symbols or module.bias + function.entry in symbols:
                type = site.types.read(function.die.declaration, function.language)
                return _fixed(Value.at(target, type, module.bias + function.entry))
        *scopes, last = names.components(name)
        for function in debug.functions_named("::".join(scopes)) if any(scopes) else ():
            for own, die in _variables_in(function.die):
                ops = site.operations(die, dw.AT_LOCATION)
                if own == last and [op.code for op in ops] == [dw.OP_ADDR]:
                    return Variable(site, die)
        return None

    def _distance(self, die: Die) -> tuple[bool, bool, bool]:
        return die.unit != self._unit, not die.flag(dw.AT_EXTERNAL), die.tag == dw.TAG_ENUMERATOR

    def _symbol(self, definition: Definition) -> Binding:
        return _fixed(Value.at(self._target, self._symbol_type(definition), definition.address))

    def _symbol_type(self, definition: Definition) -> Type:
        if self._site and self._unit:
            for die in self._unit.children():
                if die.tag == dw.TAG_VARIABLE and die.name == definition.name:
                    return self._site.types.type_of(die)
        size = definition.size
        if definition.kind != "object":
            return _UNKNOWN_FUNCTION
        name = f"<{size} bytes, no debug information>"
        if size in (1, 2, 4, 8):
            return types.Basic(name, Kind.INT, size, signed=True)
        return types.Basic(name, Kind.OPAQUE, size or None)


def _fixed(value: Value) -> Binding:
    return lambda frame: value


def _variables_in(block: Die) -> list[tuple[str, Die]]:
    """In the source's order. An optimised copy of a block leaves out those it has no use for."""
    own = {die.declaration: (name, die) for name, die in _listed(block)}
    found = []
    if block.has_own(dw.AT_ABSTRACT_ORIGIN) and (origin := block.origin):
        found = [(name, own.pop(die.declaration, (name, die))[1]) for name, die in _listed(origin)]
    return [(name, die) for name, die in (*found, *own.values()) if name]


def _listed(block: Die) -> list[tuple[str, Die]]:
    """The arguments of a parameter pack share its name, so they are numbered: `rest#0`."""
    found = []
    for die in block.children():
        if die.tag == dw.TAG_GNU_FORMAL_PARAMETER_PACK:
            pack = die.name or _UNNAMED_PACK
            found += [(each.name or f"{pack}#{n}", each) for n, each in enumerate(die.children())]
        elif die.tag in _VARIABLES and not _is_internal(die):
            found.append((die.name or "", die))
    arguments = [name if die.tag == dw.TAG_FORMAL_PARAMETER else "" for name, die in found]
    for index, name in enumerate(arguments):
        if name and arguments.count(name) > 1:
            found[index] = f"{name}#{arguments[:index].count(name)}", found[index][1]
    return found


def _is_internal(die: Die) -> bool:
    """Such as the length of a variable-length array, or the ends of a range in a `for`."""
    name = die.name or ""
    if die.tag == dw.TAG_VARIABLE and die.declaration.flag(dw.AT_DECLARATION):
        return True
    return die.flag(dw.AT_ARTIFICIAL) and (name.startswith("__") or "." in name)
