"""What a function has just returned, by the calling convention."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ncai_server.arch.abi import Abi, Leaf
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.names import is_mangled, without_arguments
from ncai_server.target.module import Module
from ncai_server.values import floats, in_registers, types
from ncai_server.values.scope import Scope
from ncai_server.values.storage import Computed, Missing, Part, Pieces
from ncai_server.values.target import NoValue, Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_CC_NORMAL, _CC_STDCALL = 1, 0xB1
_DEFAULTED_IN_CLASS = 1
# No convention puts more in registers.
_LARGEST_IN_REGISTERS = 64
_MOST_LEAVES = 512
_DEEPEST = 32
_OWN_CONVENTION = "the compiler has given this function a calling convention of its own"
_RUST_CONVENTION = "Rust's calling convention does not say where this type is returned"
ADDRESS_IS_LOST = "it was returned in memory, at an address that is no longer known"

_Place = tuple[int, int | None, int]
"""An offset in the value, a register, and a size, in bytes."""


def returned_value(scope: Scope, function: Die) -> Value | None:
    """In the innermost frame, just after the return. None if the function returns nothing."""
    module = _home(scope, function)
    declared = declared_result(scope.target, module, function) if module else None
    return result_of(scope, *declared) if isinstance(declared, tuple) else declared


def declared_result(
    target: Target, module: Module, function: Die
) -> tuple[Type, bool] | Value | None:
    """Its type and whether Rust's convention places it, or else a value that says why not."""
    type = target.catalogue.reader(module).type_of(function)
    if type.kind is Kind.VOID or (type.size == 0 and function.language == "rust"):
        return None
    if function.tag == dw.TAG_INLINED_SUBROUTINE:
        return Value.missing(target, type, "an inlined call has no fixed place for its result")
    if has_own_convention(module, function):
        return Value.missing(target, type, _OWN_CONVENTION)
    return type, function.language == "rust" and is_mangled(function.linkage_name or "")


def places_of(abi: Abi, type: Type, is_rust: bool) -> Sequence[_Place] | None:
    """Where a result of that type goes; None means in memory. Raises NoValue if it is unknown."""
    return (_by_rust if is_rust else _by_platform)(abi, type)


def result_of(scope: Scope, type: Type, is_rust: bool) -> Value:
    target = scope.target
    try:
        places = places_of(target.machine.abi, type, is_rust)
        if places is None:
            return Value.at(target, type, _address(scope))
        return Value.stored(target, type, _gathered(scope, places, type.kind is Kind.FLOAT))
    except NoValue as error:
        return Value.missing(target, type, error.why)


def _home(scope: Scope, function: Die) -> Module | None:
    first = scope.frame.module if scope.frame else None
    entry = next((low for low, high in function.ranges() if low < high), 0)
    for module in scope.target.catalogue.starting_with(first):
        is_there = module.has_code_at(module.bias + entry) and module.debug is not None
        if is_there and module.debug and function in module.debug.scopes_at(entry):
            return module
    return None


def has_own_convention(module: Module, function: Die) -> bool:
    """Such as not returning a result that no caller uses."""
    if function.number(dw.AT_CALLING_CONVENTION) not in (None, _CC_NORMAL, _CC_STDCALL):
        return True
    symbol = module.symbol_at(function.ranges()[0][0])
    return symbol is not None and b".isra" in symbol.name


def _address(scope: Scope) -> int:
    register = scope.target.machine.abi.returned_address
    data = scope.frame.register(register) if scope.frame and register is not None else None
    if data is None:
        raise NoValue(ADDRESS_IS_LOST)
    return int.from_bytes(data, scope.target.byte_order)


def _gathered(scope: Scope, places: Sequence[_Place], is_float: bool) -> Pieces:
    """A copy, which stays true when the thread runs on."""
    parts, position = [], 0
    for offset, register, size in places:
        data = scope.frame.register(register) if scope.frame and register is not None else None
        if data is None and register is not None:
            raise NoValue("its register cannot be read")
        if is_float and data and register is not None:
            data = in_registers.float_in(scope.target.machine, register, data, size)
        parts.append(Part(Missing("padding"), 0, 8 * (offset - position)))
        parts.append(Part(Computed((data or b"").ljust(size, b"\0")), 0, 8 * size))
        position = offset + size
    return Pieces(parts)


def _by_platform(abi: Abi, type: Type) -> Sequence[_Place] | None:
    size = type.size
    if size is None:
        raise NoValue(f"the size of {type.name} is not known")
    if isinstance(type.plain, types.Array) and size > abi.widest_vector:
        raise NoValue("where so wide a vector is returned depends on the compiler's options")
    if size > _LARGEST_IN_REGISTERS or is_passed_by_reference(type):
        return None
    if abi.records_in_memory and (type.kind is Kind.RECORD or _is_method_pointer(type)):
        return None
    leaves = list(islice(leaves_of(type, 0), _MOST_LEAVES))
    chunks = abi.returned(size, leaves, type.kind is Kind.COMPLEX)
    if chunks is None:
        return None
    places, offset = [], 0
    for register, length in chunks:
        places.append((offset, register, length))
        offset += length
    return places or [(0, None, size)]


def _is_method_pointer(type: Type) -> bool:
    return type.kind is Kind.OPAQUE and "::*)" in type.plain.name


