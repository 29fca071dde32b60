"""Makes a JIT's ELF image read like a linked file, whose addresses are those in the process.

A JIT writes into its image only where it has put each section. Symbols still count from their
sections, and in a relocatable image the DWARF and the unwind data still wait for a linker.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.dwarf.text_relative import untie_from_text
from ncai_server.symbols.elf import BadElfError, Elf, Section, string_at
from ncai_server.symbols.relocations import relocation_rows
from ncai_server.symbols.table import symbol_rows

_ET_REL, _SHT_NULL, _SHN_ABS = 1, 0, 0xFFF1
_SHF_WRITE, _SHF_TLS, _SHF_COMPRESSED = 1, 0x400, 0x800
_EM_386, _EM_X86_64 = 3, 62
_MOST_SECTIONS = 1 << 14
_EH_FRAME, _DWARF = b".eh_frame", (b".debug_", b".zdebug")
_SYMBOL_TABLES = (elf.SHT_SYMTAB, elf.SHT_DYNSYM)


class _Kind(NamedTuple):
    size: int
    is_relative: bool = False


_IGNORED = _Kind(0)
"""No relocation at all, or the offset of a thread-local variable, which no image's module has."""

_KINDS = {
    _EM_X86_64: {
        1: _Kind(8),
        2: _Kind(4, True),
        10: _Kind(4),
        11: _Kind(4),
        24: _Kind(8, True),
        **dict.fromkeys((0, 17, 21), _IGNORED),
    },
    _EM_386: {1: _Kind(4), 2: _Kind(4, True), 0: _IGNORED, 32: _IGNORED},
    elf.EM_AARCH64: {
        257: _Kind(8),
        258: _Kind(4),
        260: _Kind(8, True),
        261: _Kind(4, True),
        **dict.fromkeys((0, 256, 1029), _IGNORED),
    },
    elf.EM_ARM: {2: _Kind(4), 3: _Kind(4, True), 0: _IGNORED, 106: _IGNORED},
}


def in_memory(data: bytes | bytearray) -> Elf:
    view = memoryview(data)
    return Elf(lambda offset, size: bytes(view[offset : offset + size]))


def checked(data: bytes) -> Elf:
    """Raises BadElfError unless the work of reading it is in proportion to its size."""
    image = in_memory(data)
    if not 0 < image.section_count <= _MOST_SECTIONS:
        raise BadElfError(f"it has {image.section_count:,} sections")
    stored = [each for each in image.sections if each.type not in (elf.SHT_NOBITS, _SHT_NULL)]
    if any(each.offset + each.size > len(data) for each in stored):
        raise BadElfError("it is truncated or corrupt")
    tables = sum(each.type in _SYMBOL_TABLES for each in stored)
    if sum(each.size for each in stored) > len(data) or tables > len(_SYMBOL_TABLES):
        raise BadElfError("its sections overlap or repeat")
    names, room = image.section_names, 4 * len(data)
    for section in image.sections:
        if (room := room - len(string_at(names, section.name))) < 0:
            raise BadElfError("the names of its sections are corrupt")
    return image


def segments_of(image: Elf) -> list[elf.Segment]:
    """One for each section that the JIT has given an address, in their order in memory."""
    return [
        elf.Segment(elf.PT_LOAD, _permissions(each), 0, each.address, 0, 0, each.size, 1)
        for each in sorted(filter(_is_placed, image.sections), key=lambda each: each.address)
    ]


def relocated_code(image: Elf) -> set[int]:
    """The addresses in its code that the JIT fills in, which it may do after registering it."""
    return {
        target.address + row[0]
        for table, target in _relocation_tables(image)
        if target.flags & elf.SHF_EXECINSTR
        for row in relocation_rows(image, table)
    }


def linked(data: bytes, complain: Callable[[str], None]) -> Elf:
    """A section that cannot be trusted is left out, and `complain` is told why."""
    return _Linker(data, complain).link()


