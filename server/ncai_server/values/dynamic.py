"""The class that a C++ object really has, from its vtable."""

from ncai_server.symbols.names import demangle
from ncai_server.values.target import UNKNOWABLE
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

_VTABLE = b"_ZTV"
_DEEPEST_BASE = 32


def most_derived(value: Value) -> Value:
    """The whole object that `value` is a base of; otherwise `value` itself."""
    if not value.address or value.type.kind is not Kind.RECORD or not has_vtable(value.type):
        return value
    target = value.target
    try:
        vtable = target.word(value.address)
        module = target.modules.at(vtable)
        symbol = module.symbol_at(vtable - 1 - module.bias) if module else None
        if module is None or symbol is None or not symbol.name.startswith(_VTABLE):
            return value
        # The Itanium ABI puts the offset to the top of the object two words before the entries.
        top = value.address + target.word(vtable - 2 * target.word_size)
    except UNKNOWABLE:
        return value
    name = demangle(b"_Z" + symbol.name.removeprefix(_VTABLE))
    type = None if name == value.type.plain.name else target.catalogue.record_named(name, module)
    if type is None or type.name == value.type.plain.name:
        return value
    return Value.at(target, type, top)


def has_vtable(type: Type, depth: int = 0) -> bool:
    return depth < _DEEPEST_BASE and any(
        member.artificial or (member.is_base and has_vtable(member.type, depth + 1))
        for member in type.members
    )
