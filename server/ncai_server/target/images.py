"""Finds the file that a module was loaded from, and makes sure that it is that one."""

from typing import BinaryIO

from ncai_server.linux.procfs import Region
from ncai_server.symbols import elf, files
from ncai_server.symbols.elf import BadElfError, Elf, Reader
from ncai_server.target.view import Candidate, View

_PIECE = 4096
_MOST_PIECES = 256
"""Of each segment. Reading more would page in a large program, while it stands still."""


def mapped_file(view: View, region: Region, loaded: Elf, memory: Reader) -> tuple[BinaryIO, Elf]:
    """`memory` reads by the module's own addresses. Raises BadElfError, which says why not."""
    problem = "has been deleted" if region.deleted else "is out of the server's reach"
    for candidate in view.files(region):
        try:
            image = Elf(files.reader(candidate.file))
            if _matches(candidate, image, loaded, memory):
                return candidate.file, image
        except BadElfError:
            pass
        candidate.file.close()
        problem = "has been replaced"
    raise BadElfError(f"its file {problem}")


def _matches(candidate: Candidate, image: Elf, loaded: Elf, memory: Reader) -> bool:
    build_id = loaded.build_id(memory)
    if image.segments != loaded.segments or image.build_id() != build_id:
        return False
    if build_id or candidate.is_mapped:
        return True
    # Two builds with the same code may still have different lines.
    return candidate.is_mapped is None and _has_same_contents(image, memory)


def _has_same_contents(image: Elf, memory: Reader) -> bool:
    for segment in image.segments:
        if segment.type == elf.PT_LOAD and not segment.flags & elf.PF_W:
            stride = max(_PIECE, segment.file_size // _MOST_PIECES)
            for at in range(0, segment.file_size, stride):
                size = min(_PIECE, segment.file_size - at)
                if image.read(segment.offset + at, size) != memory(segment.address + at, size):
                    return False
    return True
