"""From a syntax tree to IR, case by case as `expressions.evaluator` goes from it to a value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import assert_never

from ncai_protocol.errors import RpcError
from ncai_server.arch import ir
from ncai_server.values import containers, types
from ncai_server.values.compiling import (
    access,
    arithmetic,
    locations,
    nodes,
    operands,
    places,
    strings,
)
from ncai_server.values.compiling.locus import Locus
from ncai_server.values.compiling.operands import Number, Operand, Word
from ncai_server.values.expressions import evaluator, operators, syntax
from ncai_server.values.expressions.arithmetic import COMPARISONS
from ncai_server.values.expressions.operands import Scalar, domain_of, operand_type
from ncai_server.values.registers import register_value
from ncai_server.values.target import reason
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_MIRRORED = str.maketrans("<>", "><")


@contextmanager
def refusals(subject: str | None = None) -> Iterator[None]:
    """What the interpreter refuses is left to a trap, where it says so at each hit."""
    try:
        yield
    except (RpcError, ir.UnfitError) as error:
        why = reason(error) if isinstance(error, RpcError) else str(error)
        raise ir.UnfitError(f"`{subject}`: {why}" if subject else why) from None


class Translator:
    def __init__(self, locus: Locus) -> None:
        self._locus = locus
        self._scope = locus.scope
        self._target = locus.target
        self._truth = evaluator.truth_type(locus.scope)
        self._containers = 0
        """How many operands so far have been a library's objects, or have led to them."""

    def test(self, node: syntax.Node) -> ir.Node:
        return arithmetic.nonzero(self._number(node))

    def operand(self, node: syntax.Node) -> Operand:
        result = self._translate(node)
        nodes.bounded(operands.prerequisite(result))
        type = result.type
        while type.kind in (Kind.POINTER, Kind.REFERENCE, Kind.ARRAY):
            type = type.target
        self._containers += containers.reader_for(type) is not None
        return result

    def _translate(self, node: syntax.Node) -> Operand:
        match node:
            case syntax.Integer() | syntax.Constant() | syntax.Null() | syntax.String():
                return self._interpret(node)
            case syntax.Name(_, name):
                with refusals(name):
                    return self._name(name)
            case syntax.Register(_, name):
                return self._register(name)
            case syntax.Member(_, holder, name, arrow):
                return access.member(self._value(holder), name, arrow, self._name)
            case syntax.Length(_, holder):
                return access.length(self._value(holder))
            case syntax.Index(_, holder, index):
                return access.element(self._value(holder), self.operand(index))
            case syntax.Unary(_, "*", pointer):
                return access.dereference(self._value(pointer))
            case syntax.Unary(_, "&", place):
                return operands.address_of(self._value(place))
            case syntax.Unary(_, "!", operand):
                return self._verdict(nodes.negation(self.test(operand)))
            case syntax.Unary(_, name, operand):
                return arithmetic.unary(name, self._number(operand))
            case syntax.Binary():
                return self._binary(node)
            case syntax.Conditional():
                return self._conditional(node)
            case syntax.Cast(_, name, operand):
                type = evaluator.type_named(name, self._scope)
                return arithmetic.converted(self.operand(operand), type, self._target)
            case syntax.SizeOf():
                return self._size_of(node)
        assert_never(node)

    def _interpret(self, node: syntax.Node) -> Operand:
        return evaluator.Compiler().step(node)(self._scope)

    def _value(self, node: syntax.Node) -> Value:
        return operands.as_value(self.operand(node), self._target)

    def _number(self, node: syntax.Node) -> Number:
        operand = self.operand(node)
        with refusals(node.name if isinstance(node, syntax.Name | syntax.Member) else None):
            return operands.as_number(operand)

    def _verdict(self, node: ir.Node) -> Number:
        if isinstance(node, ir.Const):
            return Scalar(self._truth, node.value)
        return Word(self._truth, node)

    def _name(self, name: str) -> Value:
        meaning = self._scope.meaning(name)
        if meaning is None:
            raise ir.UnfitError("there is no such name in this scope")
        if meaning.module and not self._locus.keeps(meaning.module):
            raise ir.UnfitError(f"it is in {meaning.module.name}, which may be unloaded")
        if meaning.variable is None:
            value = meaning.binding(None)
            if value.address is None:
                return value
            return places.at(self._target, value.type, ir.Const(value.address), checked=False)
        value = locations.variable(self._locus, *meaning.variable)
        if not meaning.is_member:
            return value
        member = access.field(places.pointee(value), name)
        assert member is not None
        return member

    def _register(self, name: str) -> Value:
        machine, model = self._target.machine, register_value(self._target, None, name)
        if model is None:
            raise ir.UnfitError(f"there is no register ${name}")
        part = machine.abi.slices.get(name)
        dwarf = machine.arch.register(part.register if part else name).dwarf
        if dwarf is None:
            raise ir.UnfitError(f"a probe cannot read ${name}")
        place = places.Held(self._locus.register(dwarf))
        return Value(self._target, model.type, None, place, 8 * part.offset if part else 0)

    def _binary(self, node: syntax.Binary) -> Operand:
        name, left, right = node.operator, node.left, node.right
        if name == ",":
            first = operands.prerequisite(self.operand(left))
            return operands.after(first, self.operand(right), self._target)
        if name in ("&&", "||"):
            join = nodes.both if name == "&&" else nodes.either
            return self._verdict(join(self.test(left), nodes.truth(self.test(right))))
        if name in COMPARISONS:
            if isinstance(left, syntax.String) and isinstance(right, syntax.String):
                return self._interpret(node)
            if isinstance(left, syntax.String):
                name, left, right = name.translate(_MIRRORED), right, left
            if isinstance(right, syntax.String):
                return self._verdict(strings.compared(name, self._value(left), right.value))
        numbers = self._number(left), self._number(right)
        return arithmetic.binary(name, *numbers, self._truth, self._target)

    def _conditional(self, node: syntax.Conditional) -> Operand:
        test, target = self.test(node.condition), self._target
        branches, may_lack_type = [], []
        for branch in (node.then, node.otherwise):
            before = self._containers
            branches.append(self.operand(branch))
            may_lack_type.append(self._containers > before)
        branches = [places.referent(b) if isinstance(b, Value) else b for b in branches]
        first, second = own = [_type_of(branch) for branch in branches]
        wanted = operators.either(first, second), operators.either(second, first)
        # An element of an empty container has no type to convert the other branch to.
        for lacks, old, type in zip(reversed(may_lack_type), own, wanted, strict=True):
            if lacks and not _same(old, type):
                raise ir.UnfitError(f"the branches of `?:` are {first.name} and {second.name}")
        then, otherwise = (
            branch if type is old else arithmetic.converted(branch, type, target)
            for branch, old, type in zip(branches, own, wanted, strict=True)
        )
        if isinstance(test, ir.Const):
            return then if test.value else otherwise
        if isinstance(then, Value) and isinstance(otherwise, Value) and _same(first, second):
            here, there = places.memory_of(then), places.memory_of(otherwise)
            if here and there:
                address = nodes.choice(test, here.address, there.address)
                return places.at(target, first, address, here.checked or there.checked)
        if not {first.kind, second.kind} <= types.SCALAR:
            raise ir.UnfitError(f"`?:` chooses between {first.name} and {second.name}")
        a, b = (operands.word_of(operands.as_number(each), target) for each in (then, otherwise))
        return Word(wanted[0] if _same(*wanted) else places.EITHER, nodes.choice(test, a, b))

    def _size_of(self, node: syntax.SizeOf) -> Operand:
        if isinstance(node.operand, syntax.TypeName):
            return self._interpret(node)
        before, type = self._containers, self.operand(node.operand).type
        if self._containers > before or any(map(_is_choice, syntax.walk(node))):
            raise ir.UnfitError("what `sizeof` measures depends on the data")
        return evaluator.size_of(type, node.position, self._target)


def _is_choice(node: syntax.Node) -> bool:
    is_sequence = isinstance(node, syntax.Binary) and node.operator == ","
    return is_sequence or isinstance(node, syntax.Conditional)


def _type_of(operand: Operand) -> Type:
    return operand.type if isinstance(operand, Word) else operand_type(operand)


def _same(first: Type, second: Type) -> bool:
    """Whether no operator could tell them apart."""
    if first.plain is second.plain:
        return True
    if first.kind is not second.kind or first.count != second.count:
        return False
    if first.kind in (Kind.POINTER, Kind.ARRAY):
        return _same(first.target, second.target)
    is_number = first.kind in (Kind.INT, Kind.FLOAT, Kind.BOOL)
    alike = is_number and first.is_character == second.is_character
    return alike and domain_of(first) == domain_of(second)
