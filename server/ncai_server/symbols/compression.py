"""The contents of sections that may be compressed."""

import ctypes
import struct
import zlib
from collections.abc import Iterator
from ctypes import c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError, Elf, Reader, Section, exactly

_SHF_COMPRESSED = 0x800
_GNU_HEADER = struct.Struct(">4sQ")
_STORED, _ZLIB, _ZSTD = 0, 1, 2
_CHUNK = 1 << 15
"""Small, since malloc keeps for good what a loading thread has once needed."""
_BEST_RATIO = 1 << 15


class Contents(NamedTuple):
    """A section that has not been read yet."""

    read: Reader
    offset: int
    stored_size: int
    method: int
    size: int
    address: int

    @classmethod
    def stored(cls, read_address: Reader, address: int, size: int) -> "Contents":
        return cls(read_address, address, size, _STORED, size, address)

    @classmethod
    def of(cls, data: bytes) -> "Contents":
        return cls.stored(lambda at, size: data[at : at + size], 0, len(data))

    def read_all(self) -> bytes:
        data = bytearray(self.size)
        self.read_into(memoryview(data))
        return bytes(data)

    def read_part(self, offset: int, size: int) -> bytes:
        if self.method == _STORED:
            return exactly(self.read, self.offset + offset, size)
        return self.read_all()[offset : offset + size]

    def read_into(self, into: memoryview) -> None:
        if self.method == _ZSTD:
            filled = _unzstd(exactly(self.read, self.offset, self.stored_size), into)
        else:
            filled = 0
            for chunk in _inflate(self._chunks()) if self.method == _ZLIB else self._chunks():
                start, filled = filled, filled + len(chunk)
                if filled > self.size:
                    break
                into[start:filled] = chunk
        if filled != self.size:
            raise BadElfError("a compressed section is corrupt")

    def _chunks(self) -> Iterator[bytes]:
        for at in range(0, self.stored_size, _CHUNK):
            yield exactly(self.read, self.offset + at, min(_CHUNK, self.stored_size - at))


def find_section(image: Elf, name: bytes) -> Section | None:
    """One that has contents, under its own name or the one that GNU tools gave it compressed."""
    sections = image.named_sections
    section = sections.get(name) or sections.get(b".z" + name[1:])
    return section if section and section.size and section.type != elf.SHT_NOBITS else None


def contents_of(image: Elf, name: bytes) -> Contents | None:
    section = find_section(image, name)
    if section is None:
        return None
    # Before any memory is set aside for it.
    image.exactly(section.offset + section.size - 1, 1)
    skip, method, size = 0, _STORED, section.size
    if section.flags & _SHF_COMPRESSED:
        header = image.layout.record("I4xQQ" if image.layout.word_size == 8 else "III")
        skip = header.size
        method, size, _ = header.unpack(image.exactly(section.offset, skip))
    elif name not in image.named_sections:
        skip, method = _GNU_HEADER.size, _ZLIB
        _, size = _GNU_HEADER.unpack(image.exactly(section.offset, skip))
    if method not in (_STORED, _ZLIB, _ZSTD) or size > (section.size - skip) * _BEST_RATIO:
        raise BadElfError(f"its section {name.decode()} is corrupt, or compressed in a new way")
    return Contents(
        image.read, section.offset + skip, section.size - skip, method, size, section.address
    )


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    try:
        for chunk in chunks:
            while data := stream.decompress(chunk, _CHUNK):
                yield data
                chunk = stream.unconsumed_tail
    except zlib.error:
        raise BadElfError("a compressed section is corrupt") from None


@cache
def _libzstd() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        raise BadElfError("it is compressed with zstd: install libzstd1 or libzstd") from None
    library.ZSTD_decompress.restype = c_size_t
    library.ZSTD_decompress.argtypes = (c_void_p, c_size_t, c_void_p, c_size_t)
    return library


def _unzstd(data: bytes, into: memoryview) -> int:
    """The size of the result, or an error code, which is larger than any size."""
    target = (ctypes.c_char * len(into)).from_buffer(into)
    return int(_libzstd().ZSTD_decompress(target, len(into), data, len(data)))
