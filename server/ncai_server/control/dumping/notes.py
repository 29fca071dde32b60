"""The notes of a core file, as the kernel lays them out on a little-endian CPU."""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterator, Mapping, Sequence

from ncai_server.linux import procfs, ptrace
from ncai_server.linux.procfs import Region
from ncai_server.process.tasks import Task

_PRSTATUS, _PRFPREG, _PRPSINFO, _AUXV = 1, 2, 3, 6
_SIGINFO, _FILE = 0x53494749, 0x46494C45

# Each CPU's kernel refuses those of the others. From x86: FXSAVE for i386, TLS descriptors and
# XSAVE. From aarch64: TLS, SVE, the masks of pointer authentication, and tagged addresses.
_REGISTER_SETS = (_PRFPREG, 0x46E62B7F, 0x200, 0x202, 0x401, 0x405, 0x406, 0x409)

# By word size. The fields up to the registers: siginfo, current signal, pending and blocked
# signals, pid, parent, group, session, and four times.
_STATUS = {8: struct.Struct("<3ih2x2Q4i64x"), 4: struct.Struct("<3ih2x2I4i32x")}
# State, its letter, zombie, nice, flags, uid, gid, the same four ids, name and command line.
_PROCESS = {8: struct.Struct("<bcbb4xQ2I4i16s80s"), 4: struct.Struct("<bcbbI2H4i16s80s")}


def notes(
    tasks: Sequence[Task], word: int, auxiliary: Mapping[int, int], regions: list[Region]
) -> bytes:
    """Readers take the first task for the one that the core is about."""
    parts = []
    # gdb takes the signal from the last thread, so the kernel gives it to all.
    number = tasks[0].signal.number if tasks[0].signal else 0
    for index, task in enumerate(tasks):
        fields = procfs.status_fields(task.tid)
        parts.append(_note(_PRSTATUS, _status(task, fields, word, number)))
        if not index:
            parts.append(_note(_PRPSINFO, _process(task, fields, word)))
            parts.append(_note(_AUXV, _auxiliary(auxiliary, word)))
            parts.append(_note(_FILE, _files(regions, word)))
        if task.signal:
            parts.append(_note(_SIGINFO, _siginfo(task, word)))
        parts += _register_sets(task)
    return b"".join(parts)


def _note(kind: int, data: bytes, owner: bytes = b"CORE") -> bytes:
    head = struct.pack("<3I8s", len(owner) + 1, len(data), kind, owner)
    return head + data + bytes(-len(data) % 4)


def _words(word: int, *values: int) -> bytes:
    return b"".join(value.to_bytes(word, "little") for value in values)


def _inner(fields: dict[bytes, list[bytes]], *names: bytes) -> list[int]:
    """Ids as the process knows them, since its thread library and its runtime keep those."""
    return [int(fields[name][-1]) for name in names]


def _family(fields: dict[bytes, list[bytes]]) -> list[int]:
    in_our_namespace = len(fields[b"NSpid"]) == 1
    return [int(fields[b"PPid"][0]) * in_our_namespace, *_inner(fields, b"NSpgid", b"NSsid")]


def _status(task: Task, fields: dict[bytes, list[bytes]], word: int, number: int) -> bytes:
    masks = (int(fields[name][0], 16) % (1 << 8 * word) for name in (b"SigPnd", b"SigBlk"))
    head = _STATUS[word].pack(
        number, 0, 0, number, *masks, *_inner(fields, b"NSpid"), *_family(fields)
    )
    has_floats = 1
    return head + ptrace.get_register_set(task.tid, _PRSTATUS) + _words(word, has_floats)


def _siginfo(task: Task, word: int) -> bytes:
    """ptrace gives it in our own layout, where the union starts after a word of padding."""
    assert task.signal
    raw = task.signal.raw
    return raw if word == 8 else (raw[:12] + raw[16:]).ljust(len(raw), b"\0")


def _process(task: Task, fields: dict[bytes, list[bytes]], word: int) -> bytes:
    owners = (min(int(fields[name][0]), (1 << 4 * word) - 2) for name in (b"Uid", b"Gid"))
    name = procfs.read(task.process.pid, "comm").removesuffix(b"\n")
    command = procfs.read(task.tid, "cmdline").rstrip(b"\0").replace(b"\0", b" ")
    nice = os.getpriority(os.PRIO_PROCESS, task.tid)
    ids = (*_inner(fields, b"NStgid"), *_family(fields))
    return _PROCESS[word].pack(3, b"T", 0, nice, 0, *owners, *ids, name[:15], command[:79])


def _auxiliary(vector: Mapping[int, int], word: int) -> bytes:
    pairs = [(key, value) for key, value in vector.items() if key]
    return b"".join(_words(word, *pair) for pair in (*pairs, (0, 0)))


def _files(regions: list[Region], word: int) -> bytes:
    mapped = [region for region in regions if region.inode]
    page = mmap.PAGESIZE
    spans = (_words(word, each.start, each.end, each.offset // page) for each in mapped)
    names = (each.path + b" (deleted)" * each.deleted + b"\0" for each in mapped)
    return b"".join((_words(word, len(mapped), page), *spans, *names))


def _register_sets(task: Task) -> Iterator[bytes]:
    for kind in _REGISTER_SETS:
        with contextlib.suppress(OSError):
            data = ptrace.get_register_set(task.tid, kind)
            yield _note(kind, data, b"CORE" if kind == _PRFPREG else b"LINUX")
