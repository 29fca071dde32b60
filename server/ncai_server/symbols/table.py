"""An ELF file's symbols, by name and by address."""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

from ncai_server.symbols import elf, names
from ncai_server.symbols.elf import Elf, Section, string_at
from ncai_server.symbols.versions import symbol_versions

NOTYPE, OBJECT, FUNC, IFUNC = 0, 1, 2, 10
SYMBOL = struct.Struct("<IBBHQQ")

_ADDRESSED = frozenset({NOTYPE, OBJECT, FUNC, IFUNC})
_LOCAL = 0
_CLONES = (b"isra", b"constprop", b"lto_priv", b"llvm")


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

    def __init__(self, image: Elf | None, extra: Elf | None = None) -> None:
        self.imports: dict[bytes, bytes | None] = {}
        """The names that the file takes from others, and the version of each that it asks for."""
        self._by_name: defaultdict[bytes, list[Symbol]] = defaultdict(list)
        sized: dict[int, Symbol] = {}
        self._labels: dict[int, Symbol] = {}
        for symbol in chain.from_iterable(self._read(each) for each in (image, extra) if each):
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

    def __iter__(self) -> Iterator[Symbol]:
        return chain.from_iterable(self._by_name.values())

    def called(self, name: str) -> list[Symbol]:
        """C++ and Rust symbols by the end of their demangled names, and clones of C functions."""
        plain, parameters = names.split_parameters(name)
        return [
            symbol
            for spelling in self._spellings(plain)
            if not names.is_fragment(spelling)
            and names.matches(plain, names.demangle(spelling))
            and (parameters is None or names.has_parameters(spelling, parameters))
            for symbol in self._by_name[spelling]
        ]

    def _spellings(self, name: str) -> Iterator[bytes]:
        """Demangling every name would take seconds, but one that matches has our words in it."""
        parts = [names.without_arguments(part).lstrip("~") for part in names.components(name)]
        words = [part.encode() for part in parts if part.isidentifier() and part != "std"]
        if words:
            # Rust puts `_` between a length and a word that starts with one.
            needles = [b"%d%s%s" % (len(words[-1]), gap, words[-1]) for gap in (b"", b"_")]
            needles += (b"\0%s.%s." % (words[-1], clone) for clone in _CLONES)
        else:
            needles = [b"\0_Z"]
        found: dict[bytes, None] = {}
        for needle in needles:
            for match in re.finditer(re.escape(needle), self._all_names):
                start = self._all_names.rfind(b"\0", 0, match.start() + 1) + 1
                found[string_at(self._all_names, start)] = None
        return iter(found)

    @cached_property
    def _all_names(self) -> bytes:
        return b"\0".join((b"", *self._by_name, b""))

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
        strings = image.contents(image.section(section.link))
        dynamic = section.type == elf.SHT_DYNSYM
        for index, (offset, info, _, home, address, size) in enumerate(image.rows(section, SYMBOL)):
            name = string_at(strings, offset)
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
