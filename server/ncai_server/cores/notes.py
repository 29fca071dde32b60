"""What a core's notes say of the process and its threads."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ncai_server.cores.file import CoreFile, Note

NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV = 1, 3, 6
_NT_SIGINFO, _NT_FILE = 0x53494749, 0x46494C45

_LARGEST_NOTE = 64 << 20
_LARGEST_SET = 1 << 20
# `elf_prpsinfo` differs between CPUs in the size of its user ids, so it is read from its end.
_PID, _NAME, _COMMAND = -112, -96, -80
_WITH_SHORT_IDS = 124
_DELETED = b" (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: bytes
    deleted: bool = False


@dataclass(slots=True)
class ThreadNotes:
    id: int
    signal: int
    blocked: int
    sets: dict[int, Note]
    """Its register sets by type, which are read when they are first wanted."""
    signal_info: bytes = b""

    def read_sets(self, file: CoreFile) -> dict[int, bytes]:
        return {
            kind: file.read(note.offset, min(note.size, _LARGEST_SET))
            for kind, note in self.sets.items()
        }


@dataclass(slots=True)
class Notes:
    pid: int = 0
    uid: int = 0
    name: bytes = b""
    command: bytes = b""
    threads: list[ThreadNotes] = field(default_factory=list)
    """The one that was dumping comes first."""
    auxiliary: dict[int, int] = field(default_factory=dict)
    mappings: list[Mapping] = field(default_factory=list)


def read_notes(file: CoreFile) -> Notes:
    notes = Notes()
    thread: ThreadNotes | None = None
    for note in file.notes():
        if note.owner not in (b"CORE", b"LINUX"):
            continue
        if note.type == NT_PRSTATUS:
            if thread := _thread(file, note):
                notes.threads.append(thread)
        elif note.type == _NT_PRPSINFO and len(data := _value(file, note)) >= -_PID:
            notes.pid = struct.unpack_from(f"{file.order}I", data, _PID)[0]
            ids = struct.Struct(f"{file.order}2{'H' if len(data) == _WITH_SHORT_IDS else 'I'}")
            notes.uid = ids.unpack(data[:_PID][-ids.size :].rjust(ids.size, b"\0"))[0]
            notes.name = data[_NAME:_COMMAND].partition(b"\0")[0]
            notes.command = data[_COMMAND:].partition(b"\0")[0].rstrip()
        elif note.type == _NT_AUXV:
            notes.auxiliary = _auxiliary(file, _value(file, note))
        elif note.type == _NT_FILE:
            notes.mappings = _mappings(file, _value(file, note))
        elif note.type == _NT_SIGINFO and thread:
            thread.signal_info = file.read(note.offset, min(note.size, 128))
        elif thread:
            thread.sets[note.type] = note
    return notes


def _value(file: CoreFile, note: Note) -> bytes:
    return file.read(note.offset, min(note.size, _LARGEST_NOTE))


def _thread(file: CoreFile, note: Note) -> ThreadNotes | None:
    """`elf_prstatus`: a signal, two masks, four ids, four times, the registers, and a flag."""
    word = file.cpu.arch.word_size
    layout = struct.Struct(f"{file.order}12xH2x{word}x{file.word}I12x{8 * word}x")
    data = file.read(note.offset, layout.size)
    if len(data) < layout.size or note.size <= layout.size + word:
        return None
    signal, blocked, tid = layout.unpack(data)
    registers = note._replace(offset=note.offset + layout.size, size=note.size - layout.size - word)
    return ThreadNotes(tid, signal, blocked, {NT_PRSTATUS: registers})


def _auxiliary(file: CoreFile, data: bytes) -> dict[int, int]:
    pair = struct.Struct(f"{file.order}2{file.word}")
    return dict(pair.iter_unpack(data[: len(data) - len(data) % pair.size]))


def _mappings(file: CoreFile, data: bytes) -> list[Mapping]:
    head, row = (struct.Struct(f"{file.order}{count}{file.word}") for count in (2, 3))
    count, page = head.unpack_from(data.ljust(head.size, b"\0"))
    names = head.size + count * row.size
    if names > len(data):
        return []
    rows, paths = row.iter_unpack(data[head.size : names]), data[names:].split(b"\0", count)
    return [
        Mapping(start, end, pages * page, path.removesuffix(_DELETED), path.endswith(_DELETED))
        for (start, end, pages), path in zip(rows, paths, strict=False)
        if start < end and pages * page < 1 << 63
    ]
