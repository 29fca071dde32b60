"""Turns a syntax tree into nested closures, once, so that evaluating it walks no tree.

Types are known only in a scope, and one condition may run in several. So each operator remembers
what it meant for the types that it saw last, and thinks again only when they change.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import assert_never

from ncai_protocol.errors import RpcError
from ncai_server.values import containers, types
from ncai_server.values.containers.shapes import Items
from ncai_server.values.expressions import access, operators, syntax
from ncai_server.values.expressions.arithmetic import COMPARISONS, Undefined
from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.operands import (
    Operand,
    Scalar,
    address_of,
    as_scalar,
    as_value,
    converted,
    domain_of,
    operand_type,
    scalar_form,
)
from ncai_server.values.scope import Scope
from ncai_server.values.storage import Managed
from ncai_server.values.target import NoValue, Target, Unreadable
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Mismatch, Value

Step = Callable[[Scope], Operand]
ScalarStep = Callable[[Scope], Scalar]

_INTEGER_TYPES = ("int", "long", "long long", "__int128")
_CHAR32 = types.Basic("char32_t", Kind.INT, 4, character=True)
_QUOTES = 'single quotes make a number, as in C; a string is in "these"'
_OBJECTS = (Kind.RECORD, Kind.REFERENCE)


class Compiler:
    """With `types_only`, for operands that C would not evaluate: a fault gives a typed nothing."""

    def __init__(self, types_only: bool = False) -> None:
        self._types_only = types_only

    def step(self, node: syntax.Node) -> Step:
        match node:
            case syntax.Integer() | syntax.Constant():
                return _literal(node)
            case syntax.Null():
                return lambda scope: _null(scope.target.word_size)
            case syntax.String(_, text):
                return lambda scope: Value.of_string(scope.target, text)
            case syntax.Name():
                return _name(node)
            case syntax.Register():
                return _register(node)
            case syntax.Member(_, _, name, arrow):
                return self._on_value(node, lambda v, scope: access.member(v, name, arrow, scope))
            case syntax.Length():
                return self._on_value(node, lambda v, _: Scalar(_size_t(v), access.length(v)))
            case syntax.Index():
                return self._index(node)
            case syntax.Unary(_, "*"):
                return self._on_value(node, lambda v, _: access.dereference(v))
            case syntax.Unary(_, "&"):
                return self._on_value(node, lambda v, _: address_of(v))
            case syntax.Unary():
                return self._unary(node)
            case syntax.Binary(_, ",", left, right):
                first, second = self.step(left), self.step(right)
                return lambda scope: (first(scope), second(scope))[1]
            case syntax.Binary(_, "&&" | "||"):
                return self._logical(node)
            case syntax.Binary():
                return self._binary(node)
            case syntax.Conditional():
                return self._conditional(node)
            case syntax.Cast():
                return self._cast(node)
            case syntax.SizeOf():
                return _size_of(node)
        assert_never(node)

    def scalar(self, node: syntax.Node) -> ScalarStep:
        step = self.step(node)

        def scalar(scope: Scope) -> Scalar:
            operand = step(scope)
            return operand if isinstance(operand, Scalar) else self._read(operand, node)

        return scalar

    def _read(self, value: Value, node: syntax.Node) -> Scalar:
        try:
            if value.storage.__class__ is Managed and (python := value.target.python):
                return python.number(value) or as_scalar(value)
            return as_scalar(value)
        except Mismatch as error:
            raise BadExpression(error.message, node.position) from None
        except Unreadable as error:
            return self._fault(error, node, lambda: _unread_type(value))

    def _fault(
        self, error: Undefined | Unreadable, node: syntax.Node, type: Callable[[], Type]
    ) -> Scalar:
        if self._types_only:
            return Scalar(type(), None, str(error))
        if isinstance(error, Undefined):
            raise BadExpression(str(error), node.position) from None
        error.data.setdefault("position", node.position)
        raise error

    def _on_value(
        self,
        node: syntax.Member | syntax.Length | syntax.Index | syntax.Unary,
        apply: Callable[[Value, Scope], Operand],
    ) -> Step:
        step = self.step(node.operand)

        def on_value(scope: Scope) -> Operand:
            value = as_value(step(scope), scope.target)
            try:
                return apply(value, scope)
            except Mismatch as error:
                raise BadExpression(error.message, node.position) from None
            except Unreadable as error:
                if self._types_only:
                    return apply(Value.missing(scope.target, value.type, error.why), scope)
                error.data.setdefault("position", node.position)
                raise

        return on_value

    def _index(self, node: syntax.Index) -> Step:
        key, pitfall = self.step(node.index), _pitfall(node.index)

        def element(value: Value, scope: Scope) -> Operand:
            if pitfall and (python := scope.target.python) and python.class_name(value):
                raise BadExpression(pitfall, node.index.position)
            return access.element(value, key(scope))

        return self._on_value(node, element)

    def _unary(self, node: syntax.Unary) -> Step:
        step = self.scalar(node.operand)

        def unary(scope: Scope) -> Scalar:
            operand = step(scope)
            try:
                if node.operator == "!":
                    meaning = operators.Meaning(truth_type(scope), lambda number, _: not number)
                else:
                    meaning = operators.unary(node.operator, operand.type)
            except Mismatch as error:
                raise BadExpression(error.message, node.position) from None
            if operand.number is None:
                return Scalar(meaning.type, None, operand.why)
            return Scalar(meaning.type, meaning.apply(operand.number, None))

        if node.operator == "-" and isinstance(node.operand, syntax.Integer | syntax.Constant):
            # C has no negative literals, and `n == -1` should not pay for that at every hit.
            return _literal(node.operand, negated=True)
        return unary

    def _binary(self, node: syntax.Binary) -> Step:
        left_step, right_step = self.step(node.left), self.step(node.right)
        compares = node.operator in COMPARISONS
        with_literal = any(isinstance(side, syntax.String) for side in (node.left, node.right))
        seen: tuple[Type, Type, object, operators.Meaning] | None = None

        def binary(scope: Scope) -> Scalar:
            nonlocal seen
            left, right = left_step(scope), right_step(scope)
            if compares and (with_literal or _is_string_object(left) or _is_string_object(right)):
                return self._compare_strings(node, left, right, scope)
            if not isinstance(left, Scalar):
                left = self._read(left, node.left)
            if not isinstance(right, Scalar):
                right = self._read(right, node.right)
            if not (
                seen and seen[0] is left.type and seen[1] is right.type and seen[2] is scope.names
            ):
                try:
                    meaning = operators.binary(
                        node.operator, left.type, right.type, truth_type(scope)
                    )
                except Mismatch as error:
                    raise BadExpression(error.message, node.position) from None
                seen = (left.type, right.type, scope.names, meaning)
            type, apply = seen[3]
            if left.number is None or right.number is None:
                return Scalar(type, None, left.why or right.why)
            try:
                return Scalar(type, apply(left.number, right.number))
            except Undefined as error:
                return self._fault(error, node, lambda: type)

        return binary

    def _compare_strings(
        self, node: syntax.Binary, left: Operand, right: Operand, scope: Scope
    ) -> Scalar:
        # Beyond a literal's length, only that there is more can matter.
        literals = (side for side in (node.left, node.right) if isinstance(side, syntax.String))
        enough = next((len(literal.value) + 1 for literal in literals), None)
        for side in filter(_is_character, (node.left, node.right)):
            raise BadExpression(_QUOTES, side.position)
        try:
            # A literal is taken from the tree, since it may have a NUL inside.
            strings = [
                side.value
                if isinstance(side, syntax.String)
                else access.string(as_value(operand, scope.target), enough)
                for side, operand in ((node.left, left), (node.right, right))
            ]
        except Mismatch as error:
            raise BadExpression(error.message, node.position) from None
        except NoValue as error:
            return Scalar(truth_type(scope), None, error.why)
        except Unreadable as error:
            return self._fault(error, node, lambda: truth_type(scope))
        first, second = ((string is not None, string or b"") for string in strings)
        return Scalar(truth_type(scope), COMPARISONS[node.operator](first, second))

    def _logical(self, node: syntax.Binary) -> Step:
        left, right = self.scalar(node.left), self.scalar(node.right)
        decisive = node.operator == "||"

        def logical(scope: Scope) -> Scalar:
            last = left(scope)
            if last.number is not None and bool(last.number) is not decisive:
                last = right(scope)
            return Scalar(
                truth_type(scope), None if last.number is None else bool(last.number), last.why
            )

        return logical

    def _conditional(self, node: syntax.Conditional) -> Step:
        condition = self.scalar(node.condition)
        branches = (node.otherwise, node.then)
        steps = (self.step(node.otherwise), self.step(node.then))
        # On demand, or conditionals within conditionals would be compiled exponentially often.
        for_type = cache(lambda which: Compiler(types_only=True).step(branches[which]))

        def conditional(scope: Scope) -> Operand:
            test = condition(scope)
            which = bool(test.number)
            chosen = (for_type(which) if test.number is None else steps[which])(scope)
            try:
                other = operand_type(for_type(not which)(scope))
            except RpcError:
                # Such as an element of an empty container: only the branch taken has a type.
                other = operand_type(chosen)
            own = operand_type(chosen)
            type = operators.either(own, other)
            if test.number is None:
                return Value.missing(scope.target, type, test.why)
            return chosen if type is own else self._convert(chosen, type, node, scope)

        return conditional

    def _cast(self, node: syntax.Cast) -> Step:
        step = self.step(node.operand)
        seen: tuple[object, Type] | None = None

        def cast(scope: Scope) -> Operand:
            nonlocal seen
            if seen is None or seen[0] is not scope.names:
                seen = (scope.names, type_named(node.type, scope))
            return self._convert(step(scope), seen[1], node, scope)

        return cast

    def _convert(self, operand: Operand, type: Type, node: syntax.Node, scope: Scope) -> Operand:
        try:
            return converted(operand, type, scope.target)
        except Mismatch as error:
            raise BadExpression(error.message, node.position) from None
        except (Undefined, Unreadable) as error:
            return self._fault(error, node, lambda: type)


def _is_character(node: syntax.Node) -> bool:
    return isinstance(node, syntax.Constant) and node.type in ("char", _CHAR32.name)


def _pitfall(key: syntax.Node) -> str | None:
    """Why a key that is written as in Python would name another item."""
    if isinstance(key, syntax.Binary) and key.operator == ",":
        return "a comma makes no tuple; such a key's value is among the dict's children"
    return _QUOTES if _is_character(key) else None


def _unread_type(value: Value) -> Type:
    """What it would have as a scalar."""
    if value.bit_size:
        return operand_type(value)
    return scalar_form(Value.missing(value.target, value.type, "it cannot be read")).type


def _literal(node: syntax.Integer | syntax.Constant, negated: bool = False) -> ScalarStep:
    """Its type depends on the CPU, which a condition outlives if the program calls exec."""
    seen: tuple[object, Scalar] | None = None

    def literal(scope: Scope) -> Scalar:
        nonlocal seen
        if seen is None or seen[0] is not scope.target.builtins:
            scalar = _constant(node, scope.target.builtins)
            if negated:
                negation = operators.unary("-", scalar.type)
                scalar = Scalar(negation.type, negation.apply(scalar.number, None))
            seen = (scope.target.builtins, scalar)
        return seen[1]

    return literal


def _constant(node: syntax.Integer | syntax.Constant, builtins: Mapping[str, Type]) -> Scalar:
    if isinstance(node, syntax.Constant):
        type = _CHAR32 if node.type == _CHAR32.name else builtins[node.type]
        return Scalar(type, domain_of(type).convert(node.value))
    for name in _INTEGER_TYPES[node.longs :]:
        signed, unsigned = builtins[name], builtins[f"unsigned {name}"]
        if not node.unsigned and domain_of(signed).includes(node.value):
            return Scalar(signed, node.value)
        if (node.unsigned or not node.decimal) and domain_of(unsigned).includes(node.value):
            break
    return Scalar(unsigned, node.value)


@cache
def _null(word_size: int) -> Scalar:
    return Scalar(types.pointer_to(types.VOID, word_size), 0)


def _name(node: syntax.Name) -> Step:
    name = node.name

    def lookup(scope: Scope) -> Value:
        value = scope.lookup(name)
        if value is None:
            raise unknown_name(node, scope)
        return value

    return lookup


def unknown_name(node: syntax.Name, scope: Scope) -> BadExpression:
    if scope.frame is None:
        return BadExpression(
            f"there is no global `{node.name}`; a local variable needs a thread", node.position
        )
    if scope.is_managed and "::" not in node.name:
        remedy = f"for a native global, write `::{node.name}`"
        unknown = f"there is no local or global `{node.name}` in this frame"
        problem = unknown if scope.interpreted else scope.problem
        return BadExpression(f"{problem}; {remedy}", node.position)
    reason = f"there is no `{node.name}` in this scope"
    return BadExpression(f"{reason}: {scope.problem}" if scope.problem else reason, node.position)


def _register(node: syntax.Register) -> Step:
    def register(scope: Scope) -> Value:
        if scope.frame is None:
            raise BadExpression(f"${node.name} needs a thread", node.position)
        value = scope.register(node.name)
        if value is None:
            raise BadExpression(f"there is no register ${node.name}", node.position)
        return value

    return register


def _size_of(node: syntax.SizeOf) -> Step:
    measured = node.operand
    step = None if isinstance(measured, syntax.TypeName) else Compiler(True).step(measured)

    def measure(scope: Scope) -> Scalar:
        if isinstance(measured, syntax.TypeName):
            type = type_named(measured, scope)
        else:
            assert step is not None
            type = step(scope).type
        return size_of(type, node.position, scope.target)

    return measure


def size_of(type: Type, position: int, target: Target) -> Scalar:
    size = (type.target if type.kind is Kind.REFERENCE else type).size
    if size is None:
        raise BadExpression(f"the size of {type.name} is not known", position)
    size_t = types.integer(target.word_size, signed=False)
    if not domain_of(size_t).includes(size):
        raise BadExpression(f"{type.name} is larger than the address space", position)
    return Scalar(size_t, size)


def type_named(name: syntax.TypeName, scope: Scope) -> Type:
    type = scope.type_named(name.name, name.tag)
    if type is None:
        spelt = f"{name.tag or ''} {name.name}".lstrip()
        raise BadExpression(f"there is no type `{spelt}`", name.position)
    for count in name.derivations:
        if count is None:
            type = types.pointer_to(type, scope.target.word_size)
        else:
            type = types.array_of(type, count)
    return type


def _size_t(value: Value) -> Type:
    return types.integer(value.target.word_size, signed=False)


def truth_type(scope: Scope) -> Type:
    return types.BOOL if scope.language in ("cpp", "rust") else types.INT


def _is_string_object(operand: Operand) -> bool:
    """Two `char` pointers compare as addresses, as in C; a library's strings by their contents."""
    if isinstance(operand, Scalar):
        return False
    if operand.storage.__class__ is Managed and (python := operand.target.python):
        return python.is_string(operand)
    if operand.type.kind not in _OBJECTS:
        return False
    try:
        shape = containers.shape_of(operand.referent())
    except (NoValue, Unreadable):
        return False
    return isinstance(shape, Items) and shape.is_text
