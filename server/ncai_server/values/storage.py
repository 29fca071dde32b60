"""Where a value lives when that is not one run of memory: in registers, in pieces, or nowhere.

Offsets and sizes are in bits, as DWARF counts them: from the least significant of the
first byte on a little-endian CPU, and from the most significant on a big-endian one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.registers import ByteOrder
from ncai_server.values.target import NoValue, Target

if TYPE_CHECKING:
    from ncai_server.values.value import Value

OPTIMISED_OUT = "optimised out"


class Registers(Protocol):
    def register(self, dwarf: int, /) -> bytes | None: ...
    def is_kept(self, dwarf: int, /) -> bool: ...
    def write_register(self, dwarf: int, data: bytes, /) -> None: ...


class Storage:
    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        raise NotImplementedError

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        raise RpcError(
            Code.ILLEGAL_ARGUMENT, "the value is computed, not stored, so it cannot be assigned"
        )

    def write(self, offset: int, size: int, bits: int, order: ByteOrder) -> None:
        self.check_writable(offset, size, order)

    def narrow(self, offset: int, size: int) -> tuple[Storage, int]:
        """The simplest storage that holds all those bits, and where they are in it."""
        return self, offset


@dataclass(slots=True)
class Missing(Storage):
    why: str = OPTIMISED_OUT

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        raise NoValue(self.why)

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        raise NoValue(self.why)


@dataclass(slots=True)
class Computed(Storage):
    data: bytes

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        return _extract(self.data, offset, size, order)


@dataclass(slots=True)
class Managed(Computed):
    """A pointer that stands for the Python object at it: an item, or a variable of Python code."""

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        raise RpcError(
            Code.ILLEGAL_ARGUMENT,
            "Python's variables, items and attributes are read-only: "
            "an assignment would have to count references",
        )


@dataclass(slots=True)
class InMemory(Storage):
    target: Target
    address: int

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        return _extract(self.target.read(*self._span(offset, size)), offset % 8, size, order)

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        self.read(offset, size, order)

    def write(self, offset: int, size: int, bits: int, order: ByteOrder) -> None:
        address, length = self._span(offset, size)
        old = self.target.read(address, length)
        self.target.write(address, _replace(old, offset % 8, size, bits, order))

    def _span(self, offset: int, size: int) -> tuple[int, int]:
        return self.address + offset // 8, (offset % 8 + size + 7) // 8


@dataclass(slots=True)
class InRegister(Storage):
    registers: Registers
    number: int

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        return _extract(self._contents(order), offset, size, order)

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        self.read(offset, size, order)

    def write(self, offset: int, size: int, bits: int, order: ByteOrder) -> None:
        old = self._contents(order)
        new = _replace(old.ljust((offset + size + 7) // 8, b"\0"), offset, size, bits, order)
        self._store(new[: len(old)], order)

    def _store(self, data: bytes, order: ByteOrder) -> None:
        self.registers.write_register(self.number, data)

    def _contents(self, order: ByteOrder) -> bytes:
        data = self.registers.register(self.number)
        if data is None and self.registers.is_kept(self.number):
            raise NoValue("it is in a register whose contents were not recorded")
        if data is None:
            raise NoValue(f"{OPTIMISED_OUT}: it was in a register that the call did not save")
        # An x87 register has the ten bytes that matter of a `long double`'s sixteen.
        return data


@dataclass(slots=True)
class ImplicitPointer(Storage):
    """A pointer that the compiler did away with, although it can say what it pointed to."""

    pointee: Callable[[], Value]
    offset: int

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        raise NoValue(f"{OPTIMISED_OUT}, but what it points to is known")


@dataclass(slots=True)
class Part:
    storage: Storage
    offset: int
    size: int


@dataclass(slots=True)
class Pieces(Storage):
    parts: Sequence[Part]

    def read(self, offset: int, size: int, order: ByteOrder) -> int:
        bits = 0
        for storage, start, length, place in self.overlaps(offset, size):
            bits |= storage.read(start, length, order) << _shift(size, place, length, order)
        return bits

    def check_writable(self, offset: int, size: int, order: ByteOrder) -> None:
        for storage, start, length, _ in self.overlaps(offset, size):
            storage.check_writable(start, length, order)

    def write(self, offset: int, size: int, bits: int, order: ByteOrder) -> None:
        self.check_writable(offset, size, order)
        for storage, start, length, place in self.overlaps(offset, size):
            own = bits >> _shift(size, place, length, order) & (1 << length) - 1
            storage.write(start, length, own, order)

    def narrow(self, offset: int, size: int) -> tuple[Storage, int]:
        overlaps = list(self.overlaps(offset, size))
        if len(overlaps) == 1 or (overlaps and all(type(o[0]) is Missing for o in overlaps)):
            return overlaps[0][0], overlaps[0][1]
        return self, offset

    def overlaps(self, offset: int, size: int) -> Iterator[tuple[Storage, int, int, int]]:
        """Of each part in that range: its storage, its bits there, and their place in the range."""
        position, end = 0, offset + size
        for part in self.parts:
            low, high = max(position, offset), min(position + part.size, end)
            if low < high:
                yield part.storage, part.offset + low - position, high - low, low - offset
            position += part.size
        if position < end:
            low = max(position, offset)
            yield Missing(), 0, end - low, low - offset


def _shift(total: int, offset: int, size: int, order: ByteOrder) -> int:
    """How far some of a number's `total` bits are from its least significant."""
    return offset if order == "little" else total - offset - size


def _extract(data: bytes, offset: int, size: int, order: ByteOrder) -> int:
    if offset < 0 or offset + size > 8 * len(data):
        raise NoValue("its location is smaller than its type")
    shift = _shift(8 * len(data), offset, size, order)
    return int.from_bytes(data, order) >> shift & (1 << size) - 1


def _replace(data: bytes, offset: int, size: int, bits: int, order: ByteOrder) -> bytes:
    shift = _shift(8 * len(data), offset, size, order)
    mask = (1 << size) - 1 << shift
    merged = int.from_bytes(data, order) & ~mask | bits << shift & mask
    return merged.to_bytes(len(data), order)
