"""An ELF file's symbols, by name and by address."""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.elf import Elf, Section, string_at
from ncai_server.symbols.versions import symbol_versions

NOTYPE, OBJECT, FUNC, IFUNC = 0, 1, 2, 10
SYMBOL = struct.Struct("<IBBHQQ")

_ADDRESSED = frozenset({NOTYPE, OBJECT, FUNC, IFUNC})
_LOCAL = 0


class Symbol(NamedTuple):
    address: int
    size: int
    name: bytes
    type: int
    exported: bool
    version: bytes | None
    default: bool
    """Whether a program linked today would get this version."""


class SymbolTable:
    """Both `.dynsym` and `.symtab`."""

    def __init__(self, image: Elf | None) -> None:
        self.imports: dict[bytes, bytes | None] = {}
        """The names that the file takes from others, and the version of each that it asks for."""
        self._by_name: defaultdict[bytes, list[Symbol]] = defaultdict(list)
        sized: dict[int, Symbol] = {}
        self._labels: dict[int, Symbol] = {}
        for symbol in self._read(image) if image else ():
            same_name = self._by_name[symbol.name]
            if same_name and any(_same(other, symbol) for other in same_name):
                continue
            same_name.append(symbol)
            index = sized if symbol.size else self._labels
            rival = index.setdefault(symbol.address, symbol)
            if rival is not symbol and _rank(symbol) < _rank(rival):
                index[symbol.address] = symbol
        self._sized = sorted(sized.values())
        self._starts = [symbol.address for symbol in self._sized]
        # How far any symbol so far reaches: one may enclose others.
        self._reach = list(accumulate((s.address + s.size for s in self._sized), max))
        self._label_starts = sorted(self._labels)
        complete = image is not None and any(image.of_type(elf.SHT_SYMTAB))
        sections = image.sections if image and complete else []
        self._code = [section for section in sections if section.flags & elf.SHF_EXECINSTR]

    def named(self, name: bytes) -> list[Symbol]:
        return self._by_name.get(name, [])

    def covering(self, address: int) -> Symbol | None:
        index = bisect_right(self._starts, address) - 1
        floor = self._reach[index] if index >= 0 else 0
        while index >= 0 and self._reach[index] > address:
            symbol = self._sized[index]
            if address < symbol.address + symbol.size:
                return symbol
            index -= 1
        return self._label_before(address, floor)

    def _label_before(self, address: int, floor: int) -> Symbol | None:
        """Assembly often has no sizes. With a complete table, such code runs to the next symbol."""
        index = bisect_right(self._label_starts, address)
        start = self._label_starts[index - 1] if index else -1
        in_one_section = any(
            section.address <= start and address < section.address + section.size
            for section in self._code
        )
        return (
            self._labels[start] if start == address or (start >= floor and in_one_section) else None
        )

    def _read(self, image: Elf) -> Iterator[Symbol]:
        loaded = {n for n, section in enumerate(image.sections) if section.flags & elf.SHF_ALLOC}
        for section in image.of_type(elf.SHT_DYNSYM):
            yield from self._read_section(image, section, loaded, symbol_versions(image))
        for section in image.of_type(elf.SHT_SYMTAB):
            yield from self._read_section(image, section, loaded, [])

    def _read_section(
        self,
        image: Elf,
        section: Section,
        loaded: set[int],
        versions: list[tuple[bytes | None, bool]],
    ) -> Iterator[Symbol]:
        names = image.contents(image.section(section.link))
        dynamic = section.type == elf.SHT_DYNSYM
        for index, (offset, info, _, home, address, size) in enumerate(image.rows(section, SYMBOL)):
            name = string_at(names, offset)
            version, default = versions[index] if index < len(versions) else (None, True)
            if home == 0 and dynamic:
                self.imports[name] = version
            if home not in loaded or info & 15 not in _ADDRESSED or not name:
                continue
            if b"@" in name:
                # `.symtab` spells versions out: name@OLD, name@@DEFAULT.
                name, _, spelt = name.partition(b"@")
                version, default = spelt.lstrip(b"@"), spelt.startswith(b"@")
            yield Symbol(address, size, name, info & 15, info >> 4 != _LOCAL, version, default)


def _same(known: Symbol, new: Symbol) -> bool:
    return known.address == new.address and new.version in (None, known.version)


def _rank(symbol: Symbol) -> tuple[bool, bool, bool, int, int]:
    """Of several names for one address, the least is the one that a programmer would write."""
    underscores = len(symbol.name) - len(symbol.name.lstrip(b"_"))
    return (
        symbol.type == NOTYPE,
        not symbol.exported,
        not symbol.default,
        underscores,
        len(symbol.name),
    )
