"""What a function takes and returns, and which function a name means."""

from collections.abc import Iterator
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.names import demangle, is_mangled
from ncai_server.target.lookup import Caller, lookup
from ncai_server.values.expressions import BadExpression, parse
from ncai_server.values.expressions.operands import as_scalar
from ncai_server.values.returns import has_own_convention
from ncai_server.values.scope import Scope
from ncai_server.values.target import NoValue, Target
from ncai_server.values.types import Kind, Type

_CLONES = (b".isra", b".constprop", b".part", b".argprom", b".specialized")


class Signature(NamedTuple):
    name: str
    address: int
    result: Type | None = None
    """None without debug information."""
    parameters: tuple[Type, ...] = ()
    variadic: bool = True
    is_rust: bool = False
    own_result: bool = False
    """The compiler has changed how, or whether, it returns its result."""
    own_arguments: bool = False


def signature_at(target: Target, address: int, name: str | None = None) -> Signature:
    """Of the function that has an instruction there."""
    module = target.modules.at(address)
    symbol = module.symbol_at(address - module.bias) if module else None
    name = name or (demangle(symbol.name) if symbol else f"the function at {address:#x}")
    scopes = module.debug.scopes_at(address - module.bias) if module and module.debug else []
    cloned = symbol is not None and any(mark in symbol.name for mark in _CLONES)
    # An assembler describes a function's extent, and nothing of its types.
    if not module or not scopes or scopes[0].language not in ("c", "cpp", "rust"):
        return Signature(name, address, own_arguments=cloned)
    die, reader = scopes[0], target.catalogue.reader(module)
    # An optimised copy leaves out the parameters that it has no use for.
    source = (die.origin if die.has_own(dw.AT_ABSTRACT_ORIGIN) else None) or die
    own_result = has_own_convention(module, die)
    return Signature(
        name,
        address,
        reader.type_of(die),
        tuple(reader.type_of(each, die.language) for each in _parameters(source)),
        variadic=any(child.tag == dw.TAG_UNSPECIFIED_PARAMETERS for child in source.children()),
        is_rust=die.language == "rust" and is_mangled(die.linkage_name or ""),
        own_result=own_result,
        own_arguments=own_result
        or cloned
        or (target.machine.abi.stack_arguments and _takes_registers(die)),
    )


def candidates(scope: Scope, text: str, resolve: Caller) -> list[Signature]:
    """What a name may mean, or the one function that any other expression points to."""
    target = scope.target
    target.refresh()
    found = lookup(target.modules, text.removeprefix("::"), call=resolve)
    found = [each for each in found if each.used and each.kind != "object"]
    near = scope.lookup(text) if text.isidentifier() else None
    if not found or (near is not None and near.type.kind is Kind.POINTER):
        return [_pointed_to(scope, text)]
    if found[0].kind == "resolver":
        raise RpcError(
            Code.NOT_AVAILABLE,
            f"{text} is an IFUNC that cannot be resolved here; run on, and try again",
        )
    own = {each.address: each for each in reversed(found) if each.module is found[0].module}
    if len({each.linkage_name for each in own.values()}) == 1:
        # Versions of one symbol, or static functions of several files: the frame's comes first.
        first = own.get(near.address or 0) if near is not None and not found[0].version else None
        chosen = first or found[0]
        return [signature_at(target, chosen.address, chosen.name)]
    return [
        signature_at(target, address, demangle(each.linkage_name, parameters=True))
        for address, each in sorted(own.items())
    ]


def _pointed_to(scope: Scope, text: str) -> Signature:
    target = scope.target
    try:
        pointer = as_scalar(parse(text).operand(scope))
    except BadExpression as error:
        if all(part.isidentifier() for part in text.partition("(")[0].split("::")):
            raise RpcError(
                Code.NOT_FOUND,
                f"there is no function `{text}`; one that is always inlined cannot be called",
            ) from None
        error.data["parameter"] = "function"
        raise
    if pointer.number is None:
        raise NoValue(pointer.why)
    if pointer.type.kind not in (Kind.POINTER, Kind.INT):
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"`{text}` is {pointer.type.name}, not a function")
    address = int(pointer.number) & target.address_mask
    regions = target.modules.view.regions()
    if not any(each.executable and each.start <= address < each.end for each in regions):
        raise RpcError(Code.INVALID_ADDRESS, f"`{text}` is {address:#x}, where there is no code")
    signature, declared = signature_at(target, address), pointer.type.target
    if signature.result is None and declared.kind is Kind.FUNCTION and declared.language:
        return signature._replace(result=declared.target)
    return signature


def _takes_registers(function: Die) -> bool:
    """Compilers pass arguments so to a function whose callers they all see."""
    entry = function.ranges()[0][0]
    places = [each.location_at(dw.AT_LOCATION, entry) for each in _parameters(function)]
    if any(ops and dw.OP_REG0 <= ops[0].code < dw.OP_REG0 + 8 for ops in places):
        return True
    # Nothing says where one comes that is not used.
    return bool(places) and not places[0] and not function.flag(dw.AT_EXTERNAL)


def _parameters(function: Die) -> Iterator[Die]:
    for child in function.children():
        if child.tag == dw.TAG_GNU_FORMAL_PARAMETER_PACK:
            yield from child.children()
        elif child.tag == dw.TAG_FORMAL_PARAMETER:
            yield child
