"""The code for a script, which runs at any address.

save; the script; restore      the usual path, which takes no jump to get to
the relocated code
what is rare                   a full ring, giving up a record, and then restore and trap
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Context
from ncai_server.arch.probes import Exit
from ncai_server.arch.x86_64.probes import assembler as x86
from ncai_server.arch.x86_64.probes import frame, ranges
from ncai_server.arch.x86_64.probes.assembler import RAX, RCX, RDX, Assembler, At, Label, When
from ncai_server.arch.x86_64.probes.expressions import TOO_LARGE, Doubts, Expressions
from ncai_server.arch.x86_64.probes.frame import Progress, State

TRAP = b"\xcc"

_ZERO_FLAG = 1 << 6
_LONGEST_UNROLLED = 64
_STORE_RAX = b"\x48\xa3"  # At the 64-bit address that follows.


class _Reservation(NamedTuple):
    head: int
    """The register that has the ring's head after the record."""
    size: int
    board: ir.Board


class Instrumentation(NamedTuple):
    code: bytes
    relocated: int
    """The offset of the relocated code."""
    trap: int
    states: Sequence[State]
    reservation: _Reservation | None

    def leave(self, offset: int, context: Context, read: Read) -> Exit:
        index = bisect_right(self.states, offset, key=lambda state: state.offset)
        _, saved, progress = self.states[index - 1]
        if progress in (Progress.COUNTING, Progress.RESERVING):
            success = Progress.DONE if progress is Progress.COUNTING else Progress.RESERVED
            progress = success if context.get("eflags") & _ZERO_FLAG else Progress.NONE
        reserved = None
        if progress is Progress.RESERVED and self.reservation:
            head, size, board = self.reservation
            reserved = board.ring + (context.get(x86.NAMES[head]) - size) % board.capacity
        if saved is not None:
            frame.unwind(context, read, saved)
        return Exit(progress is Progress.DONE, reserved)


def instrument(
    script: ir.Script,
    site: int,
    relocated: bytes,
    board: ir.Board | None,
    hardware: Mapping[int, int],
) -> Instrumentation:
    """Raises UnfitError."""
    try:
        return _Writer(site, board, hardware).write(script, relocated)
    except RecursionError:
        raise ir.UnfitError(TOO_LARGE) from None


