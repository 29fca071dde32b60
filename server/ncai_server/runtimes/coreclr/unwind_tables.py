"""Where the unwind data of a piece of managed code is. The data-access library does not say."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ncai_server.linux.procfs import Region
from ncai_server.runtimes.coreclr import unwind_data
from ncai_server.runtimes.coreclr.unwind_data import RECORD, Function
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.memory import Memory

# In the header to which the word before a compiled method points.
_METHOD_AT, _COUNT_AT, _RECORDS_AT = 24, 32, 36
_MOST_FUNCLETS = 1 << 16

_PAGE = 4096
_DOS_HEADER = re.compile(rb"MZ\x90\0")
_PE_HEADER_AT = 0x3C
# The signature, the number of sections, the image's size, and its exception directory.
_PE_HEADER = struct.Struct("<4s2xH12xH58xI76xII")
_OPTIONAL_HEADER_AT = 24
_SECTION = struct.Struct("<8xII4xI16x")
_MOST_SECTIONS = 16
# Each section lies a few of these further into the image than into the file.
_GRANULE, _MOST_GRANULES = 1 << 16, 16


class Table(NamedTuple):
    base: int
    records: int
    length: int

    def find(self, memory: Memory, address: int) -> Function | None:
        return unwind_data.find(memory, self.base, self.records, self.length, address)


def of_compiled(memory: Memory, start: int, method: int) -> Table:
    """For what the JIT has made of a MethodDesc: its body, then its funclets."""
    header = memory.word(start - 8)
    count = memory.int32(header + _COUNT_AT)
    if memory.word(header + _METHOD_AT) != method or not 0 < count <= _MOST_FUNCLETS:
        raise memory.torn(f"the code at {start:#x} has no header of a known form")
    first = RECORD.unpack(memory.read(header + _RECORDS_AT, RECORD.size))[0]
    return Table(start - first, header + _RECORDS_AT, count)


def of_image(memory: Memory, region: Region, address: int) -> Table | None:
    """For the ReadyToRun file that is mapped there, if it is one.

    A method's code need not be in its own assembly: a generic one is compiled into its user's, and
    a composite image holds many. So the image is found from the address alone.
    """
    offset = address - region.start + region.offset
    for base, in_file in _candidates(memory, region):
        with suppress(UnreadableError):
            if table := _of_pe(memory, base, address, offset - in_file):
                return table
    return None


def _candidates(memory: Memory, region: Region) -> Iterator[tuple[int, int]]:
    """Where the image may start: in memory, and in the file."""
    origins = [region.start - region.offset - n * _GRANULE for n in range(_MOST_GRANULES)]
    yield from ((origin, 0) for origin in origins)
    # A single-file program has its assemblies in it, and the code of each follows its headers.
    for origin in origins[1:]:
        for page in (region.offset, region.offset - _PAGE):
            data = memory.view.read(origin + page, _PAGE) if min(page, origin + page) > 0 else b""
            for found in _DOS_HEADER.finditer(data):
                yield origin + page + found.start(), page + found.start()


def _of_pe(memory: Memory, base: int, address: int, offset: int) -> Table | None:
    """If an image is at `base` that has that offset of its file at that address."""
    if memory.read(base, 2) != b"MZ":
        return None
    header = base + memory.int32(base + _PE_HEADER_AT)
    signature, sections, optional, size, records, length = _PE_HEADER.unpack(
        memory.read(header, _PE_HEADER.size)
    )
    if signature != b"PE\0\0" or sections > _MOST_SECTIONS or records + length > size:
        return None
    listed = memory.read(header + _OPTIONAL_HEADER_AT + optional, sections * _SECTION.size)
    for extent, start, in_file in _SECTION.iter_unpack(listed):
        if address - base - start == offset - in_file and 0 <= offset - in_file < extent:
            return Table(base, base + records, length // RECORD.size)
    return None
