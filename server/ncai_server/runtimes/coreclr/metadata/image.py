"""The PE file around an assembly's metadata (ECMA-335, II.25)."""

import struct
from typing import NamedTuple

from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Reader, Span, in_blocks

_DIRECTORIES_AT = {0x10B: 96, 0x20B: 112}
_DEBUG_DIRECTORY, _CLI_DIRECTORY = 6, 14
_MOST_SECTIONS = 96
_MOST_DEBUG_ENTRIES = 64
_DEBUG_ENTRY = struct.Struct("<4xI2xHIII4x")
_TINY_BODY, _FAT_BODY = 2, 3


class DebugEntry(NamedTuple):
    stamp: int
    minor_version: int
    kind: int
    size: int
    rva: int


class _Section(NamedTuple):
    rva: int
    size: int
    offset: int


class Image:
    """`mapped` says that sections lie at their addresses, not as in the file. None: find out."""

    def __init__(self, read: Reader, mapped: bool | None) -> None:
        self._all = Span("the image", in_blocks(read), 0, 1 << 32)
        magic, header = self._all.unpack("<2s58xI", 0)
        if magic != b"MZ" or self._all.read(header, 4) != b"PE\0\0":
            raise BadMetadataError("it is not a PE image")
        count, optional_size, kind = self._all.unpack("<6xH12xH2xH", header)
        if kind not in _DIRECTORIES_AT or count > _MOST_SECTIONS:
            raise BadMetadataError("its PE header is not valid")
        optional = self._all.part("the PE header", header + 24, optional_size)
        self._debug = optional.unpack("<II", _DIRECTORIES_AT[kind] + 8 * _DEBUG_DIRECTORY)
        cli, _ = optional.unpack("<II", _DIRECTORIES_AT[kind] + 8 * _CLI_DIRECTORY)
        table = self._all.read(header + 24 + optional_size, 40 * count)
        self._sections = [_Section(*each) for each in struct.iter_unpack("<12xIII16x", table)]
        if not cli:
            raise BadMetadataError("it is a native image, not an assembly")
        self.mapped = bool(mapped)
        try:
            self.metadata = self._metadata(cli)
        except BadMetadataError:
            if mapped is not None:
                raise
            self.mapped = True
            self.metadata = self._metadata(cli)

    def at(self, name: str, rva: int, size: int) -> Span:
        for section in self._sections:
            if section.rva <= rva and rva + size <= section.rva + section.size:
                offset = rva if self.mapped else rva - section.rva + section.offset
                return self._all.part(name, offset, size)
        raise BadMetadataError(f"{name} is in no section")

    def debug_entries(self) -> list[DebugEntry]:
        rva, size = self._debug
        count = min(size // _DEBUG_ENTRY.size, _MOST_DEBUG_ENTRIES)
        if not count:
            return []
        table = self.at("the debug directory", rva, count * _DEBUG_ENTRY.size).whole()
        return [DebugEntry(*each) for each in _DEBUG_ENTRY.iter_unpack(table)]

    def body(self, rva: int) -> Span:
        """A method's IL, without the header before it and the exception clauses after it."""
        first = self.at("a method's header", rva, 1).whole()[0]
        if first & 3 == _TINY_BODY:
            return self.at("a method's IL", rva + 1, first >> 2)
        if first & 3 != _FAT_BODY:
            raise BadMetadataError("a method's header is neither tiny nor fat")
        flags, size = self.at("a method's header", rva, 8).unpack("<H2xI", 0)
        return self.at("a method's IL", rva + 4 * (flags >> 12), size)

    def _metadata(self, cli: int) -> Span:
        length, rva, size = self.at("the CLI header", cli, 16).unpack("<I4xII", 0)
        metadata = self.at("the metadata", rva, size)
        if length < 72 or metadata.read(0, 4) != b"BSJB":
            raise BadMetadataError("its CLI header leads to no metadata")
        return metadata
