"""Line tables.

These are decoded here rather than by libdw, which merges a unit's sequences into one sorted list:
the rows of functions that the linker discarded, left at address 0, then overlay real code. It also
cannot list a unit's files without decoding, and keeping, all of its rows.
"""

import posixpath
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.cursor import CorruptError, Cursor
from ncai_server.symbols.dwarf.image import Image
from ncai_server.text import decode

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT = range(1, 7)
_CONST_ADD_PC, _FIXED_ADVANCE_PC, _SET_PROLOGUE_END = 8, 9, 10
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_PATH, _DIRECTORY_INDEX, _MD5 = 1, 2, 5
_FIXED_SIZES = {dw.FORM_DATA1: 1, dw.FORM_DATA2: 2, dw.FORM_DATA4: 4, dw.FORM_DATA8: 8}
_STRING_SECTIONS = {dw.FORM_LINE_STRP: b".debug_line_str", dw.FORM_STRP: b".debug_str"}

# While it is decoded, all of a row but its address is one word: line, file, and two flags.
_STATEMENT, _PROLOGUE_END = 1, 2
_FILE_SHIFT, _LINE_SHIFT = 2, 32
_FILE_MASK = (1 << _LINE_SHIFT - _FILE_SHIFT) - 1


class Line(NamedTuple):
    file: str
    line: int
    start: int
    end: int
    """From `start` up to here, the code is on this line."""
    is_statement: bool
    """Whether a statement begins at exactly the address asked about."""
    exact: bool = True
    """False if the compiler gave the address no line, and this is the one before it."""


class SourceFile(NamedTuple):
    path: bytes
    md5: bytes | None


class Row(NamedTuple):
    address: int
    file: int
    line: int
    is_statement: bool
    ends_prologue: bool


class _Sequence(NamedTuple):
    start: int
    end: int
    addresses: "array[int]"
    words: "array[int]"
    """Each row's file and flags."""
    lines: "array[int]"

    @classmethod
    def packed(cls, end: int, addresses: "array[int]", words: "array[int]") -> "_Sequence":
        """One backtrace may keep hundreds of thousands of rows."""
        halves = memoryview(words).cast("B").cast("I")
        columns = _narrowed(addresses, "I"), _narrowed(halves[::2]), _narrowed(halves[1::2])
        return cls(addresses[0], end, *columns)

    def row(self, index: int) -> Row:
        word = self.words[index]
        return Row(
            self.addresses[index],
            word >> _FILE_SHIFT & _FILE_MASK,
            self.lines[index],
            bool(word & _STATEMENT),
            bool(word & _PROLOGUE_END),
        )

    def group(self, address: int) -> range:
        """The rows that share the last address at or before this one."""
        end = bisect_right(self.addresses, address)
        return range(bisect_left(self.addresses, self.addresses[end - 1]), end)

    def chosen(self, group: range) -> Row:
        """Of the rows for one address, the last that is a statement, or else the last."""
        rows = [self.row(index) for index in reversed(group)]
        return next((row for row in rows if row.is_statement and row.line), rows[0])