def _by_rust(abi: Abi, type: Type) -> Sequence[_Place] | None:
    """What every release does alike: one or two scalars in registers, large values in memory."""
    scalars = _rust_scalars(type, 0)
    if scalars is not None and len(scalars) == 1 and min(scalars).size == 128:
        return _by_platform(abi, type)
    if scalars is not None and len(scalars) <= 2:
        if not abi.float_results or any(leaf.size > 64 for leaf in scalars):
            raise NoValue(_RUST_CONVENTION)
        integers, reals = iter(abi.integer_results), iter(abi.float_results)
        return [
            (leaf.offset // 8, next(reals if leaf.kind == "float" else integers), leaf.size // 8)
            for leaf in sorted(scalars)
        ]
    if (type.size or 0) > 16 and types.alignment_of(type) < 16:
        return None
    raise NoValue(_RUST_CONVENTION)


def _rust_scalars(type: Type, offset: int, depth: int = 0) -> set[Leaf] | None:
    """None if it is not made of scalars that are in the same places whatever it holds."""
    if type.size == 0:
        return set()
    if type.kind in types.SCALAR:
        return set(leaves_of(type, offset))
    if type.kind is not Kind.RECORD or type.is_union or depth > _DEEPEST:
        return None
    layout, found = type.layout, set()
    members = [*layout.members, *(variant.member for variant in layout.variants)]
    for member in members + ([layout.discriminant] if layout.discriminant else []):
        inner = _rust_scalars(member.type, offset + member.bit_offset, depth + 1)
        if inner is None:
            return None
        found |= inner
    return found if len({leaf.offset for leaf in found}) == len(found) else None


def leaves_of(type: Type, offset: int = 0, depth: int = 0) -> Iterator[Leaf]:
    plain, bits = type.plain, 8 * (type.size or 0)
    if depth > _DEEPEST:
        return
    if plain.kind is Kind.RECORD:
        for member in plain.members:
            if member.bit_size is None:
                yield from leaves_of(member.type, offset + member.bit_offset, depth + 1)
            elif member.bit_size:
                yield Leaf(offset + member.bit_offset, member.bit_size, "integer")
    elif isinstance(plain, types.Array) and not plain.is_vector:
        for index in range(min(plain.count or 0, _MOST_LEAVES)):
            yield from leaves_of(
                plain.target, offset + 8 * index * (plain.target.size or 0), depth + 1
            )
    elif plain.kind is Kind.COMPLEX:
        half = types.half_of(plain)
        yield from (*leaves_of(half, offset), *leaves_of(half, offset + bits // 2))
    else:
        aligned = (
            offset % (8 * min(types.alignment_of(plain), 8 if plain.kind is Kind.OPAQUE else 64))
            == 0
        )
        if plain.kind is Kind.FLOAT:
            is_x87 = floats.format_of(plain) is floats.X87
            yield Leaf(offset, bits, "extended" if is_x87 else "float", aligned)
        else:
            yield Leaf(offset, bits, "vector" if plain.kind is Kind.ARRAY else "integer", aligned)


def is_passed_by_reference(type: Type, depth: int = 0) -> bool:
    """A C++ object is, if copying or destroying it runs code. clang says so; GCC does not."""
    while type.kind is Kind.ARRAY:
        type = type.target
    die = type.layout.die
    if type.kind is not Kind.RECORD or type.language != "cpp" or depth > _DEEPEST:
        return False
    if die is None:
        return True
    if convention := die.number(dw.AT_CALLING_CONVENTION):
        return convention == dw.CC_PASS_BY_REFERENCE
    if any(
        m.artificial or m.locate or is_passed_by_reference(m.type, depth + 1) for m in type.members
    ):
        return True
    name = without_arguments(die.name or "")
    methods = [child for child in die.children() if child.tag == dw.TAG_SUBPROGRAM]
    copiers = [method for method in methods if method.name == name and _copies(method, die)]
    special = copiers + [method for method in methods if method.name == f"~{name}"]
    all_deleted = bool(copiers) and all(method.flag(dw.AT_DELETED) for method in copiers)
    return all_deleted or any(map(_is_user_provided, special))


def _is_user_provided(method: Die) -> bool:
    implicit = method.flag(dw.AT_ARTIFICIAL) or method.flag(dw.AT_DELETED)
    return not implicit and method.number(dw.AT_DEFAULTED) != _DEFAULTED_IN_CLASS


def _copies(constructor: Die, owner: Die) -> bool:
    parameters = [
        child
        for child in constructor.children()
        if child.tag == dw.TAG_FORMAL_PARAMETER and not child.flag(dw.AT_ARTIFICIAL)
    ]
    type = parameters[0].reference(dw.AT_TYPE) if len(parameters) == 1 else None
    if type is None or type.tag not in (dw.TAG_REFERENCE_TYPE, dw.TAG_RVALUE_REFERENCE_TYPE):
        return False
    for _ in range(_DEEPEST):
        type = type.reference(dw.AT_TYPE) if type else None
        if type == owner:
            return True
        if type is None or type.tag not in (
            dw.TAG_CONST_TYPE,
            dw.TAG_VOLATILE_TYPE,
            dw.TAG_TYPEDEF,
        ):
            break
    return False
