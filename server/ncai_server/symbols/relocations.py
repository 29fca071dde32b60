"""The words that the loader fills in, which show what a program's calls really reach."""

import struct
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.elf import Elf, string_at
from ncai_server.symbols.table import SYMBOL

_RELA = struct.Struct("<QIIq")


class Relocations(NamedTuple):
    names: dict[int, bytes]
    """By address, the words that get a symbol's address."""
    resolvers: dict[int, int]
    """By address, the words that get what one of the file's own IFUNC resolvers returns."""


def read_relocations(image: Elf | None, symbol_types: frozenset[int], ifunc: int) -> Relocations:
    found = Relocations({}, {})
    if image is None:
        return found
    names: list[bytes] = []
    for table in image.of_type(elf.SHT_DYNSYM):
        strings = image.contents(image.section(table.link))
        names = [string_at(strings, row[0]) for row in image.rows(table, SYMBOL)]
    for section in image.of_type(elf.SHT_RELA):
        if section.flags & elf.SHF_ALLOC:
            for address, kind, symbol, addend in image.rows(section, _RELA):
                if kind == ifunc:
                    found.resolvers[address] = addend
                elif kind in symbol_types and not addend and 0 < symbol < len(names):
                    found.names[address] = names[symbol]
    return found
