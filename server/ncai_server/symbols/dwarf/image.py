"""Chosen sections of a file, uncompressed, as an ELF image in our own memory.

libdw is never given the file itself. It would map it, so that truncating the file killed the
tracer; it would inflate sections that nobody reads; and older versions cannot read zstd.
"""

import ctypes
import mmap
import weakref
from collections.abc import Callable, Mapping
from ctypes import c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from ncai_server.symbols.compression import Contents
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.cursor import Cursor
from ncai_server.symbols.elf import BadElfError, Elf

_ET_DYN, _SHT_PROGBITS, _SHT_STRTAB = 3, 1, 3
_DWARF_C_READ = 0
_SMALL = 64 << 20
SPARE_STRING = 32
"""Bytes at the end of `.debug_str` for a string of our own."""
_PADDING = 16
"""Zeros after each section, which end a string or a number that a corrupt one leaves open."""

_dw = libdw.Functions(
    elf_memory=(c_void_p, c_void_p, c_size_t),
    elf_end=(c_int, c_void_p),
    dwarf_begin_elf=(c_void_p, c_void_p, c_int, c_void_p),
    dwarf_end=(c_int, c_void_p),
    dwarf_getcfi=(c_void_p, c_void_p),
    dwarf_getcfi_elf=(c_void_p, c_void_p),
    dwarf_cfi_end=(c_int, c_void_p),
)


class Span(NamedTuple):
    start: int
    end: int


class Image:
    """libdw's handles last as long as this object, so whatever points into them must hold it."""

    def __init__(
        self,
        source: Elf,
        sections: Mapping[bytes, Contents],
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.layout = source.layout
        header, section = self.layout.header, self.layout.section
        names = b"\0".join((b"", *sections, b""))
        names_at = header.size + section.size * (len(sections) + 2)
        table = [(0,) * 10, (0, _SHT_STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0)]
        self._spans: dict[bytes, Span] = {}
        end = names_at + len(names)
        for name, contents in sections.items():
            start = end + -end % _PADDING
            size = contents.size + (SPARE_STRING + 1 if name == b".debug_str" else 0)
            self._spans[name] = Span(start, start + size)
            end = start + size + _PADDING
            label = names.index(name + b"\0")
            table.append((label, _SHT_PROGBITS, 0, contents.address, start, size, 0, 0, 1, 0))
        if end >> 8 * self.layout.word_size:
            raise BadElfError("its sections are larger than its word size allows")
        try:
            at_once = mmap.MAP_POPULATE if end < _SMALL else 0
            self.data = mmap.mmap(-1, end, flags=mmap.MAP_PRIVATE | at_once)
        except (OSError, OverflowError):
            raise BadElfError(f"the server has no memory for its {end:,} bytes") from None
        sizes = (header.size, 0, header.size, 0, 0, section.size, len(table), 1)
        ident = self.layout.ident + b"\x01"
        self.data.write(header.pack(ident, _ET_DYN, source.machine, 1, 0, 0, *sizes))
        self.data.write(b"".join(section.pack(*row) for row in table) + names)
        for name, contents in sections.items():
            progress(f"{self.span(name).start / 1e6:.0f} of {end / 1e6:.0f} MB")
            contents.read_into(self.view(name)[: contents.size])
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.data))
        self._handles: list[tuple[Any, int]] = []
        weakref.finalize(self, _release, self._handles, self.data).atexit = False
        self._elf = self._own(_dw.elf_memory(self.base, end), _dw.elf_end)

    def span(self, name: bytes) -> Span:
        """Where the section is in `data`."""
        return self._spans.get(name, Span(0, 0))

    def view(self, name: bytes) -> memoryview:
        start, end = self.span(name)
        return memoryview(self.data)[start:end]

    def cursor(self, name: bytes, at: int = 0) -> Cursor:
        return Cursor(self.view(name), self.layout.byte_order, at)

    def string(self, name: bytes, offset: int) -> bytes:
        start, end = self.span(name)
        if start + offset >= end:
            return b""
        return self.data[start + offset : self.data.find(b"\0", start + offset)]

    def begin_dwarf(self) -> int:
        return self._own(_dw.dwarf_begin_elf(self._elf, _DWARF_C_READ, None), _dw.dwarf_end)

    def begin_eh_frame(self) -> int:
        return self._own(_dw.dwarf_getcfi_elf(self._elf), _dw.dwarf_cfi_end)

    def begin_debug_frame(self) -> int:
        return _checked(_dw.dwarf_getcfi(self.begin_dwarf()))

    def _own(self, handle: int | None, release: Any) -> int:
        self._handles.append((release, _checked(handle)))
        return self._handles[-1][1]


def _checked(handle: int | None) -> int:
    if not handle:
        raise BadElfError(f"libdw says: {libdw.last_error()}")
    return handle


def _release(handles: list[tuple[Any, int]], _still_mapped: mmap.mmap) -> None:
    for release, handle in reversed(handles):
        release(handle)
