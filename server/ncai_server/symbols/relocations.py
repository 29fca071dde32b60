"""The words that the loader fills in, which show what a program's calls really reach."""

from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.elf import Elf, Section, string_at
from ncai_server.symbols.table import symbol_rows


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
        names = [string_at(strings, row[0]) for row in symbol_rows(image, table)]
    for section in (*image.of_type(elf.SHT_RELA), *image.of_type(elf.SHT_REL)):
        if section.flags & elf.SHF_ALLOC:
            for address, kind, symbol, addend in relocation_rows(image, section):
                if kind == ifunc:
                    resolver = image.unrelocated_word(address) if addend is None else addend
                    if resolver is not None:
                        found.resolvers[address] = resolver
                elif kind in symbol_types and not addend and 0 < symbol < len(names):
                    found.names[address] = names[symbol]
    return found


def relocation_rows(image: Elf, section: Section) -> Iterator[tuple[int, int, int, int | None]]:
    """The address, type, symbol and addend of each. Without an addend, the word itself has it."""
    bits = 32 if image.layout.word_size == 8 else 8
    mask, has_addends = (1 << bits) - 1, section.type == elf.SHT_RELA
    for row in image.rows(section, image.layout.record("WWw" if has_addends else "WW")):
        yield row[0], row[1] & mask, row[1] >> bits, row[2] if has_addends else None
