"""Code that counts and records.

A thread may be taken out at any instruction, so each atomic update says how to tell from the
registers whether it has happened.
"""

from collections.abc import Iterator

from ncai_server.arch import ir
from ncai_server.arch.aarch64.probes.assembler import (
    ZERO,
    Assembler,
    Condition,
    Label,
    Progress,
    is_offset,
)
from ncai_server.arch.aarch64.probes.values import Values

_DONE = Progress(done=True)
_LONGEST_UNROLLED = 32
# The first two scratch registers have the ring's new head and the record's address.
_FREE = 2


def nodes_of(script: ir.Script) -> Iterator[ir.Node]:
    yield from (script.traps, script.when)
    if isinstance(record := script.effect, ir.Record):
        for field in record.fields:
            yield field.value if isinstance(field, ir.Word) else field.address
        if record.mark:
            yield record.mark


class Effects:
    def __init__(self, code: Assembler, values: Values, has_lse: bool) -> None:
        self._code = code
        self._values = values
        self._has_lse = has_lse

    def count(self, count: ir.Count) -> None:
        code = self._code
        word, old, new, spare = map(self._values.scratch, range(4))
        code.constant(word, count.address)
        again = code.bind(Label())
        code.load(old, word)
        code.jump_on_value(old, False, self._values.doubt)
        code.add(new, old, -1)
        self._swap(word, old, new, spare, again, _DONE)

    def record(self, record: ir.Record, board: ir.Board, passed: Label) -> None:
        code, values = self._code, self._values
        self._reserve(record, board, passed)
        head, start, spare = map(values.scratch, range(_FREE + 1))
        trap, values.doubt = values.doubt, Label()

        def finish(header: int) -> None:
            code.constant(spare, header)
            code.store_release(spare, start)

        def void() -> None:
            finish(record.header | ir.VOID)
            code.progress = Progress()
            code.jump(trap)

        code.aside(values.doubt, void)
        offset = 8
        for field in record.fields:
            if isinstance(field, ir.Word):
                self._word(field, start, offset)
            elif isinstance(field, ir.Block):
                self._block(field, start, offset)
            else:
                self._text(field, start, offset)
            offset += field.size
        if record.mark:
            code.store(head, values.value(record.mark, _FREE))
        finish(record.header)
        values.doubt = trap

    def _reserve(self, record: ir.Record, board: ir.Board, passed: Label) -> None:
        code, values = self._code, self._values
        new, old, word, room, spare = map(values.scratch, range(5))
        full = values.doubt
        if overflows := record.overflows:
            full = Label()
            code.aside(full, lambda: self._overflow(overflows, word, room, spare, passed))
        code.constant(word, board.head)
        again = code.bind(Label())
        # The head is read first: a tail that was older than it could make the ring seem full.
        code.load_acquire(old, word)
        if is_offset(board.tail - board.head, 8):
            code.load(room, word, board.tail - board.head)
        else:
            code.constant(room, board.tail)
            code.load(room, room)
        values.offset(new, old, record.size)
        values.offset(spare, room, board.capacity)
        code.operate("sub", room, spare, new)
        # No store passes a branch that depends on a load, so ours follow the tracer's zeros.
        code.jump_on_bit(room, 63, True, full)
        self._swap(word, old, new, spare, again, Progress(head=new))
        code.extract(old, old, 0, board.capacity.bit_length() - 1)
        code.constant(spare, board.ring)
        code.operate("add", old, old, spare)

    def _swap(
        self, word: int, old: int, new: int, spare: int, again: Label, then: Progress
    ) -> None:
        """Replaces `old` by `new`, or else starts again."""
        code = self._code
        if self._has_lse:
            code.move(spare, old)
            code.compare_and_swap(spare, new, word)
            code.progress = then._replace(proof=(spare, old))
            code.operate("xor", spare, spare, old)
        else:
            code.load_exclusive(spare, word)
            code.operate("xor", spare, spare, old)
            code.jump_on_value(spare, True, again)
            code.store_exclusive(spare, new, word)
        code.progress = then._replace(proof=(spare, ZERO))
        code.jump_on_value(spare, True, again)
        code.progress = then

    def _overflow(self, address: int, word: int, number: int, status: int, passed: Label) -> None:
        code = self._code
        code.constant(word, address)
        if self._has_lse:
            code.constant(number, 1)
            code.add_atomically(number, word)
        else:
            again = code.bind(Label())
            code.load_exclusive(number, word)
            code.add(number, number, 1)
            code.store_exclusive(status, number, word)
            code.progress = _DONE._replace(proof=(status, ZERO))
            code.jump_on_value(status, True, again)
        code.progress = _DONE
        code.jump(passed)

    def _word(self, field: ir.Word, start: int, offset: int) -> None:
        value = self._values.value(field.value, _FREE)
        if not is_offset(offset, 8):
            start, offset = self._cursor(start, offset, _FREE + 1), 0
        self._code.store(value, start, offset)

    def _block(self, field: ir.Block, start: int, offset: int) -> None:
        code, values = self._code, self._values
        source, left = values.own(field.address, _FREE), field.length
        if field.checked:
            values.check(source, left, _FREE + 1)
        cursor, piece = self._cursor(start, offset, _FREE + 1), values.scratch(_FREE + 2)
        if left > _LONGEST_UNROLLED:
            words = values.scratch(_FREE + 3)
            code.constant(words, left // 8)
            again = code.bind(Label())
            code.load_next(piece, source, 8)
            code.store_next(piece, cursor, 8)
            code.add(words, words, -1)
            code.jump_on_value(words, True, again)
            left %= 8
        while left:
            size = min(1 << left.bit_length() - 1, 8)
            code.load_next(piece, source, size)
            code.store_next(piece, cursor, size)
            left -= size

    def _text(self, field: ir.Text, start: int, offset: int) -> None:
        code, values, end = self._code, self._values, Label()
        source = values.own(field.address, _FREE)
        if not field.size:
            return
        code.jump_on_value(source, False, end)
        miss = values.check(source, 1, _FREE + 1)
        limit, beyond, byte, left = (values.scratch(_FREE + n) for n in range(1, 5))
        cursor = self._cursor(start, offset, _FREE + 5)
        code.constant(left, field.size)
        again = code.bind(Label())
        code.compare(beyond, limit)
        code.jump_if(Condition.HI, miss)
        code.load_next(byte, source, 1)
        code.jump_on_value(byte, False, end)
        code.store_next(byte, cursor, 1)
        code.add(beyond, beyond, 1)
        code.add(left, left, -1)
        code.jump_on_value(left, True, again)
        if field.whole:
            code.jump(values.doubt)
        code.bind(end)

    def _cursor(self, start: int, offset: int, free: int) -> int:
        cursor = self._values.scratch(free)
        self._values.offset(cursor, start, offset)
        return cursor
