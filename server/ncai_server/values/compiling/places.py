"""Where a value will be when a probe runs.

These are more kinds of the interpreter's `Storage`, so its `Value` finds members, elements and
pieces in them as in any other. Only reading differs: it gives a node, and not a number.
"""

from dataclasses import dataclass

from ncai_server.arch import ir
from ncai_server.arch.registers import ByteOrder
from ncai_server.values import storage
from ncai_server.values.compiling import nodes
from ncai_server.values.storage import Storage
from ncai_server.values.target import Target
from ncai_server.values.types import Type
from ncai_server.values.value import Value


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


def prerequisite(value: Value) -> ir.Node:
    """What the interpreter has read, and may have failed to, by the time that it has the value."""
    return value.storage.address if isinstance(value.storage, Memory) else ir.TRUE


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
