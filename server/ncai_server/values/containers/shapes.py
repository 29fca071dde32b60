"""What a library's type amounts to, once its own bookkeeping is left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ncai_server.values import types
from ncai_server.values.target import NoValue
from ncai_server.values.types import Type
from ncai_server.values.value import Value

LONGEST_WALK = 1_000_000
"""The most nodes that are followed in one linked container."""

ABSURD_COUNT = 1 << 36


class Unfamiliar(Exception):
    """The type has a known name but not the known members, so it is shown as it is."""


class Corrupt(NoValue):
    def __init__(self, problem: str) -> None:
        super().__init__(f"not initialised, or corrupt: {problem}")


@dataclass(frozen=True, slots=True)
class Items:
    count: int
    at: Callable[[int], Value]
    keyed: bool = False
    """Whether each item is a pair of a key and a value."""
    is_text: bool = False
    """Whether they are the characters of a string, one after another in memory."""
    unique: bool = True
    """Whether a key names one item."""


class Owner(NamedTuple):
    """A smart pointer."""

    pointer: Value
    note: str = ""
    alive: bool = True


class Maybe(NamedTuple):
    """A wrapper that holds one value, or none."""

    value: Value | None
    empty: str = ""


Shape = Items | Owner | Maybe
Reader = Callable[[Value], Shape]


def reach(value: Value, *names: str) -> Value:
    for name in names:
        member = value.member(name)
        if member is None:
            raise Unfamiliar
        value = member
    return value


def argument(type: Type, index: int) -> Type:
    arguments = type.layout.arguments
    if index >= len(arguments) or arguments[index].size is None:
        raise Unfamiliar
    return arguments[index]


def size_of(type: Type) -> int:
    if type.size is None:
        raise Unfamiliar
    return type.size


def plausible(count: int) -> int:
    if not 0 <= count < ABSURD_COUNT:
        raise Corrupt(f"its length is {count}")
    return count


def run(pointer: Value, type: Type, count: int, is_text: bool = False) -> Items:
    """`count` values side by side, starting at `pointer`."""
    each = size_of(type)
    if not plausible(count):
        return Items(0, pointer.element, is_text=is_text)
    first = pointer.dereference()
    if first.address is not None and each:
        ends = (first.address, first.address + count * each - 1)
        if not all(pointer.target.read_some(end, 1) for end in ends):
            raise Corrupt(f"its {count} elements at {first.address:#x} are not in mapped memory")
    return Items(count, lambda index: first.part(type, 8 * each * index), is_text=is_text)


def walked(container: Value, type: Type, addresses: Iterator[int]) -> Callable[[int], Value]:
    """Remembers how far it has come, so that paging through a container walks it once."""
    found: list[int] = []
    seen: set[int] = set()
    failure: list[Exception] = []

    def advance() -> None:
        address = next(addresses, None)
        if address is None:
            raise Corrupt(f"it ends after {len(found)} elements")
        if address in seen:
            raise Corrupt(f"its links form a cycle after {len(found)} elements")
        seen.add(address)
        found.append(address)

    def at(index: int) -> Value:
        if index >= LONGEST_WALK:
            raise NoValue(f"only the first {LONGEST_WALK} elements of a linked container are read")
        while len(found) <= index:
            if failure:
                raise failure[0]
            try:
                advance()
            except Exception as error:
                failure.append(error)
        return Value.at(container.target, type, found[index])

    return at


def after_header(size: int, type: Type) -> int:
    """Where a node keeps its value, behind its links."""
    return size + -size % types.alignment_of(type)


def key_and_value(pair: Value) -> tuple[Value, Value]:
    members = [member for member in pair.type.members if not member.is_base]
    if len(members) != 2:
        raise NoValue(f"the debug information does not describe {pair.type.name}")
    # Rust may lay a tuple out in either order.
    key, value = sorted(members, key=lambda member: member.name)
    return pair.field(key), pair.field(value)
