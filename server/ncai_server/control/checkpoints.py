"""A thread's state before a call, in the journal, so that it can go back if the tracer dies."""

import struct
from collections.abc import Iterable
from typing import NamedTuple, Self

from ncai_server.linux import ptrace
from ncai_server.patching.journal import Entry, Journal
from ncai_server.process.tasks import Task

_HEADER = struct.Struct("<QII")
_PIECE = 48
_MOST_PIECES = 1 << 16


class Checkpoint(NamedTuple):
    context: bytes
    extended: bytes
    mask: int

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.context.pack(), task.extended().pack(), ptrace.get_signal_mask(task.tid))

    def restore(self, task: Task) -> None:
        machine = task.process.machine
        task.store_extended(machine.extended(self.extended))
        task.store(machine.context(self.context))
        ptrace.set_signal_mask(task.tid, self.mask)

    def note(self, journal: Journal, task: Task) -> None:
        for index, piece in enumerate(self._pieces()):
            number = task.tid * _MOST_PIECES + index
            journal.note((task, index), Entry.CHECKPOINT, task.process.pid, number, piece)

    def erase(self, journal: Journal, task: Task) -> None:
        for index in range(len(self._pieces())):
            journal.erase((task, index))

    def _pieces(self) -> list[bytes]:
        header = _HEADER.pack(self.mask, len(self.context), len(self.extended))
        raw = header + self.context + self.extended
        return [raw[at : at + _PIECE] for at in range(0, len(raw), _PIECE)]


def recover(records: Iterable[tuple[int, bytes]]) -> dict[int, Checkpoint]:
    """By thread. One that is not whole was being written or erased, so its thread is at home."""
    pieces: dict[int, dict[int, bytes]] = {}
    for number, piece in sorted(records):
        tid, index = divmod(number, _MOST_PIECES)
        pieces.setdefault(tid, {})[index] = piece
    found = {}
    for tid, own in pieces.items():
        if 0 in own:
            mask, first, second = _HEADER.unpack_from(own[0])
            raw = b"".join(own.values())[_HEADER.size :]
            if len(raw) == first + second:
                found[tid] = Checkpoint(raw[:first], raw[first:], mask)
    return found
