"""The units of one file. Each is read only when a question leads to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import POINTER, c_int, c_uint64, c_void_p
from functools import cached_property

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw, split
from ncai_server.symbols.dwarf.cursor import CorruptError
from ncai_server.symbols.dwarf.die import Die, Forest
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.dwarf.libdw import RawDie
from ncai_server.symbols.elf import BadElfError
from ncai_server.text import decode

INFO, TYPES = b".debug_info", b".debug_types"

_DIE, _WORD = POINTER(RawDie), POINTER(c_uint64)
_dw = libdw.Functions(
    dwarf_offdie=(c_void_p, c_void_p, c_uint64, _DIE),
    dwarf_offdie_types=(c_void_p, c_void_p, c_uint64, _DIE),
    dwarf_cu_info=(c_int, c_void_p, c_void_p, c_void_p, _DIE, _DIE, _WORD, c_void_p, c_void_p),
    dwarf_cu_getdwarf=(c_void_p, c_void_p),
)

_UT_TYPE, _UT_SKELETON, _UT_SPLIT_COMPILE, _UT_SPLIT_TYPE = 2, 4, 5, 6

SplitUnits = Callable[[bytes, bytes, int], Iterator[Image]]
"""Finds a split unit by its file's name, the folder that it was compiled in, and its id."""


class Unit:
    def __init__(self, file: DwarfFile, section: bytes, offset: int, start: int, end: int) -> None:
        self.file = file
        self.section = section
        self.offset = offset
        self.start, self.end = start, end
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
    def split_name(self) -> bytes | None:
        if self.head is None:
            return None
        return self.head.raw_string(dw.AT_DWO_NAME) or self.head.raw_string(dw.AT_GNU_DWO_NAME)

    @cached_property
    def root(self) -> Die | None:
        """The entry whose children describe the program."""
        if self.head is None or self.split_name is None:
            return self.head
        head, raw, unit_id = self.head, RawDie(), c_uint64()
        _dw.dwarf_cu_info(head.raw.cu, None, None, None, None, unit_id, None, None)
        directory = head.raw_string(dw.AT_COMP_DIR) or b""
        # libdw looks only once for each unit.
        image = next(self.file.split_units(self.split_name, directory, unit_id.value), None)
        why = f"{decode(self.split_name)} is missing, corrupt or from another build"
        try:
            with split.redirected(head, self.file.image, image):
                _dw.dwarf_cu_info(head.raw.cu, None, None, None, raw, None, None, None)
        except (BadElfError, CorruptError) as error:
            why = str(error) or why
        if not raw.addr:
            self.file.complain(why)
            return head
        root = Die(self.file.forest, raw)
        self.file.by_split_file[_dw.dwarf_cu_getdwarf(raw.cu)] = self
        return root

    def _first_entry(self) -> int:
        cursor = self.file.image.cursor(self.section, self.offset)
        cursor.initial_length()
        by_section = _UT_TYPE if self.section == TYPES else 0
        kind = cursor.fixed(1) if cursor.fixed(2) >= 5 else by_section
        at = cursor.at + 1 + cursor.offset_size
        if kind in (_UT_TYPE, _UT_SPLIT_TYPE):
            return at + 8 + cursor.offset_size
        return at + 8 if kind in (_UT_SKELETON, _UT_SPLIT_COMPILE) else at


class DwarfFile:
    """A module's DWARF, or the file that dwz made of what several modules had in common."""

    def __init__(
        self, image: Image, forest: Forest, split_units: SplitUnits, complain: Callable[[str], None]
    ) -> None:
        self.split_units = split_units
        self.image = image
        self.forest = forest
        self.complain = complain
        self.handle = image.begin_dwarf()
        self.by_split_file: dict[int, Unit] = {}
        self.units = sorted((*self._read(INFO), *self._read(TYPES)), key=lambda unit: unit.start)
        self._starts = [unit.start for unit in self.units]

    def unit_holding(self, position: int) -> Unit | None:
        """By a position in the image's data."""
        index = bisect_right(self._starts, position)
        return self.units[index - 1] if index and position < self.units[index - 1].end else None

    def unit_of(self, die: Die) -> Unit | None:
        unit = self.unit_holding(die.key - self.image.base)
        return unit or self.by_split_file.get(_dw.dwarf_cu_getdwarf(die.raw.cu))

    def line_table_holding(self, offset: int) -> int:
        return self._line_tables[bisect_right(self._line_tables, offset) - 1]

    @cached_property
    def _line_tables(self) -> list[int]:
        cursor, starts = self.image.cursor(b".debug_line"), [0]
        with suppress(CorruptError):
            while True:
                cursor.at = cursor.initial_length()
                starts.append(cursor.at)
        return starts

    def listed_ranges(self) -> Iterator[tuple[int, int, Unit]]:
        """From `.debug_aranges`, which clang leaves out, so it may cover only some units."""
        cursor = self.image.cursor(b".debug_aranges")
        info, pair = self.image.span(INFO).start, self.image.layout.record("WW")
        try:
            while (start := cursor.at) < len(cursor.data):
                end = cursor.initial_length()
                cursor.at += 2
                unit = self.unit_holding(info + cursor.offset())
                first = cursor.at + 2 + -(cursor.at + 2 - start) % pair.size
                if unit is None or end < first or (end - first) % pair.size:
                    return
                for low, size in pair.iter_unpack(cursor.data[first:end]):
                    yield low, low + size, unit
                cursor.at = end
        except CorruptError:
            return

    def _read(self, section: bytes) -> Iterator[Unit]:
        cursor, base = self.image.cursor(section), self.image.span(section).start
        while (start := cursor.at) < len(cursor.data):
            try:
                cursor.at = cursor.initial_length()
                if cursor.at - start < 8:
                    raise CorruptError
            except CorruptError:
                self.complain(f"its {section.decode()} is corrupt from {start:#x} on")
                return
            yield Unit(self, section, start, base + start, base + cursor.at)
