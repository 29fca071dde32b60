"""The units of one file. Each is read only when a question leads to it."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_int, c_uint64, c_void_p
from functools import cached_property

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.cursor import CorruptError, Cursor
from ncai_server.symbols.dwarf.die import Die, Forest
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.dwarf.libdw import RawDie

INFO, TYPES = b".debug_info", b".debug_types"

_DIE = POINTER(RawDie)
_dw = libdw.Functions(
    dwarf_offdie=(c_void_p, c_void_p, c_uint64, _DIE),
    dwarf_offdie_types=(c_void_p, c_void_p, c_uint64, _DIE),
    dwarf_cu_info=(c_int, c_void_p, c_void_p, c_void_p, _DIE, _DIE, c_void_p, c_void_p, c_void_p),
)

_UT_TYPE, _UT_SKELETON, _UT_SPLIT_COMPILE, _UT_SPLIT_TYPE = 2, 4, 5, 6
_ARANGE = struct.Struct("<QQ")


class Unit:
    def __init__(self, file: DwarfFile, section: bytes, offset: int, size: int) -> None:
        self.file = file
        self.section = section
        self.offset = offset
        self.start = file.image.span(section).start + offset
        self.end = self.start + size
        """Where it is in the image's data."""

    @cached_property
    def head(self) -> Die | None:
        """The unit's own entry: with split DWARF, the skeleton."""
        raw = RawDie()
        find = _dw.dwarf_offdie if self.section == INFO else _dw.dwarf_offdie_types
        try:
            found = find(self.file.handle, self._first_entry(), raw)
        except CorruptError:
            found = None
        die = Die(self.file.forest, raw) if found else None
        if die is None or die.tag <= 0:
            self.file.complain(f"its unit at {self.offset:#x} is corrupt")
            return None
        return die

    @cached_property
    def split_name(self) -> str | None:
        head = self.head
        return (head.string(dw.AT_DWO_NAME) or head.string(dw.AT_GNU_DWO_NAME)) if head else None

    @cached_property
    def root(self) -> Die | None:
        """The entry whose children describe the program."""
        if self.head is None or self.split_name is None:
            return self.head
        raw = RawDie()
        _dw.dwarf_cu_info(self.head.raw.cu, None, None, None, raw, None, None, None)
        if not raw.addr:
            self.file.complain(f"{self.split_name} is missing, corrupt or from another build")
            return self.head
        self.file.by_split_unit[raw.cu] = self
        return Die(self.file.forest, raw)

    def _first_entry(self) -> int:
        cursor = Cursor(self.file.image.view(self.section), self.offset)
        cursor.initial_length()
        by_section = _UT_TYPE if self.section == TYPES else 0
        kind = cursor.fixed(1) if cursor.fixed(2) >= 5 else by_section
        at = cursor.at + 1 + cursor.offset_size
        if kind in (_UT_TYPE, _UT_SPLIT_TYPE):
            return at + 8 + cursor.offset_size
        return at + 8 if kind in (_UT_SKELETON, _UT_SPLIT_COMPILE) else at


class DwarfFile:
    """A module's DWARF, or the file that dwz made of what several modules had in common."""

    def __init__(self, image: Image, forest: Forest, complain: Callable[[str], None]) -> None:
        self.image = image
        self.forest = forest
        self.complain = complain
        self.handle = image.begin_dwarf()
        self.by_split_unit: dict[int, Unit] = {}
        self.units = sorted((*self._read(INFO), *self._read(TYPES)), key=lambda unit: unit.start)
        self._starts = [unit.start for unit in self.units]

    def unit_holding(self, position: int) -> Unit | None:
        """By a position in the image's data."""
        index = bisect_right(self._starts, position)
        return self.units[index - 1] if index and position < self.units[index - 1].end else None

    def unit_of(self, die: Die) -> Unit | None:
        return self.unit_holding(die.key - self.image.base) or self.by_split_unit.get(die.raw.cu)

    def listed_ranges(self) -> Iterator[tuple[int, int, Unit]]:
        """From `.debug_aranges`, which clang leaves out, so it may cover only some units."""
        cursor = Cursor(self.image.view(b".debug_aranges"))
        info = self.image.span(INFO).start
        try:
            while (start := cursor.at) < len(cursor.data):
                end = cursor.initial_length()
                cursor.take(2)
                unit = self.unit_holding(info + cursor.offset())
                first = cursor.at + 2 + -(cursor.at + 2 - start) % _ARANGE.size
                if unit is None or end < first or (end - first) % _ARANGE.size:
                    return
                for low, size in _ARANGE.iter_unpack(cursor.data[first:end]):
                    yield low, low + size, unit
                cursor.at = end
        except CorruptError:
            return

    def _read(self, section: bytes) -> Iterator[Unit]:
        cursor = Cursor(self.image.view(section))
        while (start := cursor.at) < len(cursor.data):
            try:
                cursor.at = cursor.initial_length()
                if cursor.at - start < 8:
                    raise CorruptError
            except CorruptError:
                self.complain(f"its {section.decode()} is corrupt from {start:#x} on")
                return
            yield Unit(self, section, start, cursor.at - start)
