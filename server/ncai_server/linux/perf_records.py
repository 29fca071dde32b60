"""The records in a perf ring, as typed values. <linux/perf_event.h> has their layouts."""

import struct
from typing import NamedTuple

from ncai_server.linux.procfs import Region
from ncai_server.text import decode

_TID, _TIME, _ID, _USER_REGISTERS, _USER_STACK = 1 << 1, 1 << 2, 1 << 6, 1 << 12, 1 << 13
SAMPLE_TYPE = _TID | _TIME | _ID | _USER_REGISTERS | _USER_STACK

_LOST, _COMM, _EXIT, _FORK, _SAMPLE, _MMAP2 = 2, 3, 4, 7, 9, 10
_MODE, _KERNEL, _BY_EXEC = 7, 1, 1 << 13

_IDENTITY = struct.Struct("=IIQQ")
"""Process, thread, time and event. A sample starts with these, and any other record ends so."""
_WORD = struct.Struct("=Q")
_TASK = struct.Struct("=IIII")
_MAPPING = struct.Struct("=8xQQQIIQ8xII")
_DELETED = b" (deleted)"


class Sample(NamedTuple):
    time: int
    pid: int
    tid: int
    cpu: int
    event: int
    """For an inherited event, the id of the one that we opened."""
    in_kernel: bool
    registers: tuple[int, ...]
    """Those of user mode. Empty for a thread that has none, such as io_uring's workers."""
    stack: bytes


class Mapped(NamedTuple):
    """Memory has become executable. Nothing says when it ceases to be."""

    time: int
    pid: int
    region: Region


class Named(NamedTuple):
    time: int
    pid: int
    tid: int
    name: str
    by_exec: bool


class Started(NamedTuple):
    time: int
    pid: int
    tid: int
    creator: int


class Exited(NamedTuple):
    time: int
    pid: int
    tid: int


class Lost(NamedTuple):
    time: int
    pid: int
    records: int


Record = Sample | Mapped | Named | Started | Exited | Lost


def parse(kind: int, misc: int, body: bytes, cpu: int, registers: int) -> Record | None:
    if kind == _SAMPLE:
        return _sample(body, cpu, misc & _MODE == _KERNEL, registers)
    pid, _, time, _ = _IDENTITY.unpack_from(body, len(body) - _IDENTITY.size)
    if kind == _MMAP2:
        return Mapped(time, pid, _region(body))
    if kind == _COMM:
        pid, tid = struct.unpack_from("=II", body)
        return Named(time, pid, tid, decode(body[8:].partition(b"\0")[0]), bool(misc & _BY_EXEC))
    if kind in (_FORK, _EXIT):
        pid, _, tid, creator = _TASK.unpack_from(body)
        return Started(time, pid, tid, creator) if kind == _FORK else Exited(time, pid, tid)
    return Lost(time, pid, _WORD.unpack_from(body, _WORD.size)[0]) if kind == _LOST else None


def _sample(body: bytes, cpu: int, in_kernel: bool, count: int) -> Sample:
    pid, tid, time, event = _IDENTITY.unpack_from(body)
    at = _IDENTITY.size + _WORD.size
    has_registers = _WORD.unpack_from(body, _IDENTITY.size)[0]
    registers = struct.unpack_from(f"={count}Q", body, at) if has_registers else ()
    at += len(registers) * _WORD.size
    room = _WORD.unpack_from(body, at)[0]
    at += _WORD.size
    filled = _WORD.unpack_from(body, at + room)[0] if room else 0
    return Sample(time, pid, tid, cpu, event, in_kernel, registers, body[at : at + filled])


def _region(body: bytes) -> Region:
    start, size, offset, major, minor, inode, _, _ = _MAPPING.unpack_from(body)
    path = body[_MAPPING.size :].partition(b"\0")[0]
    return Region(
        *(start, start + size, "r-xp", offset if inode else 0, b"%02x:%02x" % (major, minor)),
        *(inode, path.removesuffix(_DELETED), path.endswith(_DELETED)),
    )
