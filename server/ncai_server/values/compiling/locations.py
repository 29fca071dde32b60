"""DWARF's expression machine once more, run on nodes in place of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.operations import Op
from ncai_server.unwind.expressions import index_at, kind_of
from ncai_server.unwind.numbers import Kind, Unavailable
from ncai_server.values import storage, thread_locals
from ncai_server.values.call_sites import register_named
from ncai_server.values.compiling import nodes, places
from ncai_server.values.compiling.locus import Locus
from ncai_server.values.compiling.nodes import binary
from ncai_server.values.compiling.places import Held, Memory, Unknown
from ncai_server.values.locations import Site, is_dynamic
from ncai_server.values.storage import Storage
from ncai_server.values.value import Value

_MOST_STEPS = 400
_BRANCH_SIZE = 3
_GENERIC = Kind(8, "generic")
_ALL = ir.Const(63)
_MODULAR: dict[int, ir.Operator] = {
    dw.OP_AND: "and", dw.OP_OR: "or", dw.OP_XOR: "xor",
    dw.OP_PLUS: "add", dw.OP_MINUS: "sub", dw.OP_MUL: "mul",
}  # fmt: skip
_COMPARISONS = {
    dw.OP_EQ: "==", dw.OP_NE: "!=", dw.OP_LT: "<", dw.OP_LE: "<=", dw.OP_GT: ">", dw.OP_GE: ">=",
}  # fmt: skip
_SHIFTS = (dw.OP_SHL, dw.OP_SHR, dw.OP_SHRA)
_BINARY = frozenset({*_MODULAR, *_COMPARISONS, *_SHIFTS, dw.OP_DIV, dw.OP_MOD})
_FROM_CALLER = "only its caller's frame has it"


def variable(locus: Locus, site: Site, die: Die, depth: int = 0) -> Value:
    target, type = site.target, site.types.type_of(die, site.language)
    if is_dynamic(type):
        raise ir.UnfitError("its length is only known in a frame")
    ops = site.whereabouts(die, type, depth)
    if isinstance(ops, Value):
        return ops
    if len(ops) == 1 and ops[0].code == dw.OP_ADDR:
        address = site.module.bias + ops[0].a
        slot = site.slot_for(die, address)
        node = ir.Const(address) if slot is None else ir.Load(ir.Const(slot), 8, checked=False)
        return places.at(target, type, node, checked=False)
    machine = _Machine(locus, site, depth)
    ends = [index for index, op in enumerate(ops) if op.code in (dw.OP_PIECE, dw.OP_BIT_PIECE)]
    if not ends:
        return Value.stored(target, type, machine.storage(ops))
    parts, start = [], 0
    for end in ends:
        place, op = machine.storage(ops[start:end]), ops[end]
        skipped, bits = (0, 8 * op.a) if op.code == dw.OP_PIECE else (op.b, op.a)
        parts.append(storage.Part(place, skipped, bits))
        start = end + 1
    return Value.stored(target, type, storage.Pieces(parts))


def frame_address(locus: Locus) -> ir.Node:
    """The CFA."""
    rule = locus.spot.rule
    if rule is None:
        raise ir.UnfitError("the code has no call frame information")
    if not rule.expression:
        return nodes.add(locus.register(rule.base), rule.offset)
    if any(op.code == dw.OP_CALL_FRAME_CFA for op in rule.expression):
        raise ir.UnfitError("its call frame information is malformed")
    return _Machine(locus, None, 0).number(rule.expression)


def return_address(locus: Locus) -> ir.Node:
    """Without the signature that it may have."""
    cfa, rule, abi = frame_address(locus), locus.spot.rule, locus.target.machine.frames
    if rule is None or rule.outermost or rule.signal:
        raise ir.UnfitError("the function has no caller")
    word: ir.Node
    if abi.pc in rule.saved:
        word = ir.Load(nodes.add(cfa, rule.saved[abi.pc]), 8, checked=False)
    else:
        place = _Machine(locus, None, 0).storage(rule.computed[abi.pc])
        word = places.read(Value(locus.target, locus.target.builtins["long"], None, place), 0, 64)
    return nodes.extend(word, next(iter(abi.signed_above), 64), signed=False)


class _Entry(NamedTuple):
    """Its node is extended as its kind says. That of a float has its bits."""

    node: ir.Node
    kind: Kind = _GENERIC
    mapped: bool = False
    """It is the address of a stack slot or a global."""


def _entry(node: ir.Node, kind: Kind) -> _Entry:
    if kind.size > 8:
        raise ir.UnfitError("it is computed in more than 64 bits")
    return _Entry(nodes.extend(nodes.bounded(node), 8 * kind.size, kind.encoding == "signed"), kind)


class _Machine:
    def __init__(self, locus: Locus, site: Site | None, depth: int) -> None:
        self._locus = locus
        self._site = site
        self._depth = depth
        self._steps = 0
        self._stack: list[_Entry] = []

    def storage(self, ops: Sequence[Op]) -> Storage:
        try:
            return self._run(ops, 0) if ops else storage.Missing()
        except (ir.UnfitError, Unavailable) as error:
            return Unknown(str(error))
        except (IndexError, ValueError):
            return Unknown("its DWARF expression is malformed")

    def number(self, ops: Sequence[Op]) -> ir.Node:
        match self.storage(ops):
            case Memory(node) | Held(node, 64):
                return node
            case Unknown(why):
                raise ir.UnfitError(why)
        raise ir.UnfitError("its frame's address is not known")

    def _run(self, ops: Sequence[Op], index: int) -> Storage:
        while index < len(ops):
            op, index = ops[index], index + 1
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise ir.UnfitError("its DWARF expression is too long")
            if op.code in (dw.OP_SKIP, dw.OP_BRA):
                goal = index_at(ops, op.offset + _BRANCH_SIZE + op.a)
                if goal < index:
                    raise ir.UnfitError("its DWARF expression has a loop")
                if op.code == dw.OP_BRA:
                    return self._fork(ops, goal, index)
                index = goal
            elif place := self._place(op):
                return place
            elif not self._rearrange(op):
                self._stack.append(self._produce(op))
        if not self._stack:
            return storage.Missing()
        address = self._integer()
        return Memory(address.node, not address.mapped)

    def _fork(self, ops: Sequence[Op], taken: int, passed: int) -> Storage:
        condition, stack = self._integer().node, [*self._stack]
        first = self._run(ops, taken)
        self._stack = stack
        match first, self._run(ops, passed):
            case Held(then, bits), Held(otherwise, same) if bits == same:
                return Held(nodes.bounded(nodes.choice(condition, then, otherwise)), bits)
            case Memory(then), Memory(otherwise):
                return Memory(nodes.bounded(nodes.choice(condition, then, otherwise)), True)
        raise ir.UnfitError("where it is depends on the data")

    def _place(self, op: Op) -> Storage | None:
        if op.code != dw.OP_REGVAL_TYPE and (dwarf := register_named(op)) is not None:
            return Held(self._locus.register(dwarf))
        match op.code:
            case dw.OP_STACK_VALUE:
                top = self._stack.pop()
                return Held(top.node, 8 * top.kind.size)
            case dw.OP_IMPLICIT_VALUE:
                return storage.Computed(op.a)
            case dw.OP_IMPLICIT_POINTER:
                return storage.ImplicitPointer(lambda: self._variable(op.a), op.b)
        return None

    def _rearrange(self, op: Op) -> bool:
        stack = self._stack
        match op.code:
            case dw.OP_DUP | dw.OP_OVER | dw.OP_PICK:
                stack.append(stack[-1 - {dw.OP_DUP: 0, dw.OP_OVER: 1}.get(op.code, op.a)])
            case dw.OP_DROP:
                if nodes.may_doubt(dropped := stack.pop().node):
                    stack[-1] = stack[-1]._replace(node=nodes.after(dropped, stack[-1].node))
            case dw.OP_SWAP:
                stack[-2:] = stack[-1], stack[-2]
            case dw.OP_ROT:
                stack[-3:] = stack[-1], stack[-3], stack[-2]
            case code:
                return code == dw.OP_NOP
        return True

    def _produce(self, op: Op) -> _Entry:
        code, locus = op.code, self._locus
        if dw.OP_BREG0 <= code <= dw.OP_BREG31 or code == dw.OP_BREGX:
            dwarf, offset = (op.a, op.b) if code == dw.OP_BREGX else (code - dw.OP_BREG0, op.a)
            on_stack = dwarf == locus.target.machine.frames.sp or self._site is None
            return _Entry(nodes.add(locus.register(dwarf), offset), mapped=on_stack)
        if dw.OP_LIT0 <= code <= dw.OP_LIT31:
            return _Entry(ir.Const(code - dw.OP_LIT0))
        if dw.OP_CONST1U <= code <= dw.OP_CONSTS:
            return _Entry(nodes.const(op.a))
        if code in _BINARY:
            right, left = self._integer(), self._integer()
            return _calculate(code, left, right)
        match code:
            case dw.OP_FBREG:
                return _Entry(nodes.add(self._frame_base(), op.a), mapped=True)
            case dw.OP_CALL_FRAME_CFA:
                return _Entry(frame_address(locus), mapped=True)
            case dw.OP_ADDR:
                return _Entry(nodes.const((self._site or locus).module.bias + op.a), mapped=True)
            case dw.OP_FORM_TLS_ADDRESS:
                return _Entry(nodes.add(self._thread_block(), self._integer().node), mapped=True)
            case dw.OP_PLUS_UCONST:
                top = self._integer()
                return _entry(nodes.add(top.node, op.a), top.kind)._replace(mapped=top.mapped)
            case dw.OP_NEG | dw.OP_NOT | dw.OP_ABS:
                return _changed(code, self._integer())
            case dw.OP_DEREF | dw.OP_DEREF_SIZE:
                return self._load(8 if code == dw.OP_DEREF else op.a, _GENERIC)
        return self._produce_typed(op)

    def _produce_typed(self, op: Op) -> _Entry:
        match op.code:
            case dw.OP_ENTRY_VALUE:
                return self._entry_value(op.a)
            case dw.OP_GNU_PARAMETER_REF:
                raise ir.UnfitError(_FROM_CALLER)
            case dw.OP_CONST_TYPE:
                return _entry(nodes.const(int.from_bytes(op.b, "little")), kind_of(op.a))
            case dw.OP_REGVAL_TYPE:
                return _entry(self._locus.register(op.a), kind_of(op.b))
            case dw.OP_DEREF_TYPE:
                return self._load(op.a, kind_of(op.b))
            case dw.OP_CONVERT:
                kind = kind_of(op.a) if op.a else _GENERIC
                return _entry(self._integer().node, _integral(kind))
            case dw.OP_REINTERPRET:
                top = self._stack.pop()
                bits = nodes.extend(top.node, 8 * top.kind.size, signed=False)
                return _entry(bits, kind_of(op.a) if op.a else _GENERIC)
        raise ir.UnfitError(f"its location uses DWARF operation {op.code:#x}")

    def _integer(self) -> _Entry:
        top = self._stack.pop()
        _integral(top.kind)
        return top

    def _load(self, size: int, kind: Kind) -> _Entry:
        address, target = self._integer(), self._locus.target
        value = places.at(target, target.builtins["long"], address.node, not address.mapped)
        return _entry(places.read(value, 0, 8 * min(size, 8)), kind)

    def _variable(self, die: Die) -> Value:
        assert self._site is not None
        return variable(self._locus, self._site, die, self._depth + 1)

    def _entry_value(self, ops: Sequence[Op]) -> _Entry:
        site, dwarf = self._site, register_named(ops[0]) if len(ops) == 1 else None
        if dwarf is None or not (site and site.function and site.function.entry == site.pc):
            raise ir.UnfitError(_FROM_CALLER)
        kind = kind_of(ops[0].b) if ops[0].code == dw.OP_REGVAL_TYPE else _GENERIC
        return _entry(self._locus.register(dwarf), kind)

    def _frame_base(self) -> ir.Node:
        site, locus = self._site, self._locus
        if site is None or any(op.code == dw.OP_FBREG for op in site.frame_base):
            raise ir.UnfitError("its frame's base is not known")
        if site.base_is_cfa:
            return frame_address(locus)
        base = _Machine(locus, site, self._depth).number(site.frame_base)
        dwarf, rule = register_named(site.frame_base[0]), locus.spot.rule
        sp = locus.target.machine.frames.sp
        if dwarf == sp or (rule and not rule.expression and rule.base == dwarf and rule.offset > 0):
            return base
        # After the epilogue, the frame pointer is the caller's again.
        is_own = nodes.both(
            binary("ule", ir.Reg(sp), base), binary("ult", base, frame_address(locus))
        )
        return nodes.provided(is_own, base)

    def _thread_block(self) -> ir.Node:
        target, module = self._locus.target, (self._site or self._locus).module
        distance = thread_locals.fixed_distance(target, module)
        if distance is None:
            raise ir.UnfitError(f"each thread allocates its own storage for {module.name}")
        return nodes.add(ir.Reg(target.machine.abi.thread_pointer), distance)


def _integral(kind: Kind) -> Kind:
    if kind.encoding == "float":
        raise ir.UnfitError("it is computed in floating point")
    return kind


def _changed(code: int, operand: _Entry) -> _Entry:
    node, kind, _ = operand
    if code == dw.OP_NOT:
        return _entry(binary("xor", node, -1), kind)
    negated = binary("sub", 0, node)
    if code == dw.OP_NEG:
        return _entry(negated, kind)
    if kind.encoding == "unsigned":
        return operand
    return _entry(nodes.choice(binary("slt", node, 0), negated, node), kind)


def _calculate(code: int, left: _Entry, right: _Entry) -> _Entry:
    a, b, kind = left.node, right.node, left.kind
    if code in _MODULAR:
        return _entry(binary(_MODULAR[code], a, b), kind)
    if code in _SHIFTS:
        return _entry(_shifted(code, a, nodes.extend(b, 8 * right.kind.size, False), kind), kind)
    if kind != right.kind:
        raise ir.UnfitError("its DWARF expression mixes types")
    signed = kind.encoding != "unsigned"
    if code in _COMPARISONS:
        return _entry(nodes.comparison(_COMPARISONS[code], a, b, signed), _GENERIC)
    if code == dw.OP_DIV:
        return _entry(binary("sdiv" if signed else "udiv", a, b), kind)
    return _entry(binary("srem" if kind.encoding == "signed" else "urem", a, b), kind)


def _shifted(code: int, word: ir.Node, count: ir.Node, kind: Kind) -> ir.Node:
    bits = 8 * kind.size
    is_short = binary("ult", count, bits)
    if code == dw.OP_SHRA:
        return binary("sar", nodes.extend(word, bits, True), nodes.choice(is_short, count, _ALL))
    if code == dw.OP_SHL:
        shifted = binary("shl", word, count)
    else:
        shifted = binary("shr", nodes.extend(word, bits, False), count)
    return nodes.choice(is_short, shifted, nodes.after(word, ir.FALSE))
