"""ELF files on disk, which may be anything, and may change at any time."""

import lzma
import os
import zlib
from collections.abc import Callable
from typing import BinaryIO, NamedTuple, Protocol

from ncai_server.symbols.compression import find_section
from ncai_server.symbols.elf import BadElfError, Elf, Reader

_CHUNK = 1 << 20
_LARGEST_MINI = 256 << 20


class FileSystem(Protocol):
    def open(self, path: bytes) -> int:
        """A descriptor of a regular file. Raises OSError."""

    def real_path(self, descriptor: int) -> bytes | None: ...


class Home(NamedTuple):
    """Where a file is, or was."""

    files: FileSystem
    path: bytes


def try_open(opener: Callable[[bytes], int], path: bytes) -> BinaryIO | None:
    try:
        return os.fdopen(opener(path), "rb", buffering=0)
    except OSError:
        return None


def reader(file: BinaryIO) -> Reader:
    # Read, not mapped: a mapped file that is truncated would kill the tracer with SIGBUS.
    length = os.fstat(file.fileno()).st_size

    def read(offset: int, size: int) -> bytes:
        if offset >= length:
            return b""
        try:
            return os.pread(file.fileno(), min(size, length - offset), offset)
        except OSError as error:
            raise BadElfError(str(error.strerror)) from None
        except ValueError:
            raise BadElfError("its module has been unloaded") from None

    return read


def checksum(file: Elf) -> int:
    """As `.gnu_debuglink` gives it."""
    total = at = 0
    while chunk := file.read(at, _CHUNK):
        total, at = zlib.crc32(chunk, total), at + len(chunk)
    return total


def mini_debug_info(file: Elf) -> Elf | None:
    """The symbols that Fedora and others leave, compressed, in a stripped file."""
    section = find_section(file, b".gnu_debugdata")
    if section is None:
        return None
    try:
        data = lzma.LZMADecompressor().decompress(file.contents(section), _LARGEST_MINI)
    except lzma.LZMAError:
        raise BadElfError("its section .gnu_debugdata is corrupt") from None
    return Elf(lambda offset, size: data[offset : offset + size])
