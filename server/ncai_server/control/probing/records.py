"""Takes records from the ring to their recorders, and tells which thread made each."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ncai_server.arch import ir
from ncai_server.control.probing.actions import Recorder, Run
from ncai_server.control.program import Program
from ncai_server.control.stacks import LiveThread
from ncai_server.control.thread import Thread, Threads
from ncai_server.patching.board import Board
from ncai_server.patching.probes import Probes

_MOST_STRANGERS = 4096


@dataclass(slots=True)
class _Outlet:
    recorder: Recorder
    overflows: int | None
    dropped: int = 0
    closed: bool = False


class Records:
    """A thread's id would take a system call, so a probe records the thread pointer."""

    def __init__(
        self, program: Program, probes: Probes, threads: Threads, pause: Callable[[], None]
    ) -> None:
        self._program = program
        self._probes = probes
        self._threads = threads
        self._pause = pause
        self._register = program.space.machine.abi.thread_pointer
        self._outlets: dict[int, _Outlet] = {}
        self._attended: dict[int, _Outlet] = {}
        """Those that count overflows, or are closed."""
        self._owners: dict[int, Thread] = {}
        self._strangers: set[int] = set()
        self._draining = False

    def __bool__(self) -> bool:
        return bool(self._outlets)

    @property
    def is_draining(self) -> bool:
        """Some of what has been taken from the ring may not have been delivered yet."""
        return self._draining

    def open(self, board: Board, recorder: Recorder) -> ir.Record:
        fields = (ir.Word(ir.Reg(self._register)), *recorder.fields)
        header = board.new_header(ir.Record(0, fields).size)
        outlet = self._outlets[header] = _Outlet(recorder, None)
        if recorder.drops:
            outlet.overflows, self._attended[header] = board.reserve(8), outlet
        return ir.Record(header, fields, outlet.overflows, recorder.mark)

    def close(self, record: ir.Record) -> None:
        """What is still in the ring will be delivered."""
        outlet = self._attended[record.header] = self._outlets[record.header]
        outlet.closed = True

    def clients(self) -> set[int]:
        return {each.recorder.client for each in self._outlets.values()}

    def patient_clients(self) -> set[int]:
        """Those for whom threads wait."""
        return {each.recorder.client for each in self._outlets.values() if not each.recorder.drops}

    def drain(self, final: bool = False, whole: bool = True) -> int:
        """Returns how many bytes it took.

        Finished records may lie behind one whose thread has lost its CPU. Where they have to
        precede something else, the `whole` ring is taken: a pause voids the unfinished one.
        """
        board = self._probes.board
        if board is None or self._draining or not (board.waiting or self._attended):
            return 0
        self._draining = True
        try:
            head = board.tail + board.waiting
            taken = board.take(final) if board.waiting else []
            if whole and board.tail < head:
                self._pause()
                taken += board.take(final)
            for header, data, stride, position in taken:
                self._outlets[header].recorder.deliver(Run(data, stride, position, self._owner))
            self._attend(board)
        finally:
            self._draining = False
        return sum(len(each.data) for each in taken)

    def learn(self) -> None:
        """Of every thread that is stopped."""
        seen: dict[int, Thread] = {}
        shared = False
        for thread in self._threads.live:
            if (pointer := self._pointer(thread)) is not None:
                shared |= seen.setdefault(pointer, thread) is not thread
        self._owners |= seen
        self._probes.divert(self, shared)

    def started(self, thread: Thread) -> None:
        if (pointer := self._pointer(thread)) is not None:
            self._strangers.discard(pointer)
            other = self._owners.get(pointer)
            if other and other.alive and other is not thread:
                self._probes.divert(self, True)
                self.drain()
            else:
                self._owners[pointer] = thread

    def ended(self, thread: Thread) -> None:
        """The next thread may get its pointer."""
        self.drain()
        self._owners = {key: owner for key, owner in self._owners.items() if owner is not thread}

    def _attend(self, board: Board) -> None:
        for header, outlet in list(self._attended.items()):
            total = board.words(outlet.overflows)[0] if outlet.overflows else 0
            if total > outlet.dropped:
                count, outlet.dropped = total - outlet.dropped, total
                outlet.recorder.dropped(count)
            if outlet.closed and not board.waiting and not self._probes.is_vacating:
                del self._attended[header], self._outlets[header]
                board.forget_header(header)
                if outlet.overflows:
                    board.release(outlet.overflows, 8)

    def _owner(self, pointer: int) -> Thread | None:
        is_new = pointer not in self._owners and pointer not in self._strangers
        if is_new and len(self._strangers) < _MOST_STRANGERS:
            self._strangers.add(pointer)
            self._pause()
            self.learn()
            # A thread that had no pointer when we last saw it may have ended since it got one.
            first = self._owners.get(0)
            if first and not first.alive:
                self._owners.setdefault(pointer, first)
        return self._owners.get(pointer)

    def _pointer(self, thread: Thread) -> int | None:
        with suppress(ProcessLookupError):
            if thread.stopped and (
                data := LiveThread(self._program, thread).register(self._register)
            ):
                return int.from_bytes(data, "little")
        return None
