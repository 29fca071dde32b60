"""Code for the nodes of the intermediate form.

Scratch registers are used like a stack: code that is given `free` may change those from that
index on. Nothing is spilled, as taking the harder operand first keeps the stack shallow.
"""

from collections.abc import Iterable, Sequence

from ncai_server.arch import ir
from ncai_server.arch.aarch64.encoding import SP
from ncai_server.arch.aarch64.probes import assembler
from ncai_server.arch.aarch64.probes.assembler import IMMEDIATES, Assembler, Condition, Label

_SCRATCH = 22
FRAME = 8 * _SCRATCH
"""It has a word for each scratch register, in their order."""

# Not x18, x29 or x30, by which a sampling profiler or a shadow call stack finds the callers.
_CANDIDATES = (*range(9, 18), *range(19, 29), *reversed(range(9)))
_PC, _THREAD_POINTER = 32, 36
_VECTORS = range(64, 128)
_UNTAGGED_BITS = 56
_LOWEST = 1 << 63

_COMPARISONS = {
    "eq": Condition.EQ, "ne": Condition.NE,
    "ult": Condition.LO, "ule": Condition.LS, "slt": Condition.LT, "sle": Condition.LE,
}  # fmt: skip
_MIRRORED = {
    Condition.LO: Condition.HI, Condition.LS: Condition.HS,
    Condition.LT: Condition.GT, Condition.LE: Condition.GE,
}  # fmt: skip
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq", "ne")
_DIVISIONS = {"udiv": "udiv", "urem": "udiv", "sdiv": "sdiv", "srem": "sdiv"}