class _Writer:
    def __init__(self, site: int, board: ir.Board | None, hardware: Mapping[int, int]) -> None:
        self._code = Assembler()
        self._values = Expressions(self._code, site, board, hardware)
        self._doubts = self._values.doubts
        self._out, self._full = Label(), Label()
        self._marks: list[tuple[int, bool, Progress]] = []
        self._reservation: _Reservation | None = None
        self._record = RAX
        """The register that has the record's address."""

    def write(self, script: ir.Script, relocated: bytes) -> Instrumentation:
        """What has to be saved is known last, so the code for that is put in front afterwards."""
        code, effect = self._code, script.effect
        self._mark(Progress.NONE)
        self._values.branch(script.traps, True, self._doubts.plain)
        if effect:
            self._values.branch(script.when, False, self._out)
        elif not isinstance(script.when, ir.Const):
            self._values.value(script.when)
        if isinstance(effect, ir.Count):
            self._count(effect)
        elif effect:
            self._write_record(effect)
        others = sorted(self._values.used - {RAX})
        code.bind(self._out)
        self._mark(Progress.DONE)
        frame.restore(code, others)
        onward = code.bind(Label())
        self._mark(Progress.DONE, in_frame=False)
        code.raw(relocated)
        if isinstance(effect, ir.Record):
            self._give_up_record(effect)
        self._mark(Progress.NONE)
        self._give_up(self._doubts)
        frame.restore(code, others)
        trap = len(code)
        self._mark(Progress.NONE, in_frame=False)
        code.raw(TRAP)
        code.jump(onward)

        entry = Assembler()
        states, slots = list(frame.save(entry, others)), frame.all_slots(others)
        if self._values.checks > 1:
            ranges.forget(entry)
        ahead = len(entry)
        states += (
            State(ahead + offset, slots if in_frame else None, progress)
            for offset, in_frame, progress in self._marks
        )
        whole = entry.finish() + code.finish()
        return Instrumentation(
            whole, ahead + onward.offset, ahead + trap, states, self._reservation
        )

    def _mark(self, progress: Progress, in_frame: bool = True) -> None:
        """From the next instruction on."""
        self._marks.append((len(self._code), in_frame, progress))

    def _count(self, count: ir.Count) -> None:
        code = self._code
        self._values.used |= {RCX, RDX}
        code.constant(RCX, count.address)
        code.move(RAX, At(RCX))
        again = code.bind(Label())
        code.test(RAX)
        code.jump(self._doubts.plain, When.EQUAL)
        code.address(RDX, At(RAX, -1))
        code.exchange_if_same(At(RCX), RDX)
        self._mark(Progress.COUNTING)
        code.jump(again, When.NOT_EQUAL, short=True)

    def _write_record(self, record: ir.Record) -> None:
        code, values = self._code, self._values
        with values.held() as head, values.held() as self._record:
            self._reserve(record, head)
            values.doubts = Doubts()
            offset = 8
            for field in record.fields:
                if isinstance(field, ir.Word):
                    self._word(field.value, offset)
                elif isinstance(field, ir.Block):
                    self._block(field, offset)
                else:
                    self._text(field, offset)
                offset += field.size
            if record.mark:
                code.store(values.place(record.mark, 0), head)
            # Stores are seen in order on this CPU.
            code.constant(RAX, record.header)
            code.store(At(self._record), RAX)

    def _reserve(self, record: ir.Record, head: int) -> None:
        code, board = self._code, self._values.board
        self._values.used |= {RCX, RDX}
        self._reservation = _Reservation(head, record.size, board)
        code.constant(RCX, board.head)
        code.move(RAX, At(RCX))
        again = code.bind(Label())
        code.address(head, At(RAX, record.size))
        code.move(RDX, head)
        code.compute(x86.SUB, RDX, At(RCX, board.tail - board.head))
        code.compute_with(x86.CMP, RDX, board.capacity)
        # With a sign, because the tail may have passed a head that was read long ago.
        code.jump(self._doubts.plain if record.overflows is None else self._full, When.GREATER)
        code.exchange_if_same(At(RCX), head)
        self._mark(Progress.RESERVING)
        code.jump(again, When.NOT_EQUAL, short=True)
        self._mark(Progress.RESERVED)
        code.compute_with(x86.AND, RAX, board.capacity - 1)
        code.address(self._record, At(RCX, board.ring - board.head, RAX))

    def _word(self, value: ir.Node, offset: int) -> None:
        source = self._values.operand(value)
        if isinstance(source, At):
            self._code.move(RAX, source)
            source = RAX
        self._code.store(At(self._record, offset), source)

    def _block(self, block: ir.Block, offset: int) -> None:
        """Not a byte beyond it is read. String instructions would depend on the direction flag."""
        code, done = self._code, 0
        self._values.value(block.address)
        if block.checked and block.length:
            self._values.check(block.length)
        if block.length > _LONGEST_UNROLLED:
            done = block.length & ~7
            code.constant(RDX, done)
            again = code.bind(Label())
            code.move(RCX, At(RAX, -8, RDX))
            code.store(At(self._record, offset - 8, RDX), RCX)
            code.compute_with(x86.SUB, RDX, 8)
            code.jump(again, When.NOT_EQUAL, short=True)
        for size in (8, 4, 2, 1):
            while block.length - done >= size:
                code.widen(RCX, At(RAX, done), size)
                code.store(At(self._record, offset + done), RCX, size)
                done += size

    def _text(self, text: ir.Text, offset: int) -> None:
        code, values, end = self._code, self._values, Label()
        values.value(text.address)
        if not text.size:
            return
        code.test(RAX)
        code.jump(end, When.EQUAL)
        values.check(1)
        code.constant(RDX, 0)
        with values.held() as byte:
            again = code.bind(Label())
            code.compute(x86.CMP, RAX, RCX)
            code.jump(values.doubts.miss(), When.NOT_BELOW)
            code.widen(byte, At(RAX), 1)
            code.test(byte)
            code.jump(end, When.EQUAL, short=True)
            code.store(At(self._record, offset, RDX), byte, 1)
        code.compute_with(x86.ADD, RAX, 1)
        code.compute_with(x86.ADD, RDX, 1)
        code.compute_with(x86.CMP, RDX, text.size)
        code.jump(again, When.BELOW, short=True)
        if text.whole:
            code.jump(values.doubts.plain)
        code.bind(end)

    def _give_up_record(self, record: ir.Record) -> None:
        code = self._code
        if record.overflows is not None:
            code.bind(self._full)
            self._mark(Progress.NONE)
            code.constant(RAX, record.overflows)
            code.raw(x86.LOCK)
            code.compute_with(x86.ADD, At(RAX), 1)
            self._mark(Progress.DONE)
            code.jump(self._out)
        self._mark(Progress.RESERVED)
        self._give_up(self._values.doubts)
        code.constant(RAX, record.header | ir.VOID)
        code.store(At(self._record), RAX)
        if self._doubts.missed:
            self._mark(Progress.NONE)
            code.jump(self._doubts.plain, short=True)

    def _give_up(self, doubts: Doubts) -> None:
        if doubts.missed:
            self._code.bind(doubts.missed)
            self._code.raw(_STORE_RAX + self._values.board.missed.to_bytes(8, "little"))
        self._code.bind(doubts.plain)
