"""What the probes at entries and returns look up on the board, so that they need not ask."""

from collections import Counter

from ncai_server.arch import ir
from ncai_server.patching.board import Board

_GOLDEN = 0x9E3779B97F4A7C15
_BUCKET_BITS = 13
_MARK_BITS = 12


def _slot(word: int, bits: int) -> int:
    """The index of the first of a pair of words."""
    return 2 * ((word * _GOLDEN & ir.MASK) >> 64 - bits)


def _slot_address(table: int, word: ir.Node, bits: int) -> ir.Node:
    pair = ir.Binary("shr", ir.Binary("mul", word, ir.Const(_GOLDEN)), ir.Const(64 - bits))
    return ir.Binary("add", ir.Binary("shl", pair, ir.Const(4)), ir.Const(table))


def _load(address: ir.Node) -> ir.Node:
    return ir.Load(address, 8, checked=False)


class _Pairs:
    """It gets its memory when a probe first needs it, since there may be no board before."""

    def __init__(self, bits: int) -> None:
        self._count = 2 << bits
        self._board: Board | None = None
        self._address = 0
        self._words: memoryview | None = None

    def _place(self, board: Board) -> int:
        if self._board is None:
            self._address, self._board = board.reserve(8 * self._count), board
            self._words = board.words(self._address, self._count)
            self._fill()
        return self._address

    def _fill(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Its probes must be gone."""
        if self._board:
            self._board.release(self._address, 8 * self._count)
        self._board = self._words = None


class Routes(_Pairs):
    """Each pair of a function and a return address at which its return will be seen.

    One that finds its bucket full is left out, so those calls begin with a trap.
    """

    def __init__(self) -> None:
        super().__init__(_BUCKET_BITS)
        self._keys: set[int] = set()

    def has(self, board: Board, entry: int, return_address: ir.Node) -> ir.Node:
        table = self._place(board)
        key = ir.Binary("xor", return_address, ir.Const(_key(entry, 0)))
        first, second = (
            ir.Binary("eq", _load(_slot_address(table + way, key, _BUCKET_BITS)), key)
            for way in (0, 8)
        )
        return ir.Choice(first, ir.TRUE, second)

    def add(self, entry: int, return_address: int) -> None:
        if (key := _key(entry, return_address)) not in self._keys:
            self._keys.add(key)
            self._swap(key, 0, key)

    def discard(self, entry: int, return_address: int) -> None:
        self._keys.discard(key := _key(entry, return_address))
        self._swap(key, key, 0)

    def _fill(self) -> None:
        for key in self._keys:
            self._swap(key, 0, key)

    def _swap(self, key: int, old: int, new: int) -> None:
        first = _slot(key, _BUCKET_BITS)
        for index in (first, first + 1):
            if self._words is not None and self._words[index] == old:
                self._words[index] = new
                return


def _key(entry: int, return_address: int) -> int:
    return (entry * _GOLDEN & ir.MASK) ^ return_address


class Marks(_Pairs):
    """By a hash of the frame's address, whether a traced call may be under way.

    Each pair is a mark and a floor. An entry's probe sets the mark to its position in the ring,
    only the tracer moves the floor, and a return is recorded if the mark is above it. So a false
    condition, or another callee, leaves nothing in the ring.
    """

    def __init__(self) -> None:
        super().__init__(_MARK_BITS)
        self._awaited: Counter[int] = Counter()
        self._raisable: set[int] = set()
        self._tail = self._head = 0
        """Of the ring, at an earlier time."""

    def mark(self, board: Board, frame_address: ir.Node) -> ir.Node:
        return _slot_address(self._place(board), frame_address, _MARK_BITS)

    def is_marked(self, board: Board, frame_address: ir.Node) -> ir.Node:
        floor = _slot_address(self._place(board) + 8, frame_address, _MARK_BITS)
        return ir.Binary("slt", _load(floor), _load(self.mark(board, frame_address)))

    def hold(self, frame_address: int, is_marked: bool) -> None:
        slot = _slot(frame_address, _MARK_BITS)
        self._awaited[slot] += 1
        if not is_marked and self._words is not None:
            self._words[slot + 1] = ir.MASK

    def release(self, frame_address: int) -> None:
        slot = _slot(frame_address, _MARK_BITS)
        self._awaited[slot] -= 1
        self._raisable.add(slot)

    def raise_floors(self) -> None:
        """All that has been taken from the ring must have been delivered.

        Two threads may store their marks out of order, so a floor can only go to a position that
        had been taken before any record that is still in the ring was begun.
        """
        board, words = self._board, self._words
        if not self._raisable or board is None or words is None or board.tail < self._head:
            return
        floor = self._tail if board.waiting else board.tail
        for slot in list(self._raisable):
            if not self._awaited[slot]:
                words[slot + 1] = floor
            if self._awaited[slot] or words[slot] <= floor:
                self._raisable.remove(slot)
        self._tail, self._head = board.tail, board.tail + board.waiting

    def _fill(self) -> None:
        assert self._words is not None
        self._tail = self._head = 0
        for slot in +self._awaited:
            self._words[slot + 1] = ir.MASK