class Values:
    def __init__(
        self, code: Assembler, site: int, board: ir.Board | None, roots: Iterable[ir.Node]
    ) -> None:
        self._code = code
        self._site = site
        self._board = board
        self._read: set[int] = set()
        self._needs: dict[int, int] = {}
        for root in roots:
            self._survey(root)
        self._pool = sorted(_CANDIDATES, key=self._read.__contains__)[:_SCRATCH]
        self._used = 0
        self._fetched = 0
        """How far into the frame it has gone for the program's own values."""
        self.doubt = Label()
        """Where the code that is generated next goes to give up."""

    @property
    def saved(self) -> Sequence[int]:
        """The scratch registers so far, in whole pairs."""
        count = max(self._used, self._fetched)
        return self._pool[: count + count % 2]

    def scratch(self, index: int) -> int:
        if index >= _SCRATCH:
            raise ir.UnfitError("it would need too many registers")
        self._used = max(self._used, index + 1)
        return self._pool[index]

    def unused(self) -> int:
        return self.scratch(self._used)

    def value(self, node: ir.Node, free: int) -> int:
        """The register that has it: the first free one, or one of the program's."""
        if isinstance(node, ir.Reg) and 0 <= node.dwarf < SP and node.dwarf not in self._pool:
            return node.dwarf
        code, to = self._code, self.scratch(free)
        match node:
            case ir.Const(number):
                code.constant(to, number)
            case ir.Reg(dwarf):
                self._register(to, dwarf)
            case ir.Load():
                self._load(node, free)
            case ir.Extend(inner, bits, signed):
                code.extract(to, self.value(inner, free), 0, bits, signed)
            case ir.Binary(operator) if operator in _COMPARISONS:
                code.set_if(to, self._compare(node, free))
            case ir.Binary(operator) if operator in _DIVISIONS:
                self._divide(node, free)
            case ir.Binary():
                self._operate(node.operator, *_ordered(node), free)
            case ir.Choice(condition, then, otherwise):
                other, end = Label(), Label()
                self.branch(condition, False, other, free)
                self.own(then, free)
                code.jump(end)
                code.bind(other)
                self.own(otherwise, free)
                code.bind(end)
            case ir.Clock():
                # Otherwise the counter may be read early, and a call seem to end before it began.
                code.emit(assembler.ISB)
                code.read_system(to, assembler.COUNTER)
            case ir.Doubt():
                code.jump(self.doubt)
        return to

    def own(self, node: ir.Node, free: int) -> int:
        """The same, always in the first free register."""
        self._code.move(self.scratch(free), self.value(node, free))
        return self.scratch(free)

    def branch(self, node: ir.Node, sense: bool, label: Label, free: int) -> None:
        """Goes to the label if the node's truth is `sense`, and otherwise on."""
        code = self._code
        match node:
            case ir.Const(number):
                if bool(number) == sense:
                    code.jump(label)
            case ir.Choice():
                self._branch_on_choice(node, sense, label, free)
            case ir.Binary("eq" | "ne" as operator):
                left, right = _ordered(node)
                differs = sense == (operator == "ne")
                if right == ir.FALSE:
                    self.branch(left, differs, label, free)
                else:
                    # Unlike a comparison, this leaves the flags alone, so they need no saving.
                    self._operate("sub", left, right, free)
                    code.jump_on_value(self.scratch(free), differs, label)
            case ir.Binary("slt", left, ir.Const(0)):
                code.jump_on_bit(self.value(left, free), 63, sense, label)
            case ir.Binary("and", left, ir.Const(mask)) if mask.bit_count() == 1 and mask > 0:
                code.jump_on_bit(self.value(left, free), mask.bit_length() - 1, sense, label)
            case ir.Binary(operator) if operator in _COMPARISONS:
                condition = self._compare(node, free)
                code.jump_if(condition if sense else condition.opposite, label)
            case _:
                code.jump_on_value(self.value(node, free), sense, label)

    def check(self, address: int, size: int, free: int) -> Label:
        """Doubts unless the board's ranges have so many bytes at the address in that register.

        Then the first free register has the end of their range, and the second the address just
        beyond them, without a tag. Returns a place that reports the former as missed, and doubts.
        """
        assert self._board
        code, missed, doubt = self._code, self._board.missed, self.doubt
        bare, count, entry, half, middle = (self.scratch(free + n) for n in range(5))
        miss, again, found = Label(), Label(), Label()
        code.extract(bare, address, 0, _UNTAGGED_BITS)
        code.constant(entry, self._board.ranges)
        code.load_next(count, entry, 8)
        code.jump_on_value(count, False, miss)
        # The last range that starts at or below the address is among `count` from `entry`.
        code.bind(again)
        code.extract(half, count, 1, 63)
        code.jump_on_value(half, False, found)
        code.operate("sub", count, count, half)
        code.operate("add", middle, entry, half, shift=4)
        code.load(half, middle)
        code.compare(half, bare)
        code.select(entry, Condition.LS, middle, entry)
        code.jump(again)
        code.bind(found)
        start, end, beyond = half, middle, count
        code.load_pair(start, end, entry)
        code.compare(bare, start)
        code.jump_if(Condition.LO, miss)
        code.compare(bare, end)
        code.jump_if(Condition.HS, miss)
        self.offset(beyond, bare, size)
        code.move(bare, end)
        code.compare(beyond, end)
        code.jump_if(Condition.HI, miss)

        def report() -> None:
            code.constant(entry, missed)
            code.store(bare, entry)
            code.jump(doubt)

        code.aside(miss, report)
        return miss

    def offset(self, to: int, base: int, amount: int) -> None:
        """Into another register than the base."""
        if amount in IMMEDIATES:
            self._code.add(to, base, amount)
        else:
            self._code.constant(to, amount)
            self._code.operate("add", to, base, to)

    def _survey(self, node: ir.Node) -> int:
        """Notes the registers that it reads, and about how many it needs."""
        if (need := self._needs.get(id(node))) is not None:
            return need
        need = 1
        match node:
            case ir.Reg(dwarf):
                self._read.add(dwarf)
            case ir.Load(address, _, checked):
                need = max(self._survey(address), 6 if checked else 1)
            case ir.Extend(inner):
                need = self._survey(inner)
            case ir.Binary(_, left, right):
                first, second = self._survey(left), self._survey(right)
                need = max(first, second) + (first == second)
            case ir.Choice(condition, then, otherwise):
                need = max(self._survey(condition), self._survey(then), self._survey(otherwise))
        self._needs[id(node)] = need
        return need

    def _register(self, to: int, dwarf: int) -> None:
        code = self._code
        if dwarf in self._pool:
            index = self._pool.index(dwarf)
            self._fetched = max(self._fetched, index + 1)
            code.load(to, SP, 8 * index)
        elif dwarf == SP:
            code.add(to, SP, FRAME)
        elif dwarf == _PC:
            code.constant(to, self._site)
        elif dwarf == _THREAD_POINTER:
            code.read_system(to, assembler.THREAD_POINTER)
        elif dwarf in _VECTORS:
            code.read_vector(to, dwarf % 32)
        else:
            raise ir.UnfitError(f"a probe cannot read the register with DWARF number {dwarf}")

    def _load(self, node: ir.Load, free: int) -> None:
        code, to, size = self._code, self.scratch(free), node.size
        if node.checked:
            address = self.value(node.address, free)
            self.check(address, size, free + (address == to))
            code.load(to, address, 0, size)
            return
        base, offset = _displaced(node.address)
        if base == ir.Reg(SP) and assembler.is_offset(offset + FRAME, size):
            code.load(to, SP, offset + FRAME, size)
        elif assembler.is_offset(offset, size):
            code.load(to, self.value(base, free), offset, size)
        else:
            code.load(to, self.value(node.address, free), 0, size)

    def _both(self, left: ir.Node, right: ir.Node, free: int) -> tuple[int, int]:
        swapped = self._needs[id(right)] > self._needs[id(left)]
        first = self.value(right if swapped else left, free)
        second = self.value(left if swapped else right, free + (first in self._pool))
        return (second, first) if swapped else (first, second)

    def _operate(self, operator: str, left: ir.Node, right: ir.Node, free: int) -> None:
        code, to = self._code, self.scratch(free)
        if isinstance(right, ir.Const):
            number, count = right.value & ir.MASK, right.value % 64
            amount = _signed(-number if operator == "sub" else number)
            if operator in ("add", "sub") and amount in IMMEDIATES:
                return code.add(to, self.value(left, free), amount)
            if operator == "shl":
                return code.shift_left(to, self.value(left, free), count)
            if operator in ("shr", "sar"):
                source = self.value(left, free)
                return code.extract(to, source, count, 64 - count, operator == "sar")
            if operator == "and" and number and not number & number + 1:
                return code.extract(to, self.value(left, free), 0, number.bit_length())
        return code.operate(operator, to, *self._both(left, right, free))

    def _divide(self, node: ir.Binary, free: int) -> None:
        code, to, division = self._code, self.scratch(free), _DIVISIONS[node.operator]
        left, right = self._both(node.left, node.right, free)
        known = node.right.value & ir.MASK if isinstance(node.right, ir.Const) else None
        spare = free + (left in self._pool) + (right in self._pool)
        if not known:
            code.jump_on_value(right, False, self.doubt)
        if division == "sdiv" and known in (None, ir.MASK):
            fine, test = Label(), self.scratch(spare)
            code.add(test, right, 1)
            code.jump_on_value(test, True, fine)
            code.constant(test, _LOWEST)
            code.operate("xor", test, test, left)
            code.jump_on_value(test, False, self.doubt)
            code.bind(fine)
        if node.operator == division:
            code.operate(division, to, left, right)
        else:
            code.operate(division, self.scratch(spare), left, right)
            code.subtract_product(to, left, self.scratch(spare), right)

    def _compare(self, node: ir.Binary, free: int) -> Condition:
        left, right, condition = node.left, node.right, _COMPARISONS[node.operator]
        if isinstance(left, ir.Const):
            left, right, condition = right, left, _MIRRORED.get(condition, condition)
        if isinstance(right, ir.Const) and _signed(right.value) in IMMEDIATES:
            self._code.compare_with(self.value(left, free), _signed(right.value))
        else:
            self._code.compare(*self._both(left, right, free))
        return condition

    def _branch_on_choice(self, node: ir.Choice, sense: bool, label: Label, free: int) -> None:
        code, end = self._code, Label()
        sides = {True: node.then, False: node.otherwise}
        for taken, side in sides.items():
            if isinstance(side, ir.Const | ir.Doubt):
                goal = label if isinstance(side, ir.Const) and bool(side.value) == sense else end
                goal = self.doubt if isinstance(side, ir.Doubt) else goal
                self.branch(node.condition, taken, goal, free)
                self.branch(sides[not taken], sense, label, free)
                break
        else:
            other = Label()
            self.branch(node.condition, False, other, free)
            self.branch(node.then, sense, label, free)
            code.jump(end)
            code.bind(other)
            self.branch(node.otherwise, sense, label, free)
        code.bind(end)


def _ordered(node: ir.Binary) -> tuple[ir.Node, ir.Node]:
    """With a constant on the right, where it can be an immediate."""
    if isinstance(node.left, ir.Const) and node.operator in _COMMUTATIVE:
        return node.right, node.left
    return node.left, node.right


def _displaced(address: ir.Node) -> tuple[ir.Node, int]:
    match address:
        case ir.Binary("add", inner, ir.Const(amount)):
            base, offset = _displaced(inner)
            return base, offset + _signed(amount)
    return address, 0


def _signed(number: int) -> int:
    return (number + _LOWEST & ir.MASK) - _LOWEST
