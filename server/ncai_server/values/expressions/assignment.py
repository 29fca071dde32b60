"""The bytes that assigning one operand to another would store."""

import math

from ncai_server.values import containers
from ncai_server.values.expressions import syntax
from ncai_server.values.expressions.arithmetic import Domain, Undefined
from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.expression import UNKNOWN, Expression
from ncai_server.values.expressions.operands import Operand, as_scalar, as_value, converted
from ncai_server.values.scope import Scope
from ncai_server.values.target import NoValue
from ncai_server.values.types import INTEGRAL, SCALAR, Kind
from ncai_server.values.value import Mismatch, Value


def destination_of(expression: Expression, scope: Scope) -> Value:
    place, tree = expression.operand(scope), expression.tree(scope)
    if not isinstance(place, Value) or isinstance(tree, syntax.String) or _is_address(tree):
        raise BadExpression(
            "this is a result, not a variable; it cannot be assigned", tree.position
        )
    place = place.referent()
    if place.type is UNKNOWN and place.unavailable:
        raise NoValue(place.unavailable)
    if place.type.kind in (Kind.FUNCTION, Kind.OPAQUE, Kind.VOID):
        raise BadExpression(f"{place.type.name} cannot be assigned without a cast", tree.position)
    return place


def _is_address(tree: syntax.Node) -> bool:
    return isinstance(tree, syntax.Unary) and tree.operator == "&"


def bytes_for(place: Value, expression: Expression, scope: Scope) -> bytes:
    source, tree = expression.operand(scope), expression.tree(scope)
    if isinstance(source, Value):
        source = source.referent()
        if why := source.unavailable:
            raise NoValue(why)
    try:
        if isinstance(tree, syntax.String):
            return _characters(place, tree.value)
        if place.type.kind in SCALAR:
            return _scalar(place, source)
        return _copy(place, as_value(source, scope.target))
    except (Mismatch, Undefined) as error:
        raise BadExpression(str(error), tree.position) from None


def _scalar(place: Value, source: Operand) -> bytes:
    type, target = place.type, place.target
    # By way of a Python float, a `long double` would lose its last bits.
    if type.kind is Kind.FLOAT and source.type.plain.name == type.plain.name:
        return as_value(source, target).to_bytes()
    scalar = as_scalar(source)
    number = scalar.number
    if number is None:
        raise NoValue(scalar.why)
    result = as_value(converted(scalar, type, target), target)
    if type.kind is Kind.FLOAT:
        fits = math.isinf(number) or not math.isinf(result.to_float())
    else:
        # As C does, and without a compiler's warning, -1 fills an unsigned and 0xff a char.
        bits, whole = place.bit_size or 8 * (type.size or 0), type.kind is not Kind.BOOL
        fits = not whole or any(Domain(False, bits, s).includes(int(number)) for s in (True, False))
    if not fits:
        room = f"a field of {place.bit_size} bits" if place.bit_size else type.name
        raise Mismatch(f"{number} does not fit in {room}; a cast or a mask would cut it")
    return result.to_bytes()


def _characters(place: Value, text: bytes) -> bytes:
    type = place.type
    if type.kind is not Kind.ARRAY or type.target.kind not in INTEGRAL or type.target.size != 1:
        raise Mismatch(f"a string can be stored only in an array of char, not in {type.name}")
    # A C string needs room for its NUL.
    if len(text) + (type.language != "rust") > (type.count or 0):
        raise Mismatch(f"a string of {len(text)} bytes does not fit in {type.name}")
    return text.ljust(len(place.to_bytes()), b"\0")


def _copy(place: Value, source: Value) -> bytes:
    type = place.type
    if type.kind is Kind.RECORD:
        source = source.base(type) or source
    if (source.type.plain.name, source.type.size) != (type.plain.name, type.size):
        raise Mismatch(f"{source.type.name} cannot be assigned to {type.name}")
    if containers.shape_of(place) is not None:
        raise Mismatch(f"a copy of the bytes of {type.name} would share what it owns")
    return source.to_bytes()
