"""Bytes that may be anything: spans that are read on demand, and ECMA-335's packed numbers."""

import struct
from collections.abc import Callable
from typing import Any

from ncai_server.runtimes.interface import UnreadableError

Reader = Callable[[int, int], bytes]
"""Up to so many bytes from an offset."""

_BLOCK = 4096
_MOST_BLOCKS = 256
_LARGEST = 64 << 20
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}


class BadMetadataError(UnreadableError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the .NET metadata is damaged, or of an unknown kind: {what}")
        self.what = what


def in_blocks(read: Reader) -> Reader:
    """Keeps what small reads bring: a name takes a dozen of them, and the next is near."""
    blocks: dict[int, bytes] = {}

    def cached(offset: int, size: int) -> bytes:
        within = offset % _BLOCK
        if within + size > _BLOCK:
            return read(offset, size)
        block = blocks.get(offset - within, b"")
        if len(block) < within + size:
            if len(blocks) >= _MOST_BLOCKS:
                blocks.clear()
            block = blocks[offset - within] = read(offset - within, _BLOCK)
        return block[within : within + size]

    return cached


def printable(raw: bytes) -> str:
    """Names end up on terminals."""
    return raw.decode(errors="backslashreplace").translate(_CONTROLS)


class Span:
    """No read leaves it, and none comes back short."""

    __slots__ = ("_read", "_start", "name", "size")

    def __init__(self, name: str, read: Reader, start: int, size: int) -> None:
        self.name = name
        self.size = size
        self._read = read
        self._start = start

    @classmethod
    def of(cls, name: str, data: bytes) -> "Span":
        return cls(name, lambda offset, size: data[offset : offset + size], 0, len(data))

    def part(self, name: str, offset: int, size: int) -> "Span":
        if not 0 <= offset <= offset + size <= self.size:
            raise BadMetadataError(f"{name} is not within {self.name}")
        return Span(name, self._read, self._start + offset, size)

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size or size > _LARGEST:
            raise BadMetadataError(f"{self.name} has no {size} bytes at {offset:#x}")
        data = self._read(self._start + offset, size) if size else b""
        if len(data) != size:
            raise BadMetadataError(f"{self.name} cannot be read at {offset:#x}")
        return data

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def at_most(self, offset: int, size: int) -> bytes:
        return self.read(offset, max(min(size, self.size - offset), 1))

    def whole(self) -> bytes:
        return self.read(0, self.size)


class Cursor:
    """Reads a blob from its start (II.23.2)."""

    __slots__ = ("_data", "at")

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.at = 0

    def __bool__(self) -> bool:
        return self.at < len(self._data)

    def peek(self) -> int:
        if self.at >= len(self._data):
            raise BadMetadataError("a blob ends too soon")
        return self._data[self.at]

    def byte(self) -> int:
        value = self.peek()
        self.at += 1
        return value

    def unsigned(self) -> int:
        first = self.byte()
        if first < 0x80:
            return first
        if first < 0xC0:
            return (first & 0x3F) << 8 | self.byte()
        if first < 0xE0:
            return (first & 0x1F) << 24 | self.byte() << 16 | self.byte() << 8 | self.byte()
        raise BadMetadataError(f"no number starts with {first:#x}")

    def signed(self) -> int:
        first = self.peek()
        bits = 6 if first < 0x80 else 13 if first < 0xC0 else 28
        rotated = self.unsigned()
        return (rotated >> 1) - ((rotated & 1) << bits)
