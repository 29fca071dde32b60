"""The types of Rust's standard library."""

from collections.abc import Iterator

from ncai_server.values import types
from ncai_server.values.containers.shapes import (
    Corrupt,
    Items,
    Maybe,
    Owner,
    Reader,
    Unfamiliar,
    argument,
    plausible,
    reach,
    run,
    size_of,
    walked,
)
from ncai_server.values.types import Kind
from ncai_server.values.value import Value

_DEEPEST_WRAPPING = 8
_CONTROL_BYTES = 4096
_TEXTS = ("&str", "&mut str", "*const str", "alloc::boxed::Box<str", "&std::path::Path")
_SLICES = ("&[", "&mut [", "*const [", "*mut [", "alloc::boxed::Box<[")


def _unwrapped(value: Value, *names: str) -> Value:
    """Each release of Rust wraps its pointers and counts in a different number of structs."""
    for _ in range(_DEEPEST_WRAPPING):
        if value.type.kind is not Kind.RECORD:
            return value
        inner = next(filter(None, map(value.member, names)), None)
        if inner is None:
            break
        value = inner
    raise Unfamiliar


def _pointer(value: Value) -> Value:
    return _unwrapped(value, "ptr", "inner", "pointer", "__0")


def _number(value: Value) -> int:
    return _unwrapped(value, "cap", "inner", "value", "v", "__0").to_int()


def _slice(value: Value) -> Items:
    data, length = reach(value, "data_ptr"), reach(value, "length").to_int()
    if value.type.plain.name.startswith(_TEXTS):
        return run(data, types.UNSIGNED_CHAR, length, is_text=True)
    # A pointer to a struct that ends in a slice has these members too.
    if not value.type.plain.name.startswith(_SLICES):
        raise Unfamiliar
    return run(data, data.type.target, length)


def _vector(value: Value) -> Items:
    return run(_pointer(reach(value, "buf")), argument(value.type, 0), reach(value, "len").to_int())


def _string(value: Value) -> Items:
    for _ in range(_DEEPEST_WRAPPING):
        if buffer := value.member("buf"):
            length = reach(value, "len").to_int()
            return run(_pointer(buffer), types.UNSIGNED_CHAR, length, is_text=True)
        value = value.member("vec") or reach(value, "inner")
    raise Unfamiliar


def _deque(value: Value) -> Items:
    buffer, head = reach(value, "buf"), reach(value, "head").to_int()
    capacity = _number(buffer)
    ring = run(_pointer(buffer), argument(value.type, 0), capacity)
    if tail := value.member("tail"):
        # Until Rust 1.67 the elements ran from `tail` to `head`.
        head, count = tail.to_int(), (head - tail.to_int()) % (capacity or 1)
    else:
        count = reach(value, "len").to_int()
    if count > capacity:
        raise Corrupt(f"its length is {count}")
    return Items(count, lambda index: ring.at((head + index) % capacity))


def _hash_map(value: Value) -> Items:
    return _table(reach(value, "base", "table"))


def _hash_set(value: Value) -> Items:
    pairs = _table(reach(value, "base", "map", "table"))
    return Items(pairs.count, lambda index: reach(pairs.at(index), "__0"))


def _table(table: Value) -> Items:
    """The buckets grow downwards from the control bytes, whose top bit is clear if one is full."""
    type, inner = argument(table.type, 0), reach(table, "table")
    control, each = _pointer(reach(inner, "ctrl")).to_int(), size_of(type)
    buckets = plausible(reach(inner, "bucket_mask").to_int() + 1)
    count = reach(inner, "items").to_int()
    if count > buckets or buckets & buckets - 1:
        raise Corrupt(f"it has {count} elements in {buckets} buckets")

    def full() -> Iterator[int]:
        for start in range(0, buckets, _CONTROL_BYTES):
            states = table.target.read(control + start, min(_CONTROL_BYTES, buckets - start))
            yield from (control - (n + 1) * each for n, s in enumerate(states, start) if s < 0x80)

    return Items(count, walked(table, type, full()), keyed=True)


def _counted(value: Value) -> Owner:
    box = _pointer(reach(value, "ptr")).dereference()
    strong, weak = _number(reach(box, "strong")), _number(reach(box, "weak"))
    held = box.member("value") or reach(box, "data")
    if held.address is None:
        raise Unfamiliar
    return Owner(held.address_of(), f"strong {strong}, weak {weak - 1}")


def _cell(value: Value) -> Maybe:
    return Maybe(reach(value, "value", "value"))


READERS: dict[str, Reader] = {
    "alloc::string::String": _string,
    "std::ffi::os_str::OsString": _string,
    "std::path::PathBuf": _string,
    "alloc::vec::Vec": _vector,
    "alloc::collections::vec_deque::VecDeque": _deque,
    "std::collections::hash::map::HashMap": _hash_map,
    "std::collections::hash::set::HashSet": _hash_set,
    "alloc::rc::Rc": _counted,
    "alloc::sync::Arc": _counted,
    "core::cell::Cell": _cell,
    "core::cell::RefCell": _cell,
}


def reader_for(type: types.Type) -> Reader | None:
    if [member.name for member in type.members] == ["data_ptr", "length"]:
        return _slice
    return READERS.get(type.name.partition("<")[0])
