"""Go's own table of functions, which its runtime needs and so no stripping removes.

The layout is that of `pcHeader` and `_func` in Go's runtime package, since Go 1.18.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError, Elf, Reader, Section
from ncai_server.symbols.layout import LITTLE_64
from ncai_server.symbols.table import FUNC, SYMBOL

_SECTIONS = (b".gopclntab", b".data.rel.ro.gopclntab")
_HEADER = "I2xBxWWWWWWWW"
# By the magic number: the offsets of a function's name and frame sizes, and its flags.
_FUNCTIONS = {0xFFFFFFF0: "4xI8xI17xB", 0xFFFFFFF1: "4xI8xI21xB"}
_TOP_FRAME, _WRITES_SP = 1, 2
_GLOBAL = 1 << 4
_LONGEST_SIZES = 16 << 10
# The runtime calls it a top frame, but it returns to the kernel's trampoline like any handler.
_HANDLER = b"runtime.sigtramp\0"


class GoFrame(NamedTuple):
    size: int
    """How far the function has moved the stack pointer."""
    outermost: bool
    switches_stacks: bool


class GoTable:
    def __init__(self, image: Elf, section: Section, memory: Reader, bias: int) -> None:
        self._image, self._section = image, section
        layout = image.layout
        header, word = layout.record(_HEADER), layout.word_size
        fields = header.unpack(self._read(0, header.size))
        magic, self._step, count, _, _, self._names, self._names_end, _, self._sizes = fields[:-1]
        self._rows: int = fields[-1]
        self._function = layout.record(_FUNCTIONS[magic])
        index = layout.numbers("I", self._read(self._rows, 8 * count + 4))
        self._entries, self._offsets = index[::2], index[1::2]
        # The loader relocates this field, if it has run yet, and newer linkers leave it empty.
        start = int.from_bytes(memory(section.address + 8 + 2 * word, word), layout.byte_order)
        text = image.named_sections[b".text"]
        inside = (at for at in (start - bias, start) if 0 <= at - text.address < text.size)
        self._text = next(inside, text.address)

    def frame_at(self, address: int) -> GoFrame | None:
        index = bisect_right(self._entries, address - self._text) - 1
        if not 0 <= index < len(self._offsets):
            return None
        row = self._read(self._rows + self._offsets[index], self._function.size)
        name, sizes, flags = self._function.unpack(row)
        size = self._value(sizes, address - self._text - self._entries[index]) if sizes else None
        if size is None or size < 0:
            return None
        is_handler = self._some(self._names + name, len(_HANDLER)) == _HANDLER
        return GoFrame(size, bool(flags & _TOP_FRAME) and not is_handler, bool(flags & _WRITES_SP))

    def as_symbols(self) -> Elf:
        """An image that has just a symbol table."""
        strings = b"\0" + self._read(self._names, self._names_end - self._names)
        rows = self._read(self._rows, max(self._offsets, default=0) + self._function.size)
        symbols = bytearray()
        try:
            for index, offset in enumerate(self._offsets):
                name = self._function.unpack_from(rows, offset)[0] + 1
                start, end = self._entries[index : index + 2]
                symbols += SYMBOL.pack(name, _GLOBAL | FUNC, 0, 1, self._text + start, end - start)
        except struct.error:
            raise BadElfError("its table of Go functions is corrupt") from None
        return _Symbols(bytes(symbols), strings)

    def _value(self, table: int, distance: int) -> int | None:
        """A table is pairs of a change in the value, zigzag coded, and the length that has it."""
        numbers = _varints(self._some(self._sizes + table, _LONGEST_SIZES))
        value, end = -1, 0
        for change, length in zip(numbers, numbers, strict=False):
            if end and not change:
                break
            value += ~(change >> 1) if change & 1 else change >> 1
            end += length * self._step
            if distance < end:
                return value
        return None

    def _read(self, at: int, size: int) -> bytes:
        if size < 0 or at + size > self._section.size:
            raise BadElfError("its table of Go functions is corrupt")
        return self._image.exactly(self._section.offset + at, size)

    def _some(self, at: int, size: int) -> bytes:
        return self._read(at, min(size, self._section.size - at))


def go_table(image: Elf, memory: Reader, bias: int) -> GoTable | None:
    """None if it is not a Go program, or has a layout that we do not know."""
    for section in filter(None, map(image.named_sections.get, _SECTIONS)):
        magic = int.from_bytes(image.read(section.offset, 4), image.layout.byte_order)
        if magic in _FUNCTIONS and b".text" in image.named_sections:
            return GoTable(image, section, memory, bias)
    return None


class _Symbols(Elf):
    def __init__(self, symbols: bytes, strings: bytes) -> None:
        data = symbols + strings
        self.read = lambda offset, size: data[offset : offset + size]
        self.layout, self.machine = LITTLE_64, 0
        nothing = Section(*[0] * 10)
        self.sections = [
            nothing,
            nothing._replace(flags=elf.SHF_ALLOC),
            nothing._replace(offset=len(symbols), size=len(strings)),
            nothing._replace(type=elf.SHT_SYMTAB, size=len(symbols), link=2),
        ]


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0
