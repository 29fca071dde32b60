"""A condition at one place in the code, evaluated from bare registers without a frame."""

from collections.abc import Callable
from typing import Self, cast

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import Context
from ncai_server.arch.registers import GENERAL
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.values.call_sites import register_named
from ncai_server.values.expressions import Expression, syntax
from ncai_server.values.expressions.operands import Operand, Scalar, as_value
from ncai_server.values.scope import Scope
from ncai_server.values.storage import InRegister
from ncai_server.values.types import Kind
from ncai_server.values.value import Value

_Getter = Callable[[Context], Operand]


class QuickCondition(Scope):
    """It is its own scope, in which each name is in a register or at a fixed distance from one."""

    __slots__ = ("_context", "_expression", "_getters")

    def __init__(self, expression: Expression, model: Scope, getters: dict[str, _Getter]) -> None:
        self.target, self.frame, self.names = model.target, model.frame, model.names
        self._expression = expression
        self._getters = getters

    @classmethod
    def of(cls, expression: Expression, scope: Scope) -> Self | None:
        """`scope` is a top frame's. None if the condition needs more than this can give."""
        getters = {}
        for node in syntax.walk(expression.tree(scope)):
            if isinstance(node, syntax.Name):
                name, getter = node.name, _variable(scope, node.name)
            elif isinstance(node, syntax.Register):
                name, getter = f"${node.name}", _in_register(scope.register(node.name))
            else:
                continue
            if getter is None:
                return None
            getters[name] = getter
        return cls(expression, scope, getters)

    def is_false(self, context: Context) -> bool:
        """False also if it cannot be evaluated."""
        self._context = context
        try:
            return not self._expression.holds(self)
        except RpcError:
            return False

    # The evaluator takes a number wherever it takes a value.

    def lookup(self, name: str) -> Value | None:
        getter = self._getters.get(name)
        return cast(Value, getter(self._context)) if getter else None

    def register(self, name: str) -> Value | None:
        return self.lookup(f"${name}")


def _variable(scope: Scope, name: str) -> _Getter | None:
    value, meaning = scope.lookup(name), scope.names.meanings.get(name)
    if value is None or meaning is None or value.unavailable or scope.frame is None:
        return None
    fixed = meaning.binding(None)
    if not fixed.unavailable and fixed.type is value.type:
        return lambda _: fixed
    located = scope.names.local_location(name)
    if located is None:
        return _member_of_this(scope, name, value)
    site, ops = located
    # A type with a variable-length array in it is made anew for each frame.
    if len(ops) != 1 or meaning.binding(scope.frame).type is not value.type:
        return None
    op, rule = ops[0], scope.frame.native.spot.rule
    if register_named(op) is not None:
        return _in_register(value)
    base: int | None = None
    if dw.OP_BREG0 <= op.code <= dw.OP_BREG31:
        base = op.code - dw.OP_BREG0
    elif op.code == dw.OP_FBREG and site.base_is_cfa:
        base = rule.base if rule and not rule.expression else None
    elif op.code == dw.OP_FBREG and len(site.frame_base) == 1:
        base = register_named(site.frame_base[0])
    return None if base is None else _beside_register(scope, value, base)


def _in_register(value: Value | None) -> _Getter | None:
    if value is None or not isinstance(value.storage, InRegister) or value.offset or value.bit_size:
        return None
    type, register = value.type, value.target.machine.arch.by_dwarf[value.storage.number]
    is_number = type.kind in (Kind.INT, Kind.BOOL, Kind.ENUM, Kind.POINTER)
    if register.group != GENERAL or register.role == "pc" or not is_number:
        return None
    name, modulus = register.name, 1 << 8 * min(type.size or 0, register.size)
    half = modulus >> 1 if type.signed else 0
    return lambda context: Scalar(type, (context.get(name) + half) % modulus - half)


def _beside_register(scope: Scope, value: Value, dwarf: int) -> _Getter | None:
    target, type = value.target, value.type
    register = target.machine.arch.by_dwarf[dwarf]
    now = scope.frame.native.word(dwarf) if scope.frame else None
    if value.address is None or now is None or register.group != GENERAL or register.role == "pc":
        return None
    name, distance = register.name, value.address - now
    return lambda context: Value.at(target, type, context.get(name) + distance)


def _member_of_this(scope: Scope, name: str, value: Value) -> _Getter | None:
    pointer = scope.lookup("this") if scope.names.local_location("this") else None
    member = pointer.dereference().member(name) if pointer else None
    this = _variable(scope, "this") if member and member.address == value.address else None
    if this is None:
        return None
    target = value.target
    return lambda context: cast(Value, as_value(this(context), target).dereference().member(name))
