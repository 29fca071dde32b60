"""The ELF headers of a core file."""

import mmap
import struct
from collections.abc import Sequence

from ncai_server.control.dumping.selection import Piece
from ncai_server.symbols import elf

_ET_CORE = 4
_PN_XNUM = 0xFFFF

# By word size: the file's header after its identity, a segment's, and a section's.
_FORMATS = {
    8: ("<2HI3QI6H", "<2I6Q", "<2I4Q2I2Q"),
    4: ("<2H5I6H", "<8I", "<10I"),
}
_IDENTITY = 16


def front(
    word: int, machine: int, notes: bytes, pieces: Sequence[Piece]
) -> tuple[bytes, list[int]]:
    """All that precedes the memory, and the offset of each piece followed by the file's size."""
    header, segment, section = map(struct.Struct, _FORMATS[word])
    count, header_size = 1 + len(pieces), _IDENTITY + header.size
    sections_at = header_size + count * segment.size
    # A count that does not fit its field is kept in a first section, made for the purpose.
    sections = section.pack(0, 0, 0, 0, 0, 1, 0, count, 0, 0) if count >= _PN_XNUM else b""
    notes_at = sections_at + len(sections)
    offsets = [notes_at + len(notes) + -(notes_at + len(notes)) % mmap.PAGESIZE]

    def describe(kind: int, flags: int, *place: int, alignment: int) -> bytes:
        if word == 8:
            return segment.pack(kind, flags, *place, alignment)
        return segment.pack(kind, *place, flags, alignment)

    segments = [describe(elf.PT_NOTE, 0, notes_at, 0, 0, len(notes), 0, alignment=4)]
    for region, size, _ in pieces:
        bits = zip((elf.PF_R, elf.PF_W, elf.PF_X), region.permissions, strict=False)
        flags = sum(bit for bit, letter in bits if letter != "-")
        place = (offsets[-1], region.start, 0, size, region.end - region.start)
        segments.append(describe(elf.PT_LOAD, flags, *place, alignment=mmap.PAGESIZE))
        offsets.append(offsets[-1] + size)
    identity = bytes((0x7F, *b"ELF", word // 4, 1, 1)).ljust(_IDENTITY, b"\0")
    fields = header.pack(
        *(_ET_CORE, machine, 1, 0, header_size, sections_at if sections else 0, 0, header_size),
        *(segment.size, min(count, _PN_XNUM), len(sections), bool(sections), 0),
    )
    return b"".join((identity, fields, *segments, sections, notes)), offsets
