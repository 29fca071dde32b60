"""A value: a type, and where its bytes are. Nothing is read until it is asked for.

Reading raises `NoValue` (NOT_AVAILABLE) for what is optimised out and `Unreadable`
(INVALID_ADDRESS) for unmapped memory. Asking a type for what it cannot do, such as a member of an
integer, raises `Mismatch`.
"""

from __future__ import annotations

from ncai_protocol.errors import Code, RpcError
from ncai_server.values import floats, types
from ncai_server.values.storage import (
    OPTIMISED_OUT,
    Computed,
    ImplicitPointer,
    InMemory,
    Missing,
    Storage,
)
from ncai_server.values.target import UNKNOWABLE, NoValue, Target
from ncai_server.values.types import Kind, Member, Type

LARGEST_READ = 16 << 20


class Mismatch(RpcError):
    def __init__(self, problem: str) -> None:
        super().__init__(Code.BAD_EXPRESSION, problem)


class Value:
    __slots__ = ("address", "bit_size", "offset", "storage", "target", "type")

    def __init__(
        self,
        target: Target,
        type: Type,
        address: int | None,
        storage: Storage | None = None,
        offset: int = 0,
        bit_size: int | None = None,
    ) -> None:
        self.target = target
        self.type = type
        self.address = address
        """None unless it is whole bytes in one run of memory."""
        self.storage = storage
        """Where it is otherwise, from the bit at `offset`."""
        self.offset = offset
        self.bit_size = bit_size
        """Set for a bit field."""

    @staticmethod
    def at(target: Target, type: Type, address: int) -> Value:
        return Value(target, type, address & target.address_mask)

    @staticmethod
    def stored(
        target: Target, type: Type, storage: Storage, offset: int = 0, bit_size: int | None = None
    ) -> Value:
        storage, offset = storage.narrow(offset, bit_size or 8 * (type.size or 0))
        if isinstance(storage, InMemory) and bit_size is None and offset % 8 == 0:
            return Value.at(target, type, storage.address + offset // 8)
        return Value(target, type, None, storage, offset, bit_size)

    @staticmethod
    def missing(target: Target, type: Type, why: str) -> Value:
        return Value(target, type, None, Missing(why))

    @staticmethod
    def of_bytes(target: Target, type: Type, data: bytes) -> Value:
        return Value(target, type, None, Computed(data))

    @staticmethod
    def of_int(target: Target, type: Type, number: int) -> Value:
        """The number wraps around to fit."""
        size = type.size or 0
        data = (number & (1 << 8 * size) - 1).to_bytes(size, target.byte_order)
        return Value(target, type, None, Computed(data))

    @staticmethod
    def of_float(target: Target, type: Type, number: float) -> Value:
        data = floats.encode(floats.format_of(type), number, target.byte_order)
        return Value(target, type, None, Computed(data.ljust(type.size or 0, b"\0")))

    @staticmethod
    def of_string(target: Target, text: bytes) -> Value:
        """An array of `char`, with a closing NUL."""
        type = types.array_of(target.builtins["char"], len(text) + 1)
        return Value.of_bytes(target, type, text + b"\0")

    @property
    def unavailable(self) -> str | None:
        """Why none of it can be known. Parts of a value that is available may still not be."""
        if self.storage is None:
            return None
        if self.type.kind in (Kind.RECORD, Kind.ARRAY) and not isinstance(self.storage, Missing):
            return None
        try:
            self.storage.read(self.offset, 1, self.target.byte_order)
        except UNKNOWABLE as error:
            return error.why
        return None

    def to_bytes(self) -> bytes:
        if self.bit_size is not None:
            return Value.of_int(self.target, self.type, self.to_int()).to_bytes()
        size = self._size()
        if self.address is not None:
            return self.target.read(self.address, size)
        return self._bits(self._significant(size)).to_bytes(size, self.target.byte_order)

    def to_int(self) -> int:
        """Of an integer, boolean, enum or pointer."""
        type = self.type
        if self.address is not None:
            data = self.target.read(self.address, self._size())
            return int.from_bytes(data, self.target.byte_order, signed=type.signed)
        size = self.bit_size or 8 * self._size()
        bits = self._bits(size)
        return bits - (1 << size) if type.signed and size and bits >> size - 1 else bits

    def to_float(self) -> float:
        return floats.decode(floats.format_of(self.type), self.to_bytes(), self.target.byte_order)

    def to_number(self) -> int | float:
        """Of any scalar."""
        return self.to_float() if self.type.kind is Kind.FLOAT else self.to_int()

    def referent(self) -> Value:
        """What a C++ reference refers to; any other value is itself."""
        return self.dereference() if self.type.kind is Kind.REFERENCE else self

    def member(self, name: str) -> Value | None:
        """Looks in base classes, anonymous members and a Rust enum's current variant too."""
        value = self.referent()
        if value.type.kind is Kind.RECORD and value.type.layout.variants:
            variant = value.variant()
            held = value.field(variant)
            return held if variant.name == name else held.member(name)
        # rustc calls the fields of a tuple `__0`, `__1` and so on.
        path = types.path_to(value.type, f"__{name}" if name.isdigit() else name)
        for member in path or ():
            value = value.field(member)
        return value if path else None

    def base(self, type: Type) -> Value | None:
        """The part of an object that is of that base class."""
        value = self.referent()
        path = types.path_to_base(value.type, type)
        for member in path or ():
            value = value.field(member)
        return value if path else None

    def field(self, member: Member) -> Value:
        if member.locate is None:
            return self.part(member.type, member.bit_offset, member.bit_size)
        if self.address is None:
            return Value.missing(self.target, member.type, self.unavailable or OPTIMISED_OUT)
        try:
            return Value.at(self.target, member.type, member.locate(self.target, self.address))
        except UNKNOWABLE as error:
            return Value.missing(self.target, member.type, error.why)

    def variant(self) -> Member:
        """The current one of a Rust enum."""
        layout, tag = self.type.layout, None
        if (discriminant := layout.discriminant) is not None:
            tag = self.field(discriminant).to_int() % (1 << 8 * (discriminant.type.size or 0))
        for wanted in (tag, None):
            for variant in layout.variants:
                if variant.tag == wanted:
                    return variant.member
        raise NoValue(f"no variant has the discriminant {tag}")

    def element(self, index: int) -> Value:
        """Of an array, or at a pointer. As in C, memory beyond an array's end can be reached."""
        type, each = self.type.target, self.type.target.size
        if self.type.kind not in (Kind.ARRAY, Kind.POINTER):
            raise Mismatch(f"{self.type.name} has no elements")
        if each is None:
            raise Mismatch(f"the size of {type.name} is not known")
        if self.type.kind is Kind.POINTER:
            return self.dereference().part(type, 8 * each * index)
        if self.address is None and not 0 <= index < (self.type.count or 0):
            self._require_storage()
            raise Mismatch(f"{self.type.name} has no element {index}")
        return self.part(type, 8 * each * index)

    def part(self, type: Type, bit_offset: int, bit_size: int | None = None) -> Value:
        """Some of its bits, as another type."""
        if self.storage is not None:
            return Value.stored(self.target, type, self.storage, self.offset + bit_offset, bit_size)
        assert self.address is not None
        if bit_size is None and bit_offset % 8 == 0:
            return Value.at(self.target, type, self.address + bit_offset // 8)
        storage = InMemory(self.target, self.address)
        return Value(self.target, type, None, storage, bit_offset, bit_size)

    def dereference(self) -> Value:
        kind = self.type.kind
        if kind is Kind.ARRAY:
            return self.element(0)
        if kind not in (Kind.POINTER, Kind.REFERENCE):
            raise Mismatch(f"{self.type.name} is not a pointer")
        if isinstance(self.storage, ImplicitPointer):
            return self.storage.pointee().part(self.type.target, 8 * self.storage.offset)
        try:
            return Value(self.target, self.type.target, self.to_int())
        except NoValue as error:
            return Value.missing(self.target, self.type.target, error.why)

    def address_of(self) -> Value:
        value = self.referent()
        if value.address is None:
            value._require_storage()
            where = "is a bit field" if value.bit_size else "is not in memory"
            raise Mismatch(f"the value {where}, so it has no address")
        pointer = types.pointer_to(value.type, self.target.word_size)
        return Value.of_int(self.target, pointer, value.address)

    def write(self, data: bytes) -> None:
        """Takes the bytes of a value of this type. A bit field keeps as many bits as it has."""
        size = self._size()
        if len(data) != size:
            raise Mismatch(f"{self.type.name} has {size} bytes, not {len(data)}")
        if self.storage is None:
            assert self.address is not None
            self.target.write(self.address, data)
            return
        count = self.bit_size or self._significant(size)
        order = self.target.byte_order
        bits = int.from_bytes(data, order) & (1 << count) - 1
        self.storage.write(self.offset, count, bits, order)

    def _size(self) -> int:
        size = self.type.size
        if size is None:
            self._require_storage()
            raise Mismatch(f"the size of {self.type.name} is not known")
        if size > LARGEST_READ:
            raise RpcError(
                Code.LIMIT_EXCEEDED,
                f"{self.type.name} has {size} bytes, over the limit of {LARGEST_READ}",
            )
        return size

    def _significant(self, size: int) -> int:
        """In bits. An x87 register has no room for a `long double`'s padding."""
        return 8 * (floats.format_of(self.type).size if self.type.kind is Kind.FLOAT else size)

    def _bits(self, count: int) -> int:
        assert self.storage is not None
        return self.storage.read(self.offset, count, self.target.byte_order)

    def _require_storage(self) -> None:
        if isinstance(self.storage, Missing):
            raise NoValue(self.storage.why)
