"""Expressions as the arguments and results of functions."""

from collections.abc import Sequence
from itertools import islice

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.calls import Argument
from ncai_server.values import returns, types
from ncai_server.values.expressions import BadExpression, assignment, syntax
from ncai_server.values.expressions.operands import as_value, operand_type
from ncai_server.values.initialisers import Braces, Given, places_in
from ncai_server.values.scope import Scope
from ncai_server.values.signatures import Signature
from ncai_server.values.types import INTEGRAL, Kind, Type
from ncai_server.values.value import Value

_MOST_LEAVES = 512
_NUMBERS = INTEGRAL | {Kind.FLOAT}


class Room:
    """Lays out what a call needs in memory, downwards from an address. It writes nothing."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.contents = b""

    def place(self, data: bytes, alignment: int = 16) -> int:
        address = (self.top - len(data)) & -alignment
        self.contents = data.ljust(self.top - address, b"\0") + self.contents
        self.top = address
        return address


def choose(found: Sequence[Signature], given: Sequence[Given], scope: Scope) -> Signature:
    """Among overloads, the one that suits every argument at least as well as any other does."""
    if len(found) == 1:
        return found[0]
    for index, expression in enumerate(given):
        try:
            if not isinstance(expression, Braces):
                expression.operand(scope)
        except BadExpression as error:
            raise blamed(error, index) from None
    fits = {each.address: fit for each in found if (fit := _fit(each, given, scope)) is not None}
    best = [
        each
        for each in found
        if each.address in fits
        and all(all(map(int.__ge__, fits[each.address], other)) for other in fits.values())
    ]
    if len(best) == 1:
        return best[0]
    names = [each.name for each in found]
    raise RpcError(
        Code.ILLEGAL_ARGUMENT,
        f"the arguments do not single out one of {', '.join(names)}; name it with its parameters",
        candidates=names,
    )


def arguments_for(
    signature: Signature, given: Sequence[Given], scope: Scope, room: Room
) -> list[Argument]:
    wanted = signature.parameters
    if len(given) < len(wanted) or (len(given) > len(wanted) and not signature.variadic):
        listed = ", ".join([each.name for each in wanted] + ["..."] * signature.variadic)
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            f"{signature.name} takes ({listed}), and was given {len(given)} "
            f"argument{'s' * (len(given) != 1)}",
        )
    arguments = []
    for index, expression in enumerate(given):
        try:
            type = wanted[index] if index < len(wanted) else _promoted(expression, scope, signature)
            if signature.is_rust and type.kind not in types.SCALAR:
                raise BadExpression(f"Rust does not say how {type.name} is passed", 0)
            arguments.append(_argument(type, expression, scope, room))
        except BadExpression as error:
            raise blamed(error, index) from None
    return arguments


def own_type(expression: Given, scope: Scope) -> Type:
    """With an array or a function taken for its address."""
    if isinstance(expression, Braces):
        raise BadExpression("braces need a type, which only debug information can give", 0)
    type = operand_type(expression.operand(scope))
    if type.kind is Kind.FUNCTION:
        return types.pointer_to(type, scope.target.word_size)
    if isinstance(type.plain, types.Array) and not type.plain.is_vector:
        return types.pointer_to(type.target, scope.target.word_size)
    return type


def converted(type: Type, expression: Given, scope: Scope, room: Room | None = None) -> bytes:
    """As a register would hold it: compilers count on a narrow integer having been extended.

    Without `room` there is nowhere for a string literal, or for a temporary to refer to.
    """
    target, address = scope.target, None
    tree = None if isinstance(expression, Braces) else expression.tree(scope)
    if type.kind is Kind.POINTER and isinstance(tree, syntax.String):
        if room is None:
            raise BadExpression("a string literal has no address in the program", tree.position)
        address = room.place(tree.value + b"\0")
    elif type.kind is Kind.REFERENCE:
        address = _referred(type.target, expression, scope, room)
    if address is not None:
        return address.to_bytes(target.word_size, target.byte_order)
    if returns.is_passed_by_reference(type):
        raise BadExpression(f"a copy of {type.name} would take its constructor", 0)
    if not type.size:
        raise BadExpression(f"the size of {type.name} is not known", 0)
    if isinstance(expression, Braces):
        return _assembled(type, expression, scope, room)
    data = assignment.bytes_for(Value.of_bytes(target, type, bytes(type.size)), expression, scope)
    if type.kind in INTEGRAL and type.size < target.word_size:
        number = int.from_bytes(data, target.byte_order, signed=type.signed)
        return number.to_bytes(target.word_size, target.byte_order, signed=type.signed)
    return data


def _assembled(type: Type, braces: Braces, scope: Scope, room: Room | None) -> bytes:
    """What is left out is zero."""
    target, bits = scope.target, 0
    zeros = Value.of_bytes(target, type, bytes(type.size or 0))
    for member, part in places_in(type, braces):
        if member.bit_size and not isinstance(part, Braces):
            data = assignment.bytes_for(zeros.field(member), part, scope)
        else:
            data = converted(member.type, part, scope, room)
        mask = (1 << (member.bit_size or 8 * (member.type.size or 0))) - 1 << member.bit_offset
        bits = bits & ~mask | int.from_bytes(data, "little") << member.bit_offset & mask
    return bits.to_bytes(type.size or 0, "little")


def _argument(type: Type, expression: Given, scope: Scope, room: Room) -> Argument:
    widest = scope.target.machine.abi.widest_vector
    if isinstance(type.plain, types.Array) and (type.size or 0) > widest:
        raise BadExpression("how so wide a vector is passed depends on the compiler's options", 0)
    data = converted(type, expression, scope, room)
    leaves = list(islice(returns.leaves_of(type), _MOST_LEAVES))
    return Argument(data, leaves, types.alignment_of(type))


def _referred(type: Type, expression: Given, scope: Scope, room: Room | None) -> int:
    if not isinstance(expression, Braces):
        value = as_value(expression.operand(scope), scope.target).referent()
        if type.kind is value.type.kind is Kind.RECORD:
            value = value.base(type) or value
        if value.address is not None and value.type.plain.name == type.plain.name:
            return value.address
    if room is None:
        raise BadExpression(f"a reference needs a {type.name} that is in memory", 0)
    return room.place(converted(type, expression, scope, room))


def _promoted(expression: Given, scope: Scope, signature: Signature) -> Type:
    """C widens a `float` for `...`. Without a prototype, one is taken to be meant as it is."""
    type = own_type(expression, scope)
    is_narrow = type.kind is Kind.FLOAT and type.size == types.FLOAT.size
    return types.DOUBLE if is_narrow and signature.parameters else type


def _fit(signature: Signature, given: Sequence[Given], scope: Scope) -> list[int] | None:
    """For each argument, higher is better. None if it cannot take them."""
    if signature.result is None:
        return None
    try:
        arguments_for(signature, given, scope, Room(scope.target.address_mask))
    except RpcError:
        return None
    ranks = [_rank(*pair, scope) for pair in zip(signature.parameters, given, strict=False)]
    return ranks + [0] * (len(given) - len(ranks))


def _rank(wanted: Type, expression: Given, scope: Scope) -> int:
    if isinstance(expression, Braces):
        return 4
    given = own_type(expression, scope)
    wanted = wanted.target if wanted.kind is Kind.REFERENCE else wanted
    if given.kind is wanted.kind is Kind.POINTER:
        return 3 if given.target.plain.name == wanted.target.plain.name else 2
    if given.plain.name == wanted.plain.name:
        return 4
    if given.kind in _NUMBERS and wanted.kind in _NUMBERS:
        promotion = types.DOUBLE if given.kind is Kind.FLOAT else types.INT
        widens = (given.size or 0) <= (wanted.size or 0)
        return 3 if widens and wanted.plain.name == promotion.name else 2
    return 1


def blamed(error: BadExpression, index: int) -> BadExpression:
    named = BadExpression(f"argument {index + 1}: {error.reason}", error.position)
    named.data |= {"parameter": "arguments", "index": index}
    return named
