"""Split DWARF: a unit's entries are in a `.dwo` file or a `.dwp` package.

Only libdw can join a split unit to its skeleton, and it insists on opening the file by the name
that the skeleton gives. So we find and read the unit ourselves, put it in an anonymous file, and
make our copy of the skeleton name that. This way the unit may come from a container, another
folder or a package, and a rebuild cannot truncate it under us.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ncai_server.symbols.compression import Contents, contents_of
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.cursor import CorruptError, Cursor
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.image import SPARE_STRING, Image
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.symbols.layout import Layout

_INFO, _STRINGS, _OFFSETS = b".debug_info.dwo", b".debug_str.dwo", b".debug_str_offsets.dwo"
_COLUMNS = {1: _INFO, 3: b".debug_abbrev.dwo", 4: b".debug_line.dwo", 6: _OFFSETS}
_COLUMNS_BY_VERSION = {
    2: _COLUMNS | {5: b".debug_loc.dwo"},
    5: _COLUMNS | {5: b".debug_loclists.dwo", 8: b".debug_rnglists.dwo"},
}
_SECTIONS = (
    *_COLUMNS_BY_VERSION[5].values(),
    *(b".debug_loc.dwo", b".debug_types.dwo", _STRINGS),
)
_STRX, _STRX1, _STRX4 = 0x1A, 0x25, 0x28


def split_unit(file: Elf, unit_id: int) -> Image | None:
    """None if the file is a package without that unit."""
    found = {name: contents_of(file, name) for name in _SECTIONS}
    sections = {name: each for name, each in found.items() if each}
    if index := contents_of(file, b".debug_cu_index"):
        try:
            sections = _from_package(sections, index.read_all(), unit_id, file.layout)
        except (CorruptError, KeyError, IndexError, struct.error):
            raise BadElfError("its index of units is corrupt") from None
    return Image(file, sections) if sections else None


@contextmanager
def redirected(skeleton: Die, image: Image, split: Image | None) -> Iterator[None]:
    """Meanwhile the skeleton names `split`, or else a file that does not exist."""
    slot = _name_slot(skeleton, image)
    descriptor = os.memfd_create("dwo")
    with open(descriptor, "wb") as file:
        file.write(split.data if split else b"")
        file.flush()
        start, end = image.span(b".debug_str")
        path = b"/proc/self/fd/%d" % descriptor
        image.data[end - SPARE_STRING : end] = path.ljust(SPARE_STRING, b"\0")
        original = image.data[slot : slot + 4]
        image.data[slot : slot + 4] = (end - SPARE_STRING - start).to_bytes(
            4, image.layout.byte_order
        )
        try:
            yield
        finally:
            image.data[slot : slot + 4] = original


def _name_slot(skeleton: Die, image: Image) -> int:
    """Where in the image the offset of the skeleton's file name is."""
    name = skeleton.encoded(dw.AT_DWO_NAME) or skeleton.encoded(dw.AT_GNU_DWO_NAME)
    if name and name.form == dw.FORM_STRP:
        return int(name.valp - image.base)
    if not name or (name.form != _STRX and not _STRX1 <= name.form <= _STRX4):
        raise BadElfError("it names a split unit in a way that is not supported")
    cursor = Cursor(memoryview(ctypes.string_at(name.valp, 10)), image.layout.byte_order)
    index = cursor.unsigned() if name.form == _STRX else cursor.fixed(name.form - _STRX1 + 1)
    start, end = image.span(b".debug_str_offsets")
    slot = start + (skeleton.number(dw.AT_STR_OFFSETS_BASE) or 0) + 4 * index
    if slot + 4 > end:
        raise BadElfError("the name of a split unit is corrupt")
    return slot


def _from_package(
    sections: dict[bytes, Contents], index: bytes, unit_id: int, layout: Layout
) -> dict[bytes, Contents]:
    version, width, height, slots = layout.record("IIII").unpack_from(index)
    # GNU's version 2 fills the word. DWARF 5 has it in the first half.
    version = version >> 16 or version
    ids = layout.record(f"{slots}Q").unpack_from(index, 16)
    if unit_id not in ids:
        return {}
    words = layout.numbers("I", memoryview(index)[16 + 8 * slots :])
    row, table = words[ids.index(unit_id)], words[slots:]
    parts = {
        name: sections[name].read_part(
            table[row * width + column], table[(row + height) * width + column]
        )
        for column, kind in enumerate(table[:width])
        if (name := _COLUMNS_BY_VERSION[version].get(kind)) in sections and name
    }
    parts[_OFFSETS], parts[_STRINGS] = _own_strings(
        parts[_OFFSETS], sections[_STRINGS].read_all(), 8 if version >= 5 else 0, layout
    )
    return {name: Contents.of(data) for name, data in parts.items() if data}


def _own_strings(
    offsets: bytes, strings: bytes, header_size: int, layout: Layout
) -> tuple[bytes, bytes]:
    """A package's units share one table of strings, too large to copy for each."""
    new_offsets, new_strings = bytearray(offsets[:header_size]), bytearray()
    for offset in layout.numbers("I", offsets[header_size:]):
        new_offsets += len(new_strings).to_bytes(4, layout.byte_order)
        new_strings += strings[offset : strings.find(b"\0", offset) + 1]
    return bytes(new_offsets), bytes(new_strings)
