"""An ELF file's symbols, by name and by address.

A large program has 100,000 of them and a session asks about a few. So they stay as the file has
them, a name is found by searching the strings, and only an answer becomes a `Symbol`.
"""

import re
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from ncai_server.symbols import elf, names
from ncai_server.symbols.elf import Elf, Section, string_at
from ncai_server.symbols.layout import LITTLE_64
from ncai_server.symbols.versions import symbol_versions

NOTYPE, OBJECT, FUNC, IFUNC = 0, 1, 2, 10
SYMBOL = LITTLE_64.symbol
"""Rows of the other layouts are put in this one: name, kind, other, section, address, size."""

_ADDRESSED = frozenset({NOTYPE, OBJECT, FUNC, IFUNC})
_NAME = struct.Struct("I")
_LOCAL, _TLS = 0, 6
# The ABIs of Arm mark where code of each instruction set, and data, begins. These name nothing.
_MARK = rb"\$[adtx][.\0]"
_HIGHEST = (1 << 64) - 1
_REMEMBERED = 1 << 12
_WINDOW_BITS = 12
_HIGH_HALVES = bytes(byte & 0xF0 for byte in range(256))
_ADDRESS_AT, _SIZE_AT = 8, 16
_PIECE = 1 << 16
_MOST_SCANS = 200
"""After so many, sorting would have been as cheap."""


class Symbol(NamedTuple):
    address: int
    size: int
    name: bytes
    type: int
    exported: bool
    version: bytes | None
    default: bool
    """Whether a program linked today would get this version."""


def symbol_rows(image: Elf, section: Section) -> Iterator[tuple[int, ...]]:
    """With their fields in the order of `SYMBOL`."""
    rows = image.rows(section, image.layout.symbol)
    if image.layout.word_size == 8:
        return rows
    return ((name, kind, other, home, at, size) for name, at, size, kind, other, home in rows)


def has_text(image: Elf, text: bytes) -> bool:
    """Whether it is among the names of the symbols. Nothing is indexed, and nothing kept."""
    tables = (*image.of_type(elf.SHT_DYNSYM), *image.of_type(elf.SHT_SYMTAB))
    for strings in dict.fromkeys(image.section(table.link) for table in tables):
        for at in range(0, strings.size, _PIECE):
            size = min(_PIECE + len(text), strings.size - at)
            if text in image.exactly(strings.offset + at, size):
                return True
    return False


class _Order:
    """Some rows, sorted by one column."""

    def __init__(self, rows: Iterable[int], column: memoryview) -> None:
        # One number for each row takes half the memory of a sort by key.
        merged = [column[row] << 32 | row for row in rows]
        merged.sort()
        self.rows = array("I", map(0xFFFFFFFF.__and__, merged))
        self.keys = array("Q", map(column.__getitem__, self.rows))

    def between(self, low: int, high: int) -> "array[int]":
        return self.rows[bisect_left(self.keys, low) : bisect_right(self.keys, high)]


