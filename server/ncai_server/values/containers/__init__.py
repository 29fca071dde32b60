"""Strings, containers and smart pointers, read as what they stand for."""

from ncai_protocol.errors import Code, RpcError
from ncai_server.values.containers import libstdcxx, rust
from ncai_server.values.containers.shapes import (
    Items,
    Maybe,
    Owner,
    Reader,
    Shape,
    Unfamiliar,
    key_and_value,
)
from ncai_server.values.target import NoValue, Target
from ncai_server.values.types import SCALAR, Kind, Type
from ncai_server.values.value import Mismatch, Value

LONGEST_STRING = 1 << 20
"""The most bytes of a string that are read to compare it."""

_FIRST_READ = 256


def reader_for(type: Type) -> Reader | None:
    plain = type.plain
    if plain.kind is not Kind.RECORD:
        return None
    if plain.language == "rust":
        return rust.reader_for(plain)
    # A class nested in a template, such as an iterator, begins with the same name.
    return libstdcxx.READERS.get(plain.name.partition("<")[0]) if plain.name[-1:] == ">" else None


def shape_of(value: Value) -> Shape | None:
    """None for a type that is no more than its members."""
    reader = reader_for(value.type)
    if reader is None:
        return None
    try:
        return reader(value)
    except (Unfamiliar, Mismatch):
        return None


def length_of(value: Value) -> int | None:
    """Of an array, a container or a string object."""
    value = value.referent()
    shape = shape_of(value)
    return shape.count if isinstance(shape, Items) else value.type.count


def pointee(value: Value) -> Value | None:
    """What `*` makes of a smart pointer or an optional; None for any other type."""
    match shape_of(value.referent()):
        case Owner(pointer, _, alive):
            if not alive:
                raise NoValue("the object has been destroyed")
            return pointer.dereference()
        case Maybe(held, empty):
            if held is None:
                raise NoValue(f"it is {empty}")
            return held
    return None


def pointer_in(value: Value) -> Value | None:
    """A smart pointer as a plain one, to test or compare."""
    shape = shape_of(value.referent())
    return shape.pointer if isinstance(shape, Owner) else None


def subscript(value: Value, key: Value) -> Value | None:
    """`value[key]`: by key in a map, by position in any other container; None if it is neither."""
    value, key = value.referent(), key.referent()
    match shape_of(value):
        case Items(keyed=True) as items:
            return _find(items, key)
        case Items(count, at):
            index = _index(key)
            if not 0 <= index < count:
                raise Mismatch(f"index {index} is out of range: the length is {count}")
            return at(index)
        case Owner(pointer):
            return pointer.element(_index(key))
    return None


def _index(key: Value) -> int:
    if key.type.kind not in (Kind.INT, Kind.BOOL, Kind.ENUM):
        raise Mismatch(f"an index is an integer, not {key.type.name}")
    return key.to_int()


def _find(items: Items, key: Value) -> Value:
    wanted = comparable(key)
    if wanted is None:
        raise Mismatch(f"a key is a number or a string, not {key.type.name}")
    for index in range(items.count):
        candidate, value = key_and_value(items.at(index))
        if comparable(candidate) == wanted:
            return value
    raise Mismatch("the map has no such key")


def comparable(key: Value) -> int | float | bytes | None:
    if key.type.kind in SCALAR:
        return key.to_number()
    return string_of(key)


def string_of(value: Value, enough: int | None = None) -> bytes | None:
    """The bytes of a string of any kind, without a closing NUL; None if it is not a string.

    With `enough`, one that has more characters is cut short, and the rest is not read.
    """
    found = characters(value.referent(), LONGEST_STRING if enough is None else enough)
    if found is None:
        return None
    data, width, whole = found
    if not whole and enough is None:
        raise RpcError(
            Code.LIMIT_EXCEEDED, f"the string is longer than {LONGEST_STRING} characters"
        )
    return data if width == 1 else widened(data, width, value.target).encode()


def widened(data: bytes, width: int, target: Target) -> str:
    order = "le" if target.byte_order == "little" else "be"
    return data.decode(f"utf-{8 * width}-{order}", "backslashreplace")


def characters(value: Value, limit: int) -> tuple[bytes, int, bool] | None:
    """Up to `limit` characters, the size of each, and whether they are all there is."""
    type = value.type
    if type.kind in (Kind.POINTER, Kind.ARRAY) and type.language != "rust":
        is_text = type.target.is_character
        return _terminated(value, type.target.size or 1, limit) if is_text else None
    if type.kind is Kind.POINTER:
        value = value.dereference()
    shape = shape_of(value)
    if not isinstance(shape, Items) or not shape.is_text:
        return None
    if not shape.count:
        return b"", 1, True
    first = shape.at(0)
    width = first.type.size or 1
    return _bytes_from(first, min(shape.count, limit) * width), width, shape.count <= limit


def _bytes_from(first: Value, size: int) -> bytes:
    if first.address is not None:
        return first.target.read(first.address, size)
    assert first.storage is not None
    order = first.target.byte_order
    return first.storage.read(first.offset, 8 * size, order).to_bytes(size, order)


def _terminated(value: Value, width: int, limit: int) -> tuple[bytes, int, bool]:
    count = value.type.count if value.type.kind is Kind.ARRAY else None
    if count == 0 and value.address is None:
        return b"", width, True
    first = value.dereference()
    # An array of no length ends a struct, and goes on beyond it.
    most = width * min(count or limit + 1, limit + 1)
    data, size = b"", _FIRST_READ
    while len(data) < most:
        if first.address is None:
            chunk = _bytes_from(first.part(first.type, 8 * len(data)), width)
        else:
            chunk = value.target.read_some(first.address + len(data), min(size, most - len(data)))
            if len(chunk) < width:
                raise value.target.unreadable(first.address + len(data))
        end = _find_nul(chunk, width)
        if end >= 0:
            return data + chunk[:end], width, True
        data, size = data + chunk[: len(chunk) - len(chunk) % width], size * 4
    return data[: width * limit], width, len(data) <= width * limit


def _find_nul(data: bytes, width: int) -> int:
    end = data.find(bytes(width))
    while end > 0 and end % width:
        end = data.find(bytes(width), end + 1)
    return end
