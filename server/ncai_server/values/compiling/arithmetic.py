"""C's operators and conversions. The interpreter gives each result's type, and any constant's."""

from collections.abc import Sequence

from ncai_server.arch import ir
from ncai_server.values import storage, types
from ncai_server.values.compiling import floats, nodes
from ncai_server.values.compiling.operands import Number, Operand, Word, as_number, word_of
from ncai_server.values.compiling.places import EITHER, bits_of, referent
from ncai_server.values.expressions import arithmetic, operands, operators
from ncai_server.values.expressions.arithmetic import COMPARISONS, Domain, Undefined
from ncai_server.values.expressions.operands import Scalar, domain_of
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_MODULAR: dict[str, ir.Operator] = {
    "+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
_NO_FLOATS = "a probe can compare floats, but not compute with them"


def nonzero(number: Number) -> ir.Node:
    """A word that is zero only if the number is."""
    if isinstance(number, Scalar):
        return nodes.const(bool(number.number))
    return floats.magnitude(number) if number.type.kind is Kind.FLOAT else number.node


def unary(name: str, operand: Number) -> Number:
    type, apply = operators.unary(name, operand.type)
    if isinstance(operand, Scalar):
        return Scalar(type, apply(operand.number, None))
    node = operand.node
    if type.kind is Kind.FLOAT:
        return Word(type, floats.negated(operand) if name == "-" else node)
    if name != "+":
        node = nodes.binary("sub", 0, node) if name == "-" else nodes.binary("xor", node, -1)
    return Word(type, _wrapped(node, domain_of(type)))


def binary(name: str, left: Number, right: Number, truth: Type, target: Target) -> Number:
    type, apply = operators.binary(name, left.type, right.type, truth)
    if isinstance(left, Scalar) and isinstance(right, Scalar):
        try:
            return Scalar(type, apply(left.number, right.number))
        except Undefined:
            return _undefined(type)
    kinds = (left.type.kind, right.type.kind)
    if Kind.FLOAT in kinds:
        if name not in COMPARISONS:
            raise ir.UnfitError(_NO_FLOATS)
        return Word(type, _compare_floats(name, left, right))
    a, b = word_of(left, target), word_of(right, target)
    if Kind.POINTER in kinds and name in ("+", "-"):
        return Word(type, _on_pointers(name, Word(left.type, a), Word(right.type, b)))
    first, second = domain_of(left.type), domain_of(right.type)
    if name in ("<<", ">>"):
        return Word(type, _shifted(name, a, b, arithmetic.promoted(first)))
    domain = arithmetic.common(first, second)
    if name in COMPARISONS:
        if not domain.signed and (first.signed or second.signed):
            a, b = _wrapped(a, domain), _wrapped(b, domain)
        return Word(type, nodes.comparison(name, a, b, domain.signed))
    operator = _MODULAR.get(name)
    if operator is None:
        a, b = _wrapped(a, domain), _wrapped(b, domain)
        if domain.signed:
            operator = "sdiv" if name == "/" else "srem"
        else:
            operator = "udiv" if name == "/" else "urem"
    return Word(type, _wrapped(nodes.binary(operator, a, b), domain))


def converted(operand: Operand, type: Type, target: Target) -> Operand:
    """What a cast gives."""
    if isinstance(operand, Value):
        operand = referent(operand)
        if operand.type.kind is Kind.RECORD and type.kind is Kind.RECORD:
            path = types.path_to_base(operand.type, type) or ()
            if operand.type.plain.name == type.plain.name or path:
                return operand.part(type, 8 * _distance(path))
        is_implicit = isinstance(operand.storage, storage.ImplicitPointer)
        if operand.type.kind is Kind.OPAQUE or (is_implicit and type.kind is Kind.POINTER):
            return operand.part(type, 0)
    number = as_number(operand)
    kinds = {number.type.kind, type.kind}
    if type.kind not in types.SCALAR or kinds == {Kind.FLOAT, Kind.POINTER}:
        raise ir.UnfitError(f"{number.type.name} cannot be converted to {type.name}")
    if kinds == {Kind.POINTER}:
        return Word(type, _adjusted(word_of(number, target), number.type, type))
    if isinstance(number, Scalar):
        try:
            return operands.converted(number, type, target)
        except Undefined:
            return _undefined(type)
    if type.kind is Kind.BOOL:
        return Word(type, nodes.truth(nonzero(number)))
    bits = bits_of(type)
    if Kind.FLOAT not in kinds:
        return Word(type, _wrapped(number.node, domain_of(type)))
    if kinds != {Kind.FLOAT} or bits < bits_of(number.type):
        raise ir.UnfitError(_NO_FLOATS)
    return Word(type, number.node if bits == bits_of(number.type) else floats.widened(number))


def _undefined(type: Type) -> Word:
    bits_of(type)
    return Word(type, nodes.DOUBT)


def _wrapped(node: ir.Node, domain: Domain) -> ir.Node:
    return nodes.extend(node, domain.bits, domain.signed)


def _shifted(name: str, word: ir.Node, count: ir.Node, domain: Domain) -> ir.Node:
    if name == "<<":
        shifted = _wrapped(nodes.binary("shl", word, count), domain)
    else:
        shifted = nodes.binary("sar" if domain.signed else "shr", word, count)
    return nodes.provided(nodes.binary("ult", count, domain.bits), shifted)


def _on_pointers(name: str, left: Word, right: Word) -> ir.Node:
    if left.type.kind is not Kind.POINTER:
        left, right = right, left
    stride = operators.stride_of(left.type)
    if right.type.kind is Kind.POINTER:
        return nodes.binary("sdiv", nodes.binary("sub", left.node, right.node), stride)
    return nodes.binary(_MODULAR[name], left.node, nodes.binary("mul", right.node, stride))


def _compare_floats(name: str, left: Number, right: Number) -> ir.Node:
    if isinstance(left, Word) and isinstance(right, Word):
        return floats.compared(name, left, right)
    domains = domain_of(left.type), domain_of(right.type)

    def test(relation: str, number: arithmetic.Number) -> object:
        numbers = (side.number if isinstance(side, Scalar) else number for side in (left, right))
        return arithmetic.comparison(relation, *domains)(*numbers)

    word = left if isinstance(left, Word) else right
    assert isinstance(word, Word)
    return floats.against_constant(name, word, test)


def _adjusted(address: ir.Node, old: Type, new: Type) -> ir.Node:
    """A base class need not be at the start of its object."""
    if old.target.kind is not Kind.RECORD or new.target.kind is not Kind.RECORD:
        return address
    if old is EITHER:
        raise ir.UnfitError("the branches of `?:` have different types")
    if path := types.path_to_base(old.target, new.target):
        distance = _distance(path)
    else:
        distance = -_distance(types.path_to_base(new.target, old.target) or ())
    return nodes.both(address, nodes.add(address, distance)) if distance else address


def _distance(path: Sequence[types.Member]) -> int:
    if any(member.locate for member in path):
        raise ir.UnfitError("it goes through a virtual base class")
    return sum(member.bit_offset for member in path) // 8
