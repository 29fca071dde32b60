"""Machine code for the nodes of the intermediate form.

A value is computed in rax. Any node may overwrite rcx and rdx, and the other registers are held
for values that must wait.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ncai_server.arch import ir
from ncai_server.arch.x86_64.probes import assembler as x86
from ncai_server.arch.x86_64.probes import frame, ranges
from ncai_server.arch.x86_64.probes.assembler import (
    RAX,
    RCX,
    RDX,
    RSP,
    Assembler,
    At,
    Label,
    Operand,
    When,
    fits,
    signed,
)

_LONGEST_CODE = 48 << 10
TOO_LARGE = "its code would be too large"

# Those that hold no argument are taken first, which is from the end.
_SPARE = (x86.RDI, x86.RSI, x86.RBP, x86.R8, x86.R9, x86.RBX, *range(x86.R15, x86.R9, -1))

# By DWARF number.
_INTEGER = (RAX, RDX, RCX, x86.RBX, x86.RSI, x86.RDI, x86.RBP, RSP, *range(x86.R8, 16))
_PC, _SP, _FS_BASE, _GS_BASE = 16, 7, 58, 59
_XMM, _HIGH_XMM = range(17, 33), range(67, 83)

_AT_HWCAP2, _HWCAP2_FSGSBASE = 26, 2

_ARITHMETIC = {"add": x86.ADD, "sub": x86.SUB, "and": x86.AND, "or": x86.OR, "xor": x86.XOR}
_SHIFTS = {"shl": x86.SHL, "shr": x86.SHR, "sar": x86.SAR}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")
# And with the operands exchanged.
_COMPARISONS = {
    "eq": (When.EQUAL, When.EQUAL),
    "ne": (When.NOT_EQUAL, When.NOT_EQUAL),
    "ult": (When.BELOW, When.ABOVE),
    "ule": (When.NOT_ABOVE, When.NOT_BELOW),
    "slt": (When.LESS, When.GREATER),
    "sle": (When.NOT_GREATER, When.NOT_LESS),
}

_RDTSC, _CQO = b"\x0f\x31", b"\x48\x99"


class Doubts:
    """Where code goes when it gives up."""

    def __init__(self) -> None:
        self.plain = Label()
        self.missed: Label | None = None
        """With an address in rax that is not known to be readable."""

    def miss(self) -> Label:
        self.missed = self.missed or Label()
        return self.missed


class Expressions:
    """No jump leads back over a read of the program's registers. So one that has not been used
    by the time that a read is emitted still has the program's value when it runs."""

    def __init__(
        self, code: Assembler, site: int, board: ir.Board | None, hardware: Mapping[int, int]
    ) -> None:
        self._code = code
        self._site = site
        self._board = board
        self._hardware = hardware
        self._spare = list(_SPARE)
        self._needs: dict[int, int] = {}
        self.used = {RAX}
        self.checks = 0
        self.doubts = Doubts()

    @property
    def board(self) -> ir.Board:
        if self._board is None:
            raise ValueError("the script needs a board")
        return self._board

    @contextmanager
    def held(self) -> Iterator[int]:
        if not self._spare:
            raise ir.UnfitError(TOO_LARGE)
        register = self._spare.pop()
        self.used.add(register)
        yield register
        self._spare.append(register)

    def value(self, node: ir.Node) -> None:
        """Leaves it in rax."""
        code = self._code
        self._check_size()
        match node:
            case ir.Const(value):
                code.constant(RAX, value)
            case ir.Reg(dwarf):
                self._register(dwarf)
            case ir.Load(address, size, checked):
                code.widen(RAX, self.place(address, size if checked else 0), size)
            case ir.Extend():
                self._extend(node)
            case ir.Binary(operator) if operator in _COMPARISONS:
                code.encode(bytes([0x0F, 0x90 | self._compare(node)]), 0, RAX, wide=False)
                code.widen(RAX, RAX, 1)
            case ir.Binary():
                self._binary(node)
            case ir.Choice(condition, then, otherwise):
                other, end = Label(), Label()
                self.branch(condition, False, other)
                self.value(then)
                code.jump(end)
                code.bind(other)
                self.value(otherwise)
                code.bind(end)
            case ir.Clock():
                self.used.add(RDX)
                code.raw(_RDTSC)
                code.shift(x86.SHL, RDX, 32)
                code.compute(x86.OR, RAX, RDX)
            case ir.Doubt():
                code.jump(self.doubts.plain)

    def branch(self, node: ir.Node, truth: bool, label: Label) -> None:
        """Jumps if the node has that truth, and otherwise falls through."""
        code = self._code
        self._check_size()
        match node:
            case ir.Const(value):
                if bool(value & ir.MASK) == truth:
                    code.jump(label)
            case ir.Binary("eq" | "ne" as operator, left, ir.Const(0)):
                self.branch(left, truth == (operator == "ne"), label)
            case ir.Binary(operator) if operator in _COMPARISONS:
                code.jump(label, self._compare(node) ^ (not truth))
            case ir.Choice():
                self._branch_on_choice(node, truth, label)
            case _:
                code.compute_with(x86.CMP, self.operand(node), 0)
                code.jump(label, When.NOT_EQUAL if truth else When.EQUAL)

    def operand(self, node: ir.Node) -> Operand:
        """Where its value is, until more is computed."""
        if (ready := self._ready(node)) is not None:
            return ready
        if isinstance(node, ir.Load) and node.size == 8:
            return self.place(node.address, 8 if node.checked else 0)
        self.value(node)
        return RAX

    def place(self, address: ir.Node, checked: int) -> At:
        """That many bytes there must be known to be readable."""
        if checked:
            self.value(address)
            self.check(checked)
            return At(RAX)
        base, offset = _split(address)
        if base == ir.Reg(_SP):
            return At(RSP, offset + frame.DEPTH)
        if isinstance(ready := self._ready(base), int):
            return At(ready, offset)
        self.value(base)
        return At(RAX, offset)

    def check(self, size: int) -> None:
        """That so many bytes at rax are in a readable range. It leaves the range's end in rcx."""
        code, missed, found = self._code, self.doubts.miss(), Label()
        self.used |= {RCX, RDX}
        self.checks += 1
        if self.checks > 1:
            ranges.recall(code, found)
        with self.held() as spare:
            ranges.search(code, self.board.ranges, spare, missed)
        code.bind(found)
        if size > 1:
            ranges.require_room(code, size, missed)

    def _check_size(self) -> None:
        """Nodes may be shared, so a small graph can stand for a vast tree."""
        if len(self._code) > _LONGEST_CODE:
            raise ir.UnfitError(TOO_LARGE)

    def _ready(self, node: ir.Node) -> Operand | None:
        """Where a value is that takes no code."""
        if not isinstance(node, ir.Reg) or node.dwarf == _SP or node.dwarf >= len(_INTEGER):
            return None
        register = _INTEGER[node.dwarf]
        return frame.slot(register) if register in self.used else register

    def _register(self, dwarf: int) -> None:
        code = self._code
        if (ready := self._ready(ir.Reg(dwarf))) is not None:
            code.move(RAX, ready)
        elif dwarf == _SP:
            code.address(RAX, At(RSP, frame.DEPTH))
        elif dwarf == _PC:
            code.constant(RAX, self._site)
        elif dwarf in _XMM:
            code.encode(b"\x0f\x7e", _XMM.index(dwarf), RAX, prefix=b"\x66")  # movq
        elif dwarf in _HIGH_XMM:
            high, low = divmod(_HIGH_XMM.index(dwarf), 8)
            code.raw(bytes([0x62, 0x61 if high else 0xE1, 0xFD, 0x08, 0x7E, 0xC0 | low << 3]))
        elif dwarf in (_FS_BASE, _GS_BASE):
            if not self._hardware.get(_AT_HWCAP2, 0) & _HWCAP2_FSGSBASE:
                raise ir.UnfitError("this CPU or kernel lets no program read its thread pointer")
            code.encode(b"\x0f\xae", dwarf - _FS_BASE, RAX, prefix=b"\xf3")  # rdfsbase, rdgsbase
        else:
            raise ir.UnfitError(f"a probe cannot read the register that DWARF numbers {dwarf}")

    def _extend(self, node: ir.Extend) -> None:
        code, inner, bits = self._code, node.value, node.bits
        source: Operand
        if bits not in (8, 16, 32):
            self.value(inner)
            code.shift(x86.SHL, RAX, 64 - bits)
            code.shift(x86.SAR if node.signed else x86.SHR, RAX, 64 - bits)
            return
        if isinstance(inner, ir.Load) and 8 * inner.size == bits:
            source = self.place(inner.address, inner.size if inner.checked else 0)
        elif (ready := self._ready(inner)) is not None:
            source = ready
        else:
            self.value(inner)
            source = RAX
        code.widen(RAX, source, bits // 8, node.signed)

    def _pair(self, left: ir.Node, right: ir.Node) -> Operand:
        """Leaves the left in rax. The right is elsewhere, and not in rdx.

        The one that needs more registers goes first, so n of them serve 2**n nodes.
        """
        code = self._code
        if isinstance(right, ir.Const):
            self.value(left)
            self.used.add(RCX)
            code.constant(RCX, right.value)
            return RCX
        if self._ready(right) is not None:
            self.value(left)
            if self._ready(right) == RDX:
                self.used.add(RDX)
            ready = self._ready(right)
            assert ready is not None
            return ready
        if self._need(left) > self._need(right):
            self.value(left)
            with self.held() as waiting:
                code.move(waiting, RAX)
                self.value(right)
                code.encode(b"\x87", RAX, waiting)  # xchg
        else:
            self.value(right)
            with self.held() as waiting:
                code.move(waiting, RAX)
                self.value(left)
        return waiting

    def _need(self, node: ir.Node) -> int:
        """About how many registers are held at once to compute it."""
        if (need := self._needs.get(id(node))) is None:
            match node:
                case ir.Binary(_, left, right):
                    first, second = self._need(left), self._need(right)
                    need = max(first, second) + (first == second)
                case ir.Choice(condition, then, otherwise):
                    need = max(map(self._need, (condition, then, otherwise)))
                case ir.Load(inner) | ir.Extend(inner):
                    need = self._need(inner)
                case _:
                    need = 0
            self._needs[id(node)] = need
        return need

    def _compare(self, node: ir.Binary) -> When:
        """Sets the flags, and returns the condition for which the node is true."""
        left, right = node.left, node.right
        when, exchanged = _COMPARISONS[node.operator]
        if isinstance(left, ir.Const):
            left, right, when = right, left, exchanged
        if (number := _immediate(right)) is not None:
            self._code.compute_with(x86.CMP, self.operand(left), number)
        else:
            self._code.compute(x86.CMP, RAX, self._pair(left, right))
        return when

    def _binary(self, node: ir.Binary) -> None:
        code, operator, left, right = self._code, node.operator, node.left, node.right
        if isinstance(left, ir.Const) and operator in _COMMUTATIVE:
            left, right = right, left
        if operator in _ARITHMETIC and (number := _immediate(right)) is not None:
            self.value(left)
            code.compute_with(_ARITHMETIC[operator], RAX, number)
        elif operator in _ARITHMETIC:
            code.compute(_ARITHMETIC[operator], RAX, self._pair(left, right))
        elif operator == "mul":
            code.multiply(RAX, self._pair(left, right))
        elif operator in _SHIFTS and isinstance(right, ir.Const):
            self.value(left)
            code.shift(_SHIFTS[operator], RAX, right.value)
        elif operator in _SHIFTS:
            count = self._pair(left, right)
            self.used.add(RCX)
            code.move(RCX, count)
            code.shift(_SHIFTS[operator], RAX, None)
        else:
            self._divide(node)

    def _divide(self, node: ir.Binary) -> None:
        code, doubt = self._code, self.doubts.plain
        known = signed(node.right.value) if isinstance(node.right, ir.Const) else None
        divisor = self._pair(node.left, node.right)
        self.used.add(RDX)
        if known in (None, 0):
            code.compute_with(x86.CMP, divisor, 0)
            code.jump(doubt, When.EQUAL)
        if node.operator in ("udiv", "urem"):
            code.constant(RDX, 0)
            code.unary(x86.DIV, divisor)
        else:
            if known in (None, -1):
                safe = Label()
                code.compute_with(x86.CMP, divisor, -1)
                code.jump(safe, When.NOT_EQUAL, short=True)
                # Only the lowest number overflows when one is taken from it.
                code.compute_with(x86.CMP, RAX, 1)
                code.jump(doubt, When.OVERFLOW)
                code.bind(safe)
            code.raw(_CQO)
            code.unary(x86.IDIV, divisor)
        if node.operator in ("urem", "srem"):
            code.move(RAX, RDX)

    def _branch_on_choice(self, node: ir.Choice, truth: bool, label: Label) -> None:
        """With a constant arm, as `&&` and `||` have, it is two branches in a row."""
        code, end = self._code, Label()
        arms = ((True, node.then, node.otherwise), (False, node.otherwise, node.then))
        for taken, arm, other in arms:
            if isinstance(arm, ir.Const):
                decides = bool(arm.value & ir.MASK) == truth
                self.branch(node.condition, taken, label if decides else end)
                self.branch(other, truth, label)
                break
        else:
            otherwise = Label()
            self.branch(node.condition, False, otherwise)
            self.branch(node.then, truth, label)
            code.jump(end)
            code.bind(otherwise)
            self.branch(node.otherwise, truth, label)
        code.bind(end)


def _immediate(node: ir.Node) -> int | None:
    return signed(node.value) if isinstance(node, ir.Const) and fits(signed(node.value)) else None


def _split(address: ir.Node) -> tuple[ir.Node, int]:
    """Into a base, and an offset that leaves room in a displacement for the frame's depth."""
    offset = 0
    while isinstance(address, ir.Binary) and address.operator in ("add", "sub"):
        if (number := _immediate(address.right)) is None:
            break
        total = offset + (number if address.operator == "add" else -number)
        if not fits(total, 31):
            break
        address, offset = address.left, total
    return address, offset
