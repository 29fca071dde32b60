"""The structure of an ELF image, which is not trusted to be well formed."""

import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.symbols.layout import BY_IDENT, Layout

PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 4, 0x6474E550
PF_X, PF_W, PF_R = 1, 2, 4
SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 2, 4, 7, 8, 9, 11
SHT_VERDEF, SHT_VERNEED, SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_ALLOC, SHF_EXECINSTR = 2, 4
DT_NEEDED, DT_SONAME, DT_DEBUG = 1, 14, 21
EM_MIPS, EM_S390, EM_ARM, EM_AARCH64 = 8, 22, 40, 183

_LARGEST_HEADER = 64
_NT_GNU_BUILD_ID = 3
_SHN_XINDEX = _PN_XNUM = 0xFFFF
_LARGEST_NOTE = 64 << 10

Reader = Callable[[int, int], bytes]
"""Takes an offset and a size, and returns as much of that as there is."""


class BadElfError(Exception):
    pass


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    def __init__(self, read: Reader) -> None:
        self.read = read
        header = read(0, _LARGEST_HEADER)
        layout = BY_IDENT.get(header[:6])
        if layout is None or len(header) < layout.header.size:
            raise BadElfError("it is not an ELF file")
        self.layout: Layout = layout
        fields = layout.header.unpack_from(header)
        self.type: int = fields[1]
        self.machine: int = fields[2]
        self.entry: int = fields[4]
        self._segments_at: int = fields[5]
        self.sections_at: int = fields[6]
        self._segment_count, _, self._section_count, self._names_index = fields[10:]

    def exactly(self, offset: int, size: int) -> bytes:
        return exactly(self.read, offset, size)

    @cached_property
    def segments(self) -> list[Segment]:
        record, count = self.layout.segment, self._segment_count
        if count == _PN_XNUM and self.sections_at:
            count = self._first_section().info
        rows = record.iter_unpack(self.exactly(self._segments_at, count * record.size))
        if self.layout.word_size == 4:
            return [Segment._make((row[0], row[6], *row[1:6], row[7])) for row in rows]
        return [Segment(*row) for row in rows]

    @property
    def section_count(self) -> int:
        return self.sections_at and (self._section_count or self._first_section().size)

    @cached_property
    def sections(self) -> list[Section]:
        if not self.sections_at:
            return []
        record = self.layout.section
        table = self.exactly(self.sections_at, self.section_count * record.size)
        return [Section(*row) for row in record.iter_unpack(table)]

    def _first_section(self) -> Section:
        """It keeps the counts that are too large for the header."""
        record = self.layout.section
        return Section(*record.unpack(self.exactly(self.sections_at, record.size)))

    @cached_property
    def named_sections(self) -> dict[bytes, Section]:
        if not self.sections:
            return {}
        names = self.section_names
        return {string_at(names, section.name): section for section in self.sections}

    @property
    def section_names(self) -> bytes:
        index = self.sections[0].link if self._names_index == _SHN_XINDEX else self._names_index
        return self.contents(self.section(index))

    def section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise BadElfError("it refers to a section that it does not have")
        return self.sections[index]

    def of_type(self, kind: int) -> Iterator[Section]:
        return (section for section in self.sections if section.type == kind)

    def contents(self, section: Section) -> bytes:
        return b"" if section.type == SHT_NOBITS else self.exactly(section.offset, section.size)

    def rows(self, section: Section, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        data = self.contents(section)
        return layout.iter_unpack(data[: len(data) - len(data) % layout.size])

    def at_address(self, address: int, size: int) -> bytes:
        """What the file holds for that address, before the loader changes it."""
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return self.read(segment.offset + address - segment.address, size)
        return b""

    def unrelocated_word(self, address: int) -> int | None:
        data = self.at_address(address, self.layout.word_size)
        return int.from_bytes(data, self.layout.byte_order) if data else None

    def build_id(self, read_address: Reader | None = None) -> bytes | None:
        """`read_address` reads a loaded image, whose file offsets no longer hold."""
        for segment in self.segments:
            if segment.type == PT_NOTE:
                size = min(segment.file_size, _LARGEST_NOTE)
                notes = (read_address or self.at_address)(segment.address, size)
                if found := self._build_id(notes, segment.alignment):
                    return found
        return None

    def noted_build_id(self) -> bytes | None:
        """By the sections: a debug file's segments describe the file that it came from."""
        for section in self.of_type(SHT_NOTE):
            notes = self.exactly(section.offset, min(section.size, _LARGEST_NOTE))
            if found := self._build_id(notes, section.alignment):
                return found
        return None

    @cached_property
    def soname(self) -> bytes | None:
        dynamic = self.named_sections.get(b".dynamic")
        if dynamic is None:
            return None
        offset = self.dynamic_entries(self.contents(dynamic)).get(DT_SONAME)
        return string_at(self.contents(self.section(dynamic.link)), offset) if offset else None

    def needed(self) -> list[bytes]:
        """The libraries that it was linked against. Without sections, none are known."""
        dynamic = self.named_sections.get(b".dynamic")
        if dynamic is None:
            return []
        strings, entries = self.contents(self.section(dynamic.link)), self.contents(dynamic)
        return [string_at(strings, at) for tag, at in self._tagged(entries) if tag == DT_NEEDED]

    def dynamic_entries(self, table: bytes) -> dict[int, int]:
        return dict(self._tagged(table))

    def _tagged(self, table: bytes) -> Iterator[tuple[int, int]]:
        record = self.layout.record("wW")
        return record.iter_unpack(table[: len(table) - len(table) % record.size])

    def notes(self, data: bytes, alignment: int) -> Iterator[tuple[int, bytes, bytes]]:
        """The type, name and value of each. `alignment` is that of their segment or section."""
        record, step, at = self.layout.record("III"), 8 if alignment == 8 else 4, 0
        while at + record.size <= len(data):
            name_size, value_size, kind = record.unpack_from(data, at)
            name = at + record.size
            value = name + name_size + -(name + name_size) % step
            yield kind, data[name : name + name_size], data[value : value + value_size]
            at = value + value_size + -value_size % step

    def _build_id(self, notes: bytes, alignment: int) -> bytes | None:
        for kind, name, value in self.notes(notes, alignment):
            if kind == _NT_GNU_BUILD_ID and name == b"GNU\0":
                return value
        return None


def exactly(read: Reader, offset: int, size: int) -> bytes:
    data = read(offset, size)
    if len(data) < size:
        raise BadElfError("it is truncated or corrupt")
    return data


def string_at(table: bytes, offset: int) -> bytes:
    return table[offset : table.find(b"\0", offset)]