class LineTable:
    def __init__(
        self,
        image: Image,
        offset: int,
        directory: bytes,
        is_code: Callable[[int], bool],
        complain: Callable[[str], None],
    ) -> None:
        self._image = image
        self._is_code = is_code
        self._complain = complain
        self._directory = directory
        self._directories: list[bytes] = []
        self._files: list[tuple[bytes, int]] = []
        self._checksums: dict[int, bytes] = {}
        self._program = memoryview(b"")
        try:
            self._read_header(image.cursor(b".debug_line", offset))
        except CorruptError:
            complain(f"the header of its line table at {offset:#x} is corrupt")

    def file(self, index: int | None) -> str | None:
        return decode(found.path) if (found := self.source_file(index)) else None

    def source_file(self, index: int | None) -> SourceFile | None:
        if index is None or index >= len(self._files) or not self._files[index][0]:
            return None
        name, folder = self._files[index]
        # Folder 0 is the unit's own, which the others are relative to.
        folders = self._directories[:1] + (self._directories[folder : folder + 1] if folder else [])
        path = posixpath.normpath(posixpath.join(*folders or [b""], name))
        return SourceFile(path, self._checksums.get(index))

    def files_called(self, base_name: bytes) -> Iterator[int]:
        for index, (name, _) in enumerate(self._files):
            if name.endswith(base_name) and posixpath.basename(name) == base_name:
                yield index

    def line_at(self, address: int) -> Line | None:
        sequence = self._sequence_at(address)
        if sequence is None:
            return None
        first = last = sequence.group(address)
        here = row = sequence.chosen(first)
        while not row.line and first.start:
            first = sequence.group(sequence.addresses[first.start - 1])
            row = sequence.chosen(first)
        file = self.file(row.file)
        if not row.line or file is None:
            return None
        while first.start:
            before = sequence.group(sequence.addresses[first.start - 1])
            if sequence.chosen(before)[1:3] != row[1:3]:
                break
            first = before
        end = sequence.end
        while last.stop < len(sequence.addresses):
            last = sequence.group(sequence.addresses[last.stop])
            after = sequence.chosen(last)
            if after.line and after[1:3] != row[1:3]:
                end = after.address
                break
        begins = here.address == address and here.is_statement and bool(here.line)
        return Line(file, row.line, sequence.addresses[first.start], end, begins, bool(here.line))

    def rows_from(self, start: int, end: int) -> Iterator[Row]:
        if sequence := self._sequence_at(start):
            addresses = sequence.addresses
            yield from map(
                sequence.row, range(bisect_left(addresses, start), bisect_left(addresses, end))
            )

    def statements(self, files: set[int]) -> Iterator[Row]:
        for sequence in self._sequences:
            for index, word in enumerate(sequence.words):
                wanted = word & _STATEMENT and word >> _FILE_SHIFT & _FILE_MASK in files
                if wanted and sequence.addresses[index] < sequence.end:
                    yield sequence.row(index)

    def _sequence_at(self, address: int) -> _Sequence | None:
        index = bisect_right(self._sequences, address, key=lambda sequence: sequence.start)
        sequence = self._sequences[index - 1] if index else None
        return sequence if sequence and address < sequence.end else None

    def _read_header(self, cursor: Cursor) -> None:
        end = cursor.initial_length()
        version = cursor.fixed(2)
        if not 2 <= version <= 5:
            raise CorruptError
        cursor.take(2 if version >= 5 else 0)
        program_at = cursor.offset() + cursor.at
        self._step = cursor.fixed(1)
        cursor.take(1 if version >= 4 else 0)
        self._default, self._line_base, self._line_range, self._first_special = struct.unpack(
            "?bBB", cursor.take(4)
        )
        if not self._line_range or not self._first_special:
            raise CorruptError
        self._operand_counts = b"\0" + cursor.take(self._first_special - 1)
        if version >= 5:
            self._directories = [name for name, _ in self._entries(cursor)]
            self._files = list(self._entries(cursor))
        else:
            self._directories = [self._directory, *iter(cursor.string, b"")]
            self._files.append((b"", 0))
            for name in iter(cursor.string, b""):
                self._files.append((name, cursor.unsigned()))
                cursor.unsigned()
                cursor.unsigned()
        self._program = cursor.data[program_at:end]

    def _entries(self, cursor: Cursor) -> Iterator[tuple[bytes, int]]:
        layout = [(cursor.unsigned(), cursor.unsigned()) for _ in range(cursor.fixed(1))]
        for index in range(cursor.unsigned()):
            fields = {kind: self._field(cursor, form) for kind, form in layout}
            name, folder = fields.get(_PATH), fields.get(_DIRECTORY_INDEX, 0)
            if not isinstance(name, bytes) or not isinstance(folder, int):
                raise CorruptError
            # An assembler writes zeros for the files whose checksums it was not given.
            if isinstance(checksum := fields.get(_MD5), bytes) and any(checksum):
                self._checksums[index] = checksum
            yield name, folder

    def _field(self, cursor: Cursor, form: int) -> int | bytes:
        if form in _STRING_SECTIONS:
            return self._image.string(_STRING_SECTIONS[form], cursor.offset())
        if form in _FIXED_SIZES:
            return cursor.fixed(_FIXED_SIZES[form])
        match form:
            case dw.FORM_UDATA:
                return cursor.unsigned()
            case dw.FORM_STRING:
                return cursor.string()
            case dw.FORM_DATA16:
                return cursor.take(16)
            case dw.FORM_BLOCK:
                return cursor.take(cursor.unsigned())
        raise CorruptError

    @cached_property
    def _sequences(self) -> list[_Sequence]:
        found = []
        try:
            for sequence in self._run() if self._program else ():
                if self._is_code(sequence.start):
                    found.append(sequence)
        except (StopIteration, RuntimeError, OverflowError):
            self._complain("one of its line tables is corrupt")
        return sorted(found, key=lambda sequence: sequence.start)

    def _run(self) -> Iterator[_Sequence]:
        """The line program. A first backtrace spends most of its time in this loop."""
        step, first_special, order = self._step, self._first_special, self._image.layout.byte_order
        specials = [divmod(code - first_special, self._line_range) for code in range(256)]
        address_steps = [advance * step for advance, _ in specials]
        word_steps = [self._line_base + advance << _LINE_SHIFT for _, advance in specials]
        initial = 1 << _LINE_SHIFT | 1 << _FILE_SHIFT | self._default
        address, word = 0, initial
        marks: list[int] = []
        addresses, words = array("Q"), array("Q")
        stream = iter(bytes(self._program))
        for code in stream:
            if code >= first_special:
                address += address_steps[code]
                word += word_steps[code]
                addresses.append(address)
                words.append(word)
            elif code == _SET_COLUMN:
                while next(stream) > 127:
                    pass
            elif code == _NEGATE_STMT:
                word ^= _STATEMENT
            elif code == _COPY:
                addresses.append(address)
                words.append(word)
            elif code == _ADVANCE_LINE:
                word += _signed(stream) << _LINE_SHIFT
            elif code == _SET_FILE:
                word &= ~(_FILE_MASK << _FILE_SHIFT)
                word |= (_unsigned(stream) & _FILE_MASK) << _FILE_SHIFT
            elif code == 0:
                size, kind = _unsigned(stream), next(stream)
                operand = bytes([next(stream) for _ in range(size - 1)])
                if kind == _SET_ADDRESS:
                    address = int.from_bytes(operand, order)
                    # lld marks discarded code with the highest address.
                    address *= self._is_code(address)
                elif kind == _END_SEQUENCE:
                    for index in marks:
                        if index < len(words):
                            words[index] |= _PROLOGUE_END
                    if addresses and addresses[0] < address:
                        yield _Sequence.packed(address, addresses, words)
                    address, word, marks = 0, initial, []
                    addresses, words = array("Q"), array("Q")
            elif code == _CONST_ADD_PC:
                address += address_steps[255]
            elif code == _ADVANCE_PC:
                address += _unsigned(stream) * step
            elif code == _FIXED_ADVANCE_PC:
                address += int.from_bytes((next(stream), next(stream)), order)
            elif code == _SET_PROLOGUE_END:
                marks.append(len(words))
            else:
                for _ in range(self._operand_counts[code]):
                    _unsigned(stream)


def _narrowed(numbers: "array[int] | memoryview", code: str = "H") -> "array[int]":
    try:
        return array(code, numbers)
    except OverflowError:
        return array("Q", numbers)


def _unsigned(stream: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(stream)) > 127 and shift < 64:
        value |= (byte & 127) << shift
        shift += 7
    return value | byte << shift


def _signed(stream: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(stream)) > 127 and shift < 64:
        value |= (byte & 127) << shift
        shift += 7
    return value + (byte - (byte & 64) * 2 << shift)
