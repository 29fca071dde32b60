"""Where a value will be when a probe runs.

These are more kinds of the interpreter's `Storage`, so its `Value` finds members, elements and
pieces in them as in any other. Only reading differs: it gives a node, and not a number.
"""

from dataclasses import dataclass

from ncai_server.arch import ir
from ncai_server.arch.registers import ByteOrder
from ncai_server.symbols.table import OBJECT
from ncai_server.values import storage, types
from ncai_server.values.compiling import nodes
from ncai_server.values.expressions.operands import domain_of
from ncai_server.values.storage import Storage
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

EITHER = types.pointer_to(types.Basic("either branch's type", Kind.RECORD, None))
"""The type of a `?:` between unlike pointers, which the interpreter takes from the branch."""


class _Future(Storage):
    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        raise ir.UnfitError("what it means depends on the data")


@dataclass(slots=True)
class Memory(_Future):
    address: ir.Node
    checked: bool


@dataclass(slots=True)
class Held(_Future):
    """The low `bits` of a word."""

    word: ir.Node
    bits: int = 64


@dataclass(slots=True)
class Unknown(_Future):
    """The interpreter may find it, but compiled code cannot."""

    why: str


def at(target: Target, type: Type, address: ir.Node, checked: bool = True) -> Value:
    return Value(target, type, None, Memory(address, checked))


def memory_of(value: Value) -> Memory | None:
    """If it is whole bytes in one run of memory."""
    place = value.storage
    if not isinstance(place, Memory) or value.bit_size or value.offset % 8:
        return None
    return Memory(nodes.add(place.address, value.offset // 8), place.checked)


def read(value: Value, offset: int, size: int) -> ir.Node:
    """Up to 64 of its bits, extended with zeros."""
    assert value.storage is not None
    return _bits(value.storage, value.offset + offset, size)


def bits_of(type: Type) -> int:
    bits = domain_of(type).bits
    if bits > 64 or (type.kind is Kind.FLOAT and bits < 32):
        raise ir.UnfitError(f"a probe cannot compute with {type.name}")
    return bits


def contents(value: Value) -> ir.Node:
    """Of a scalar or a reference."""
    bits = value.bit_size or bits_of(value.type)
    if bits > 64:
        raise ir.UnfitError(f"a probe cannot compute with {value.type.name}")
    signed = value.type.signed and value.type.kind is not Kind.FLOAT
    return nodes.extend(read(value, 0, bits), bits, signed)


def referent(value: Value) -> Value:
    return pointee(value) if value.type.kind is Kind.REFERENCE else value


def pointee(pointer: Value) -> Value:
    if pointer.type is EITHER:
        raise ir.UnfitError("the branches of `?:` have different types")
    if isinstance(pointer.storage, storage.ImplicitPointer):
        return pointer.dereference()
    target, address = pointer.target, contents(pointer)
    if isinstance(address, ir.Const) and pointer.type.target.kind is not Kind.FUNCTION:
        module = target.modules.at(address.value)
        symbol = module.symbol_at(address.value - module.bias) if module else None
        if module and symbol and module.has_code_at(address.value) and symbol.type != OBJECT:
            raise ir.UnfitError("it reads code, where a probe would see traps and jumps")
    return at(target, pointer.type.target, address)


def prerequisite(value: Value) -> ir.Node:
    """What the interpreter has read, and may have failed to, by the time that it has the value."""
    match value.storage:
        case Memory(node) | Held(node):
            return node
    return ir.TRUE


def _bits(place: Storage, offset: int, size: int) -> ir.Node:
    match place:
        case Memory():
            return _loaded(place, offset, size)
        case Held(word, bits):
            if not 0 <= offset <= bits - size:
                raise ir.UnfitError("it is beyond the part of a register that a probe can read")
            return nodes.extend(nodes.binary("shr", word, offset), size, signed=False)
        case storage.Pieces():
            return nodes.joined(
                (_bits(part, start, length), position)
                for part, start, length, position in place.overlaps(offset, size)
            )
        case Unknown(why):
            raise ir.UnfitError(why)
    return ir.Const(place.read(offset, size, "little"))


def _loaded(place: Memory, offset: int, size: int) -> ir.Node:
    """Touches no byte that has none of the bits."""
    parts, done = [], 0
    while done < size:
        start, skipped = divmod(offset + done, 8)
        span = (skipped + size - done + 7) // 8
        width = 1 << min(span, 8).bit_length() - 1
        count = min(8 * width - skipped, size - done)
        word = ir.Load(nodes.add(place.address, start), width, place.checked)
        parts.append((nodes.extend(nodes.binary("shr", word, skipped), count, False), done))
        done += count
    return nodes.joined(parts)