class _Rows:
    """One section of symbols."""

    def __init__(self, image: Elf, section: Section) -> None:
        self.is_dynamic = section.type == elf.SHT_DYNSYM
        self.strings = image.contents(image.section(section.link)) + b"\0"
        self._versions = symbol_versions(image) if self.is_dynamic else []
        self._loaded = {n for n, each in enumerate(image.sections) if each.flags & elf.SHF_ALLOC}
        self._nameless = {0}
        if image.machine in (elf.EM_ARM, elf.EM_AARCH64):
            self._nameless.update(mark.start() for mark in re.finditer(_MARK, self.strings))
        self._thumb: set[int] = set()
        plain = image.layout is LITTLE_64
        data = image.contents(section) if plain else self._converted(image, section)
        view = memoryview(data)[: len(data) - len(data) % SYMBOL.size]
        self._names, self._kinds = view.cast("I")[::6], view[4 :: SYMBOL.size]
        self._homes = view.cast("H")[3::12]
        self._addresses, self._sizes = view.cast("Q")[1::3], view.cast("Q")[2::3]
        self._data = data[: len(view)]
        self._scans = self._name_scans = 0

    def __len__(self) -> int:
        return len(self._names)

    def _converted(self, image: Elf, section: Section) -> bytes:
        data, is_arm = bytearray(), image.machine == elf.EM_ARM
        for name, kind, other, home, address, size in symbol_rows(image, section):
            # The lowest bit of a function's address says that its code is Thumb.
            thumb = address & 1 if is_arm and kind & 15 in (FUNC, IFUNC) else 0
            if thumb:
                self._thumb.add(address - 1)
            data += SYMBOL.pack(name, kind, other, home, address - thumb, size)
        return bytes(data)

    def is_thumb(self, symbol: Symbol) -> bool:
        return symbol.address in self._thumb

    def symbol(self, row: int) -> Symbol:
        name, kind = string_at(self.strings, self._names[row]), self._kinds[row]
        version, default = self._version(row)
        if b"@" in name:
            # `.symtab` spells versions out: name@OLD, name@@DEFAULT.
            name, _, spelt = name.partition(b"@")
            version, default = spelt.lstrip(b"@"), spelt.startswith(b"@")
        address, size = self._addresses[row], self._sizes[row]
        return Symbol(address, size, name, kind & 15, kind >> 4 != _LOCAL, version, default)

    def imports(self) -> dict[bytes, bytes | None]:
        return {
            string_at(self.strings, self._names[row]): self._version(row)[0]
            for row, home in enumerate(self._homes)
            if not home
        }

    def thread_offsets(self, name: bytes) -> Iterator[int]:
        for at in self._occurrences(name + b"\0"):
            wanted, found = _NAME.pack(at), -1
            while (found := self._packed_names.find(wanted, found + 1)) >= 0:
                row, excess = divmod(found, _NAME.size)
                if not excess and self._homes[row] and self._kinds[row] & 15 == _TLS:
                    yield self._addresses[row]

    def starting_with(self, prefix: bytes) -> Iterator[Symbol]:
        # A name may be stored as the tail of another, so any occurrence may be one.
        for at in self._occurrences(prefix):
            yield from map(self.symbol, self._named_at(at))

    def containing(self, part: bytes) -> Iterator[Symbol]:
        for at in self._occurrences(part):
            start = self.strings.rfind(b"\0", 0, at) + 1
            yield from map(self.symbol, self._by_name.between(start, at))

    def mentioning(self, part: bytes) -> Iterator[Symbol]:
        """Unlike `containing`, it takes each string once, and an empty part is in them all."""
        end = 0
        while 0 <= (at := self.strings.find(part, end)) < len(self.strings):
            start, end = self.strings.rfind(b"\0", 0, at) + 1, self.strings.find(b"\0", at) + 1
            yield from map(self.symbol, self._by_name.between(start, end - 1))

    def holding(self, address: int) -> list[Symbol]:
        """Those with a size that hold the address."""
        if not self.is_sorted:
            return self._scan(address)
        order, reach = self._sized
        index, found = bisect_right(order.keys, address) - 1, []
        while index >= 0 and reach[index] > address:
            if address < order.keys[index] + self._sizes[order.rows[index]]:
                found.append(self.symbol(order.rows[index]))
            index -= 1
        return found

    def reach(self, address: int) -> int:
        """Of those with a size that start at or before it."""
        self._scans = _MOST_SCANS
        order, reach = self._sized
        return reach[index - 1] if (index := bisect_right(order.keys, address)) else 0

    def exactly(self, address: int) -> tuple[list[Symbol], list[Symbol]]:
        """Those with a size that hold the address, and those with none that are at it."""
        if self.is_sorted:
            labels = self._labels.between(address, address)
            return self.holding(address), [self.symbol(row) for row in labels]
        starts, sizes = self._addresses, self._sizes
        at = [row for row in self._in_window(address) if starts[row] == address and not sizes[row]]
        return self._scan(address), [self.symbol(row) for row in at if self._is_defined(row)]

    def nearby(self, address: int) -> list[Symbol]:
        """Among those that start at or before it, all that reach into its window, and some more."""
        starts = self._addresses
        rows = (row for row in self._candidates(address) if starts[row] <= address)
        return [self.symbol(row) for row in sorted(rows) if self._is_defined(row)]

    @property
    def is_sorted(self) -> bool:
        return self._scans >= _MOST_SCANS

    def labels_before(self, address: int) -> list[Symbol]:
        index = bisect_right(self._labels.keys, address)
        start = self._labels.keys[index - 1] if index else -1
        return [self.symbol(row) for row in self._labels.between(start, start)]

    @cached_property
    def defined(self) -> "array[int]":
        loaded, columns = self._loaded, zip(self._homes, self._kinds, self._names, strict=True)
        nameless = self._nameless
        rows = [
            row
            for row, (home, kind, name) in enumerate(columns)
            if home in loaded and kind & 15 in _ADDRESSED and name not in nameless
        ]
        return array("I", rows)

    @cached_property
    def _by_name(self) -> _Order:
        return _Order(self.defined, self._names)

    @cached_property
    def _sized(self) -> tuple[_Order, "array[int]"]:
        order = _Order(filter(self._sizes.__getitem__, self.defined), self._addresses)
        ends = map(int.__add__, order.keys, map(self._sizes.__getitem__, order.rows))
        # How far any symbol so far reaches: one may enclose others.
        furthest = 0
        reach = [(furthest := end) if end > furthest else furthest for end in ends]
        if furthest > _HIGHEST:
            reach = [min(end, _HIGHEST) for end in reach]
        return order, array("Q", reach)

    @cached_property
    def _labels(self) -> _Order:
        return _Order((row for row in self.defined if not self._sizes[row]), self._addresses)

    def _scan(self, address: int) -> list[Symbol]:
        starts, sizes, rows = self._addresses, self._sizes, self._candidates(address)
        holding = [row for row in rows if 0 <= address - starts[row] < sizes[row]]
        holding.sort(key=lambda row: (starts[row], row), reverse=True)
        return [self.symbol(row) for row in holding if self._is_defined(row)]

    def _candidates(self, address: int) -> set[int]:
        """Without sorting: a symbol that holds it starts in its window or the last, or is large."""
        self._scans += 1
        before = address - (1 << _WINDOW_BITS)
        return {*self._large, *self._in_window(address), *self._in_window(before)}

    def _in_window(self, address: int) -> Iterator[int]:
        """The rows that start in the same window, or a multiple of 16 MB from it."""
        find, wanted, row = self._windows.find, chr(address >> _WINDOW_BITS & 0xFFF), -1
        while (row := find(wanted, row + 1)) >= 0:
            yield row

    def _named_at(self, at: int) -> Iterator[int]:
        """The rows whose name starts there in the strings."""
        self._name_scans += 1
        if self._name_scans > _MOST_SCANS:
            yield from self._by_name.between(at, at)
            return
        wanted, found, size = _NAME.pack(at), -1, _NAME.size
        while (found := self._packed_names.find(wanted, found + 1)) >= 0:
            if not found % size and self._is_defined(found // size):
                yield found // size

    def _is_defined(self, row: int) -> bool:
        """As `defined` decides, which cannot afford a call for each row."""
        is_addressed = self._homes[row] in self._loaded and self._kinds[row] & 15 in _ADDRESSED
        return is_addressed and self._names[row] not in self._nameless

    @cached_property
    def _packed_names(self) -> bytes:
        return self._names.tobytes()

    @cached_property
    def _windows(self) -> str:
        """Bits 12 to 23 of each address as a character, since one is found far faster than two."""
        windows = bytearray(2 * len(self))
        windows[::2] = self._column(_ADDRESS_AT + 1).translate(_HIGH_HALVES)
        windows[1::2] = self._column(_ADDRESS_AT + 2)
        shifted = int.from_bytes(windows, "little") >> 4
        return shifted.to_bytes(len(windows), "little").decode("utf-16-le")

    @cached_property
    def _large(self) -> set[int]:
        columns = [self._column(_SIZE_AT + 1).translate(_HIGH_HALVES)]
        columns += map(self._column, range(_SIZE_AT + 2, SYMBOL.size))
        used = (column for column in columns if column.count(0) < len(column))
        return {found.start() for column in used for found in re.finditer(rb"[^\0]", column)}

    def _column(self, byte: int) -> bytes:
        return self._data[byte :: SYMBOL.size]

    def _version(self, row: int) -> tuple[bytes | None, bool]:
        return self._versions[row] if row < len(self._versions) else (None, True)

    def _occurrences(self, part: bytes) -> Iterator[int]:
        at = -1
        while (at := self.strings.find(part, at + 1)) >= 0:
            yield at


class SymbolTable:
    """Both `.dynsym` and `.symtab`. Answers are remembered; callers must not change them."""

    def __init__(self, image: Elf | None, extra: Elf | None = None) -> None:
        self._sections = [
            _Rows(each, section)
            for each in filter(None, (image, extra))
            for kind in (elf.SHT_DYNSYM, elf.SHT_SYMTAB)
            for section in each.of_type(kind)
        ]
        complete = image is not None and any(image.of_type(elf.SHT_SYMTAB))
        sections = image.sections if image and complete else []
        self._code = [section for section in sections if section.flags & elf.SHF_EXECINSTR]
        self.named = lru_cache(_REMEMBERED)(self._named)
        self.called = lru_cache(_REMEMBERED)(self._called)
        self.covering = lru_cache(_REMEMBERED)(self._covering)

    def __iter__(self) -> Iterator[Symbol]:
        """One that is in both sections comes twice."""
        return (rows.symbol(row) for rows in self._sections for row in rows.defined)

    def mentioning(self, part: bytes) -> Iterator[Symbol]:
        """Those with that in their names, and perhaps a few more. One may come twice."""
        return (symbol for rows in self._sections for symbol in rows.mentioning(part))

    def exported(self, name: bytes) -> Symbol | None:
        """Unlike `named`, it leaves `.symtab` alone, which may be a hundred times as large."""
        dynamic = (rows for rows in self._sections if rows.is_dynamic)
        return next((each for rows in dynamic for each in rows.starting_with(name + b"\0")), None)

    def is_thumb(self, symbol: Symbol) -> bool:
        """Whether it is an Arm function in the Thumb instruction set."""
        return any(rows.is_thumb(symbol) for rows in self._sections)

    def thread_offsets(self, name: bytes) -> set[int]:
        """Where the thread-local variables of that name are, in the module's block."""
        return {offset for rows in self._sections for offset in rows.thread_offsets(name)}

    def exports_any(self, *prefixes: bytes) -> bool:
        dynamic = (rows for rows in self._sections if rows.is_dynamic)
        return any(any(rows.starting_with(prefix)) for rows in dynamic for prefix in prefixes)

    @cached_property
    def imports(self) -> dict[bytes, bytes | None]:
        """The names that the file takes from others, and the version of each that it asks for."""
        return next((rows.imports() for rows in self._sections if rows.is_dynamic), {})

    def _named(self, name: bytes) -> list[Symbol]:
        return _distinct(
            symbol
            for rows in self._sections
            for ending in (b"\0", b"@")
            for symbol in rows.starting_with(name + ending)
            if symbol.name == name
        )

    def _called(self, name: str) -> list[Symbol]:
        """C++ and Rust symbols by the end of their demangled names, and clones of C functions."""
        plain, parameters = names.split_parameters(name)
        candidates = _distinct(
            symbol
            for part in names.mangled_parts(plain)
            for rows in self._sections
            for symbol in rows.containing(part)
        )
        return [
            symbol
            for symbol in candidates
            if not names.is_fragment(symbol.name)
            and names.matches(plain, names.demangle(symbol.name))
            and (parameters is None or names.has_parameters(symbol.name, parameters))
        ]

    def _covering(self, address: int) -> Symbol | None:
        if not self._code:
            return self._covering_exactly(address)
        # The largest section nearly always has the answer, which spares reading the others.
        for rows in sorted(self._sections, key=len, reverse=True):
            if sized := _nearest(rows.holding(address)):
                return sized
        label, reach = self._label_nearby(address) or self._label_before(address)
        if label is None or label.address == address:
            return label
        # Assembly often has no sizes. With a complete table, such code runs to the next symbol.
        in_one_section = any(
            section.address <= label.address and address < section.address + section.size
            for section in self._code
        )
        return label if in_one_section and label.address >= reach else None

    def _label_before(self, address: int) -> tuple[Symbol | None, int]:
        """Also how far the earlier symbols with a size reach."""
        label = _nearest(each for rows in self._sections for each in rows.labels_before(address))
        return label, max(rows.reach(address) for rows in self._sections)

    def _label_nearby(self, address: int) -> tuple[Symbol, int] | None:
        """The same with no sort, if it is in the address's window, as `_start` nearly always is."""
        if any(rows.is_sorted for rows in self._sections):
            return None
        near = [each for rows in self._sections for each in rows.nearby(address)]
        label = _nearest(each for each in near if not each.size)
        if label is None or (label.address ^ address) >> _WINDOW_BITS:
            return None
        return label, max(each.address + each.size for each in near)

    def _covering_exactly(self, address: int) -> Symbol | None:
        """In a stripped file most addresses have no symbol, and learning so needs no sort."""
        labels = []
        for rows in sorted(self._sections, key=len, reverse=True):
            sized, unsized = rows.exactly(address)
            if sized:
                return _nearest(sized)
            labels += unsized
        return _nearest(labels)


def _distinct(symbols: Iterable[Symbol]) -> list[Symbol]:
    """`.symtab` repeats `.dynsym`, often without the versions."""
    kept: dict[tuple[bytes, int], list[Symbol]] = {}
    for symbol in symbols:
        same = kept.setdefault((symbol.name, symbol.address), [])
        if not any(symbol.version in (None, other.version) for other in same):
            same.append(symbol)
    return [symbol for same in kept.values() for symbol in same]


def _nearest(symbols: Iterable[Symbol]) -> Symbol | None:
    return min(_distinct(symbols), key=lambda each: (-each.address, _rank(each)), default=None)


def _rank(symbol: Symbol) -> tuple[bool, bool, bool, int, int, bytes]:
    """Of several names for one address, the least is the one that a programmer would write."""
    underscores = len(symbol.name) - len(symbol.name.lstrip(b"_"))
    return (
        symbol.type == NOTYPE,
        not symbol.exported,
        not symbol.default,
        underscores,
        len(symbol.name),
        symbol.name.swapcase(),
    )
