"""From a name to the code or data that the program really uses under it."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ncai_server.symbols import names
from ncai_server.symbols.table import FUNC, IFUNC, NOTYPE, OBJECT, Symbol, SymbolTable
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.target.view import read_word
from ncai_server.text import decode

_KINDS = {FUNC: "function", OBJECT: "object", IFUNC: "resolver", NOTYPE: "unknown"}

Caller = Callable[[int], int | None]
"""Runs a function of no arguments in the target, and gives its result if it returns."""


class Definition(NamedTuple):
    name: str
    address: int
    size: int
    kind: str
    version: str | None
    module: Module
    used: bool
    """False for an old version that no loaded module asks for."""
    linkage_name: str


def lookup(
    modules: Modules,
    name: str,
    within: list[Module] | None = None,
    call: Caller | None = None,
    *,
    any_scope: bool = False,
    near_only: bool = False,
) -> list[Definition]:
    """In the loader's order of search. `call` is the last resort for an IFUNC.

    `area` means `geometry::area` too if nothing is called just that, or with `any_scope`.
    """
    plain, _, version = name.encode().partition(b"@")
    version = version.lstrip(b"@")
    near, far = modules.by_nearness() if within is None else (within, [])
    near = [module for module in near if module.may_define(name)]
    tables = [(module, module.symbols) for module in (*near, *far)]
    found = _search(tables + [(m, m.debug_files.symbols) for m in near], plain, any_scope)
    if not found and not near_only:
        found = _search([(m, m.debug_files.symbols) for m in far], plain, any_scope)
    found = [entry for entry in found if not version or entry[1].version == version]
    if not found:
        return []
    imports = [module.symbols.imports for module in modules]
    wanted = [needs[plain] for needs in imports if needs.get(plain)]
    rank = {module: index for index, module in enumerate(modules)}

    def preference(entry: tuple[Module, Symbol]) -> tuple[bool, int, bool, bool]:
        module, symbol = entry
        # The program's own static function hides a library's; a library's hides nothing.
        # The images of JITs come last, the newest of them first.
        place = rank.get(module, sys.maxsize - module.id)
        hidden = not symbol.exported and place > 0
        return hidden, place, [symbol.version] != wanted[:1], not symbol.default

    definitions = []
    for module, symbol in sorted(found, key=preference):
        definition = Definition(
            name=names.demangle(symbol.name),
            address=module.bias + symbol.address,
            size=symbol.size,
            kind=_KINDS[symbol.type],
            version=decode(symbol.version) if symbol.version else None,
            module=module,
            used=bool(version) or symbol.default or symbol.version in wanted,
            linkage_name=decode(symbol.name),
        )
        if symbol.type == IFUNC:
            definition = _implementation(modules, definition, symbol, call)
        definitions.append(definition)
    return definitions


def _search(
    tables: list[tuple[Module, SymbolTable]], name: bytes, any_scope: bool
) -> list[tuple[Module, Symbol]]:
    found = [(module, symbol) for module, table in tables for symbol in table.named(name)]
    if any_scope or not found:
        text = decode(name)
        scoped = [(module, symbol) for module, table in tables for symbol in table.called(text)]
        plain = names.split_parameters(text)[0]
        whole = [
            (module, symbol)
            for module, symbol in scoped
            if names.matches(plain, names.demangle(symbol.name), whole=True)
        ]
        found += scoped if any_scope else whole or scoped
    # A debug file repeats the module's own symbols, and a constructor has two names.
    unique: dict[tuple[Module, int, bytes | None], tuple[Module, Symbol]] = {}
    places = set()
    for module, symbol in found:
        if symbol.version or (module, symbol.address) not in places:
            places.add((module, symbol.address))
            unique.setdefault((module, symbol.address, symbol.version), (module, symbol))
    return list(unique.values())


def _implementation(
    modules: Modules, resolver: Definition, symbol: Symbol, call: Caller | None
) -> Definition:
    module = resolver.module
    address = module.ifunc_choices.get(resolver.address) or next(
        _bound(modules, module, symbol), None
    )
    if address is None and call and _is_relocated(modules, module):
        address = call(resolver.address)
    home = modules.at(address) if address else None
    if not address or not home or not home.has_code_at(address):
        return resolver
    module.ifunc_choices[resolver.address] = address
    home.ifunc_names.setdefault(address, resolver.name)
    named = home.symbols.covering(address - home.bias)
    size = named.size if named and named.address == address - home.bias else 0
    return resolver._replace(address=address, size=size, kind="function")


def _bound(modules: Modules, module: Module, symbol: Symbol) -> Iterator[int]:
    """What the loader has already stored where calls to this IFUNC go through."""
    for slot, resolver in module.relocations.resolvers.items():
        if resolver == symbol.address and (value := _filled(modules, module, slot)):
            yield value
    for user in modules:
        imports = user.symbols.imports
        if symbol.name in imports and imports[symbol.name] == symbol.version:
            for slot, name in user.relocations.names.items():
                value = _filled(modules, user, slot) if name == symbol.name else None
                # Anywhere else, it may be another module's function of the same name.
                if value and value in module:
                    yield value


def _filled(modules: Modules, module: Module, slot: int) -> int | None:
    """The value of a relocated word, unless it still leads to the loader's lazy binding."""
    arch = modules.view.machine.arch
    value = read_word(modules.view, module.bias + slot)
    in_file = module.unrelocated(slot, arch.word_size)
    if in_file is None:
        # Lazy binding starts in the module's own code, and only a name is bound lazily.
        may_be_lazy = value in module and slot not in module.relocations.resolvers
        return value if modules.at(value) and not may_be_lazy else None
    initial = int.from_bytes(in_file, arch.byte_order)
    return None if value in (0, initial, module.bias + initial) else value


def _is_relocated(modules: Modules, module: Module) -> bool:
    """Before that, a resolver would crash, or choose without knowing the CPU."""
    # The loader fills in a module's own IFUNC words last.
    slots = module.relocations.resolvers or module.relocations.names
    return any(_filled(modules, module, slot) for slot in slots)
