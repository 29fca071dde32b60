"""Ranges of addresses, of which a later one replaces all that it touches.

A perf map never says that code was freed. But if any part of its place has been used again, it
was, and the rest of that place must not keep its name either.
"""

from array import array
from bisect import bisect_left, bisect_right
from typing import NamedTuple

LONGEST = 16 << 20
_MOST = 1 << 20
# Ranges are kept by block, so that an insertion moves little in whatever order they come.
_BLOCK_BITS = 20
_MOST_BLOCKS, _MOST_IN_A_BLOCK = 1 << 14, 1 << 16


class FullError(Exception):
    pass


class Span(NamedTuple):
    start: int
    end: int
    key: int


class Spans:
    """Each takes 24 bytes."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[array[int], array[int], array[int]]] = {}
        """The starts, ends and keys of those that reach into each, in order."""
        self._count = 0

    def at(self, address: int) -> Span | None:
        found = self.touching(address, address + 1)
        return found[0] if found else None

    def touching(self, start: int, end: int) -> list[Span]:
        found: dict[Span, None] = {}
        for number in _numbers(start, end):
            if block := self._blocks.get(number):
                starts, ends, keys = block
                for at in range(bisect_right(ends, start), bisect_left(starts, end)):
                    found[Span(starts[at], ends[at], keys[at])] = None
        return list(found)

    def add(self, start: int, end: int, key: int) -> None:
        """It is at most LONGEST bytes long. Raises FullError."""
        numbers = _numbers(start, end)
        block = self._blocks.get(numbers[0]) if len(numbers) == 1 else None
        # Most code comes after all that its block has.
        if not (block and block[1] and block[1][-1] <= start):
            for old in self.touching(start, end):
                self._remove(old)
        for number in numbers:
            if number not in self._blocks:
                self._blocks[number] = array("Q"), array("Q"), array("Q")
            starts, ends, keys = self._blocks[number]
            at = bisect_left(starts, start)
            starts.insert(at, start)
            ends.insert(at, end)
            keys.insert(at, key)
            self._count += 1
            if len(starts) > _MOST_IN_A_BLOCK:
                raise FullError
        if self._count > _MOST or len(self._blocks) > _MOST_BLOCKS:
            raise FullError

    def _remove(self, span: Span) -> None:
        for number in _numbers(span.start, span.end):
            starts, ends, keys = self._blocks[number]
            at = bisect_left(starts, span.start)
            del starts[at], ends[at], keys[at]
            self._count -= 1


def _numbers(start: int, end: int) -> range:
    return range(start >> _BLOCK_BITS, (end - 1 >> _BLOCK_BITS) + 1)
