"""A code object's `co_linetable`."""

from bisect import bisect_right
from collections.abc import Iterator

_NO_LINE_3_10 = -128
_NO_LOCATION, _LONG, _NO_COLUMNS, _ONE_LINE = 15, 14, 13, 10


class Lines:
    """It is decoded only as far as it is asked about."""

    def __init__(self, table: bytes, first_line: int, minor: int) -> None:
        self._rest = (_pairs if minor == 10 else _locations)(table, first_line)
        self._ends: list[int] = []
        self._lines: list[int | None] = []

    def at(self, offset: int) -> int | None:
        """None for an instruction that the compiler made up, and that is on no line."""
        while not self._ends or self._ends[-1] <= offset:
            if (entry := next(self._rest, None)) is None:
                return None
            self._ends.append(entry[0])
            self._lines.append(entry[1])
        return self._lines[bisect_right(self._ends, offset)]


def _pairs(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    """Where each stretch of bytecode ends, and its line."""
    end = 0
    for size, change in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        end += size
        if change == _NO_LINE_3_10:
            yield end, None
        else:
            line += change
            yield end, line


def _locations(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    """The same, from 3.11 on. Only the first byte of an entry has its top bit set."""
    end = 0
    for at, byte in enumerate(table):
        if byte & 0x80:
            kind = byte >> 3 & 15
            end += 2 * ((byte & 7) + 1)
            if kind in (_LONG, _NO_COLUMNS):
                line += _signed(table[at + 1 : at + 7])
            elif _ONE_LINE <= kind < _NO_COLUMNS:
                line += kind - _ONE_LINE
            yield end, None if kind == _NO_LOCATION else line


def _signed(data: bytes) -> int:
    """Six bits to a byte, the lowest first, and the sign in the very lowest."""
    number = 0
    for index, byte in enumerate(data):
        number |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
