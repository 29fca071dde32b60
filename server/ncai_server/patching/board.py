"""The memory that a process's probes share with the tracer: the ring, counters and tables.

The tracer maps it too, so what is in it outlasts an exit or an exec. The target can write all of
it, so nothing read from it is trusted.
"""

import mmap
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from ncai_server.arch import ir

CAPACITY = 1 << 20
LARGEST_RECORD = 16 << 10

# Each in a cache line of its own.
_HEAD, _TAIL, _MISSED, _DIVERTED = 0, 64, 128, 192
_RANGES = 4096
_MOST_RANGES = 4095
_TABLES = _RANGES + 16 * (_MOST_RANGES + 1)
_RING = 1 << 20
SIZE = _RING + CAPACITY + (64 << 10)

_lock = threading.Lock()


class Taken(NamedTuple):
    """Records with the same header."""

    header: int
    data: bytes
    stride: int
    position: int


class Board:
    def __init__(self, descriptor: int, address: int) -> None:
        self.span = range(address, address + SIZE)
        self.layout = ir.Board(
            head=address + _HEAD,
            tail=address + _TAIL,
            ring=address + _RING,
            capacity=CAPACITY,
            ranges=address + _RANGES,
            missed=address + _MISSED,
        )
        self.diverted = address + _DIVERTED
        """A word that, unless it is zero, makes every probe with an effect trap instead."""
        self._memory = mmap.mmap(descriptor, SIZE)
        self._words = memoryview(self._memory).cast("Q")
        self._tail = 0
        self._unreserved = _TABLES
        self._released: dict[int, list[int]] = {}
        self._bounds: list[int] = []
        self._sizes: dict[int, int] = {}
        # A record that a dying thread left unfinished is skipped by looking for the next header.
        self._next_header = (int.from_bytes(os.urandom(4)) | 1 << 31) << 32

    def words(self, address: int, count: int = 1) -> memoryview:
        first = (address - self.span.start) // 8
        return self._words[first : first + count]

    def reserve(self, size: int) -> int:
        """The address of so many bytes, all zeros, from a word's boundary."""
        size += -size % 8
        if released := self._released.get(size):
            at = released.pop()
            self._memory[at : at + size] = bytes(size)
        elif (at := self._unreserved) + size <= _RING:
            self._unreserved += size
        else:
            raise ir.UnfitError("the probes have no room left for their tables")
        return self.span.start + at

    def release(self, address: int, size: int) -> None:
        self._released.setdefault(size + -size % 8, []).append(address - self.span.start)

    def set_readable(self, ranges: Iterable[tuple[int, int]]) -> None:
        bounds: list[int] = []
        for start, end in ranges:
            if bounds and bounds[-1] == start:
                bounds[-1] = end
            elif len(bounds) < 2 * _MOST_RANGES:
                bounds += (start, end)
        if bounds != self._bounds:
            self._bounds, count = bounds, _RANGES // 8
            self._words[count] = 0
            for index, bound in enumerate(bounds, count + 1):
                self._words[index] = bound
            self._words[count] = len(bounds) // 2

    def is_readable(self, address: int) -> bool:
        return bisect_right(self._bounds, address) % 2 == 1

    def take_missed(self) -> int:
        address, self._words[_MISSED // 8] = self._words[_MISSED // 8], 0
        return address

    def new_header(self, size: int) -> int:
        if size > LARGEST_RECORD:
            raise ir.UnfitError(f"a record would have more than {LARGEST_RECORD:,} bytes")
        self._next_header += 1
        self._sizes[self._next_header] = size
        return self._next_header

    def forget_header(self, header: int) -> None:
        del self._sizes[header]

    def void(self, address: int, header: int) -> None:
        """Gives up a record that a stopped thread has begun."""
        if 0 <= address - self.layout.ring < CAPACITY:
            self.words(address)[0] = header | ir.VOID

    @property
    def waiting(self) -> int:
        """The bytes in the ring."""
        return min(self._words[_HEAD // 8] - self._tail & ir.MASK, CAPACITY)

    @property
    def tail(self) -> int:
        return self._tail

    def take(self, final: bool) -> list[Taken]:
        """The records up to the first that is unfinished; if `final`, none will be finished."""
        position, head = self._tail, self._tail + (self.waiting & ~7)
        found = []
        while position < head:
            at = position % CAPACITY
            header = self._words[(_RING + at) // 8]
            if not header and not final:
                break
            size = self._sizes.get(header & ~ir.VOID, 8)
            most = min((head - position) // size, -(-(CAPACITY - at) // size))
            length = size * self._alike(_RING + at, size, most)
            found.append((header, _RING + at, length, size, position))
            position += length
        _fence()
        taken = []
        for header, at, length, size, start in found:
            if header in self._sizes:
                taken.append(Taken(header, self._memory[at : at + length], size, start))
            self._memory[at : at + length] = bytes(length)
        _fence()
        self._tail = self._words[_TAIL // 8] = position
        return taken

    def _alike(self, at: int, size: int, most: int) -> int:
        """How many records from there have the first one's header. It costs what it finds."""
        words, first, step = self._words, at // 8, size // 8
        header, count = words[first], 1
        while count < most and words[first + count * step] == header:
            ahead = min(4 * count, most)
            headers = words[first + count * step : first + ahead * step : step].tolist()
            if headers.count(header) < len(headers):
                return count + next(n for n, each in enumerate(headers) if each != header)
            count = ahead
        return count


def _fence() -> None:
    """A release and then an acquire, which no load or store passes on any CPU."""
    for _ in range(2):
        with _lock:
            pass
