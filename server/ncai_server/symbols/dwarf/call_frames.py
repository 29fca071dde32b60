"""Opens call frame information, without the rest of a file's DWARF."""

from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.compression import Contents, contents_of
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.elf import Elf, Reader

_PCREL_SDATA4 = 0x1B


class CallFrames(NamedTuple):
    handle: int
    """A `Dwarf_CFI *`, valid while this tuple lives."""
    image: Image


def eh_frame_of(file: Elf) -> CallFrames | None:
    found = {name: contents_of(file, name) for name in (b".eh_frame_hdr", b".eh_frame")}
    if not found[b".eh_frame"]:
        return None
    image = Image(file, {name: each for name, each in found.items() if each})
    return CallFrames(image.begin_eh_frame(), image)


def loaded_eh_frame(headers: Elf, read_address: Reader) -> CallFrames | None:
    """From memory, for a module whose file is gone or has no section headers."""
    index = next((s for s in headers.segments if s.type == elf.PT_GNU_EH_FRAME), None)
    head = read_address(index.address, 8) if index else b""
    if not index or len(head) < 8 or head[1] != _PCREL_SDATA4:
        return None
    start = index.address + 4 + int.from_bytes(head[4:], headers.layout.byte_order, signed=True)
    for segment in headers.segments:
        if segment.type == elf.PT_LOAD and 0 <= start - segment.address < segment.file_size:
            # Nothing gives the section's size, but it ends with a terminator.
            size = segment.address + segment.file_size - start
            sections = {
                b".eh_frame_hdr": Contents.stored(read_address, index.address, index.size),
                b".eh_frame": Contents.stored(read_address, start, size),
            }
            image = Image(headers, sections)
            return CallFrames(image.begin_eh_frame(), image)
    return None


def debug_frame_of(file: Elf) -> CallFrames | None:
    contents = contents_of(file, b".debug_frame")
    if contents is None:
        return None
    image = Image(file, {b".debug_frame": contents})
    return CallFrames(image.begin_debug_frame(), image)