class _Linker:
    def __init__(self, data: bytes, complain: Callable[[str], None]) -> None:
        self._image = image = in_memory(data)
        self._out = bytearray(data)
        self._complain = complain
        self._sections = list(image.sections)
        names = image.section_names
        self._names = [string_at(names, each.name) for each in self._sections]
        placed = filter(_is_placed, self._sections)
        self._code = next(each for each in placed if each.flags & elf.SHF_EXECINSTR)
        self._left_out: set[object] = set()
        self._values: dict[int, list[int]] = {}
        """By the index of each symbol table, its symbols' addresses."""

    def link(self) -> Elf:
        for index, (name, section) in enumerate(
            zip(self._names, self._image.sections, strict=True)
        ):
            if section.type in _SYMBOL_TABLES:
                self._values[index] = self._place_symbols(section)
            elif section.flags & _SHF_COMPRESSED or name.startswith(b".zdebug"):
                self._leave_out(name, "is compressed")
        if _EH_FRAME in self._names:
            self._place_unwind_data(self._names.index(_EH_FRAME))
        for table, _ in _relocation_tables(self._image):
            name = self._names[table.info]
            if name == _EH_FRAME or name.startswith(b".debug_"):
                try:
                    self._relocate(table, self._sections[table.info])
                except BadElfError as error:
                    self._leave_out(name, f"cannot be relocated: {error}")
        record = self._image.layout.section
        for index, section in enumerate(self._sections):
            if not _is_placed(self._image.sections[index]):
                section = section._replace(flags=0)
            record.pack_into(self._out, self._image.sections_at + index * record.size, *section)
        return in_memory(self._out)

    def _leave_out(self, name: bytes, why: str) -> None:
        """The sections of DWARF refer to one another, so they go together."""
        is_dwarf = name.startswith(_DWARF)
        if (kind := _DWARF if is_dwarf else name) in self._left_out or not (
            is_dwarf or name == _EH_FRAME
        ):
            return
        self._left_out.add(kind)
        for index, other in enumerate(self._names):
            if other == name or (is_dwarf and other.startswith(_DWARF)):
                self._sections[index] = self._sections[index]._replace(size=0)
        self._complain(f"its section {name[:40].decode('ascii', 'replace')} {why}")

    def _place_unwind_data(self, index: int) -> None:
        """Gives it the address that its relative pointers count from."""
        code, section = self._code, self._image.sections[index]
        if any(target is section for _, target in _relocation_tables(self._image)):
            # They are yet to be filled in, and 32 bits must be enough to reach the code.
            address = code.address
        else:
            # Wasmtime maps the image whole, and gives only the code's address.
            beside = (code.address + section.offset - code.offset) % self._address_space
            address = section.address or beside
        self._sections[index] = section = self._sections[index]._replace(address=address)
        data = memoryview(self._out)[section.offset :][: _stored_size(section)]
        untie_from_text(data, self._image.layout.byte_order, code.address - address)

    @property
    def _address_space(self) -> int:
        return 1 << 8 * self._image.layout.word_size

    def _place_symbols(self, table: Section) -> list[int]:
        """One that lies outside its section names nothing: the address could be anyone's."""
        record, values = self._image.layout.symbol, []
        sections, is_wide = self._image.sections, self._image.layout.word_size == 8
        for row, (name, kind, other, home, value, size) in enumerate(
            symbol_rows(self._image, table)
        ):
            section = sections[home] if 0 < home < len(sections) else None
            if section and _is_placed(section):
                end = section.address + section.size
                if not section.address <= value <= end:
                    value = (value + section.address) % self._address_space
                if section.address <= value < end:
                    size = min(size, end - value)
                else:
                    home = _SHN_ABS
                fields = (
                    (name, kind, other, home, value, size)
                    if is_wide
                    else (name, value, size, kind, other, home)
                )
                record.pack_into(self._out, table.offset + row * record.size, *fields)
            values.append(value)
        return values

    def _relocate(self, table: Section, target: Section) -> None:
        kinds, order = _KINDS.get(self._image.machine, {}), self._image.layout.byte_order
        values = self._values.get(table.link, [])
        if not _stored_size(target):
            return
        for offset, number, symbol, addend in relocation_rows(self._image, table):
            if (kind := kinds.get(number)) is None:
                raise BadElfError(f"relocations of type {number} are not known")
            if symbol >= len(values) or offset + kind.size > target.size:
                raise BadElfError("a relocation is corrupt")
            place = slice(target.offset + offset, target.offset + offset + kind.size)
            if addend is None:
                addend = int.from_bytes(self._out[place], order)
            value = values[symbol] + addend - (target.address + offset if kind.is_relative else 0)
            self._out[place] = (value % (1 << 8 * kind.size)).to_bytes(kind.size, order)


def _relocation_tables(image: Elf) -> Iterator[tuple[Section, Section]]:
    """Each with the section that it is for. In any other kind of image they have been applied."""
    for table in image.sections if image.type == _ET_REL else ():
        if table.type in (elf.SHT_RELA, elf.SHT_REL) and table.info < len(image.sections):
            yield table, image.sections[table.info]


def _stored_size(section: Section) -> int:
    return 0 if section.type in (elf.SHT_NOBITS, _SHT_NULL) else section.size


def _is_placed(section: Section) -> bool:
    is_loaded = section.flags & elf.SHF_ALLOC and not section.flags & _SHF_TLS
    return bool(is_loaded and section.address and section.size)


def _permissions(section: Section) -> int:
    runs = elf.PF_X if section.flags & elf.SHF_EXECINSTR else 0
    return elf.PF_R | runs | (elf.PF_W if section.flags & _SHF_WRITE else 0)
