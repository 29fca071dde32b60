"""What a tracer has done to its targets, kept where the service can read it if the tracer dies.

It is a file in memory, of fixed-size records. The tracer writes each before it makes the change,
and erases it after undoing it. That takes no system call, and wakes nobody.
"""

import mmap
import os
import struct
from collections.abc import Hashable
from typing import NamedTuple

_RECORD = struct.Struct("<BBxxIQ48s")
_FREE = 0


class Record(NamedTuple):
    kind: int
    pid: int
    number: int
    data: bytes


def create() -> int:
    """The descriptor of an empty journal."""
    descriptor = os.memfd_create("ncai-journal")
    os.ftruncate(descriptor, mmap.PAGESIZE)
    return descriptor


def read(descriptor: int) -> list[Record]:
    raw = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
    return [
        Record(kind, pid, number, data[:length])
        for kind, length, pid, number, data in _RECORD.iter_unpack(raw)
        if kind != _FREE
    ]


class Writer:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, 0)
        self._places: dict[Hashable, int] = {}
        self._free = list(range(0, len(self._memory), _RECORD.size))

    def note(self, key: Hashable, kind: int, pid: int, number: int, data: bytes = b"") -> None:
        if not self._free:
            size = len(self._memory)
            self._memory.resize(2 * size)
            self._free += range(size, 2 * size, _RECORD.size)
        at = self._free.pop()
        # The kind goes last, so that a record is either whole or absent.
        _RECORD.pack_into(self._memory, at, _FREE, len(data), pid, number, data)
        self._memory[at] = kind
        self.erase(key)
        self._places[key] = at

    def erase(self, key: Hashable) -> None:
        if (at := self._places.pop(key, None)) is not None:
            self._memory[at] = _FREE
            self._free.append(at)
