"""Types, as the rest of the server sees them, whatever described them.

Typedefs and qualifiers keep their spelling and answer every other question as the type beneath
them does, so code that only computes can go by `kind` and never strip anything.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ncai_server.arch.abi import LongDouble
    from ncai_server.symbols.dwarf.die import Die
    from ncai_server.values.target import Target


class Kind(Enum):
    VOID = auto()
    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    COMPLEX = auto()
    ENUM = auto()
    POINTER = auto()
    REFERENCE = auto()
    ARRAY = auto()
    RECORD = auto()
    """A struct, class or union, or a Rust tuple or enum with data."""
    FUNCTION = auto()
    OPAQUE = auto()
    """Only bytes: a pointer to a member, a decimal float, a symbol without debug information."""


INTEGRAL = frozenset({Kind.BOOL, Kind.INT, Kind.ENUM})
SCALAR = INTEGRAL | {Kind.FLOAT, Kind.POINTER}


class Member(NamedTuple):
    name: str
    """Empty for an anonymous struct or union; for a base class, that of its type."""
    type: Type
    bit_offset: int
    bit_size: int | None = None
    """Set for a bit field."""
    is_base: bool = False
    artificial: bool = False
    """The compiler added it, as it does a vtable pointer."""
    locate: Callable[[Target, int], int] | None = None
    """For a virtual base: from the address of an object, that of the base in it."""


class Variant(NamedTuple):
    tag: int | None
    """None for the one that holds when no other does."""
    member: Member


class Layout(NamedTuple):
    size: int | None
    """None if the type is only declared."""
    members: Sequence[Member] = ()
    arguments: Sequence[Type] = ()
    """The template arguments that are types."""
    discriminant: Member | None = None
    variants: Sequence[Variant] = ()
    die: Die | None = None
    alignment: int = 1
    """What the source asks for, beyond what the members need."""


class Type:
    """Never changed once made. `name` is its spelling in its own language."""

    kind = Kind.VOID
    signed = False
    is_character = False
    is_union = False
    language: str | None = None
    count: int | None = None
    """An array's length, if that is known."""
    enumerators: Sequence[tuple[str, int]] = ()
    long_double: LongDouble = "x87"
    """For a plain floating type that is wider than a double, its CPU's format for such."""
    alignment: int | None = None
    """Of a plain scalar, if its size does not give it."""

    def __init__(self, name: str, size: int | None) -> None:
        self.label = name
        self._size = size

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @cached_property
    def name(self) -> str:
        return self.declare("")

    @property
    def size(self) -> int | None:
        return self._size

    @property
    def plain(self) -> Type:
        """Without typedefs and qualifiers."""
        return self

    @property
    def target(self) -> Type:
        """What it points or refers to, holds or returns."""
        return VOID

    @property
    def layout(self) -> Layout:
        return Layout(self.size)

    @property
    def members(self) -> Sequence[Member]:
        return self.layout.members

    def declare(self, declarator: str) -> str:
        """C spells a type inside out, around the place where a variable's name would be."""
        return f"{self.label} {declarator}".rstrip()


class Basic(Type):
    def __init__(
        self, name: str, kind: Kind, size: int | None, signed: bool = False, character: bool = False
    ) -> None:
        super().__init__(name, size)
        self.kind, self.signed, self.is_character = kind, signed, character


class Enumeration(Type):
    kind = Kind.ENUM

    def __init__(
        self,
        name: str,
        size: int,
        signed: bool,
        enumerators: Sequence[tuple[str, int]],
        scope: str = "",
    ) -> None:
        super().__init__(name, size)
        self.signed, self.enumerators = signed, enumerators
        self.scope = scope
        """What precedes an enumerator's name, such as `Colour::`."""


class Alias(Type):
    """A typedef, or a type that its language spells in its own way."""

    def __init__(self, name: str, beneath: Type) -> None:
        super().__init__(name, None)
        self.beneath = beneath
        self._plain = plain = beneath.plain
        self.kind, self.signed, self.count = plain.kind, plain.signed, plain.count
        self.is_character, self.is_union = beneath.is_character, plain.is_union
        self.enumerators, self.language = plain.enumerators, plain.language
        if name.rpartition("::")[2] in ("wchar_t", "int8_t", "uint8_t"):
            self.is_character = name == "wchar_t"

    @property
    def size(self) -> int | None:
        return self._plain.size

    @property
    def plain(self) -> Type:
        return self._plain

    @property
    def target(self) -> Type:
        return self._plain.target

    @property
    def layout(self) -> Layout:
        return self._plain.layout


class Qualified(Alias):
    """`name` is the qualifier, such as `const`."""

    def declare(self, declarator: str) -> str:
        core = self.beneath
        while isinstance(core, Qualified):
            core = core.beneath
        if isinstance(core, Pointer):
            return self.beneath.declare(f" {self.label} {declarator.lstrip()}".rstrip())
        spelt = self.beneath.declare(declarator)
        # GCC qualifies both an array and its elements.
        return spelt if spelt.startswith(f"{self.label} ") else f"{self.label} {spelt}"


class Pointer(Type):
    """Also a C++ reference, whose `sigil` is `&` or `&&`."""

    def __init__(self, target: Type, size: int, sigil: str = "*") -> None:
        super().__init__(sigil, size)
        self.kind = Kind.POINTER if sigil == "*" else Kind.REFERENCE
        self._target = target

    @property
    def target(self) -> Type:
        return self._target

    def declare(self, declarator: str) -> str:
        inner, core = self.label + declarator, self._target
        while isinstance(core, Qualified):
            core = core.beneath
        return self._target.declare(f"({inner})" if isinstance(core, Array | Function) else inner)


class Array(Type):
    kind = Kind.ARRAY

    def __init__(
        self, element: Type, count: int | None, bound: Die | None = None, is_vector: bool = False
    ) -> None:
        super().__init__("", None)
        self._element, self.count, self.is_vector = element, count, is_vector
        self.bound = bound
        """If its length is only known in a frame, the subrange that says how to find it."""

    @property
    def size(self) -> int | None:
        each = self._element.size
        return None if each is None or self.count is None else each * self.count

    @property
    def target(self) -> Type:
        return self._element

    def declare(self, declarator: str) -> str:
        if self.language == "rust":
            return f"[{self._element.name}; {self.count}] {declarator}".rstrip()
        return self._element.declare(f"{declarator}[{'' if self.count is None else self.count}]")


class Function(Type):
    kind = Kind.FUNCTION

    def __init__(self, result: Type, parameters: Sequence[str] = ()) -> None:
        super().__init__("", None)
        self._result, self._parameters = result, parameters

    @property
    def target(self) -> Type:
        return self._result

    def declare(self, declarator: str) -> str:
        return self._result.declare(f"{declarator}({', '.join(self._parameters)})")


class Record(Type):
    """Its members are read when first needed, which is also what lets types refer to themselves."""

    kind = Kind.RECORD

    def __init__(self, name: str, read: Callable[[], Layout], is_union: bool = False) -> None:
        super().__init__(name, None)
        self._read, self.is_union = read, is_union
        self.paths: dict[str, Sequence[Member] | None] = {}
        """What `path_to` has found."""

    @property
    def size(self) -> int | None:
        return self.layout.size

    @cached_property
    def layout(self) -> Layout:
        return self._read()


_DEEPEST_BASE = 64


def path_to(type: Type, name: str) -> Sequence[Member] | None:
    """The anonymous members and bases that lead to a member, and that member."""
    record = type.plain
    if not isinstance(record, Record):
        return None
    if name not in record.paths:
        record.paths[name] = _search(record, lambda member: member.name == name)
    return record.paths[name]


def path_to_base(type: Type, base: Type) -> Sequence[Member] | None:
    wanted = base.plain.name
    return _search(type, lambda member: member.is_base and member.type.plain.name == wanted)


def _search(type: Type, wanted: Callable[[Member], bool]) -> Sequence[Member] | None:
    """Breadth first, so that a class's own member hides that of a base."""
    level: list[tuple[tuple[Member, ...], Type]] = [((), type)]
    seen = {type.plain}
    for _ in range(_DEEPEST_BASE):
        below = []
        for path, record in level:
            for member in record.members:
                if wanted(member):
                    return (*path, member)
                if (member.is_base or not member.name) and member.type.plain not in seen:
                    seen.add(member.type.plain)
                    below.append(((*path, member), member.type))
        if not (level := below):
            break
    return None


def alignment_of(type: Type, depth: int = 0) -> int:
    plain = type.plain
    if depth > _DEEPEST_BASE:
        return 1
    if plain.kind is Kind.RECORD:
        inner = (alignment_of(member.type, depth + 1) for member in plain.members)
        return max(plain.layout.alignment, max(inner, default=1))
    if isinstance(plain, Array) and not plain.is_vector:
        return alignment_of(plain.target, depth + 1)
    size = (plain.size or 1) // (2 if plain.kind is Kind.COMPLEX else 1)
    return plain.alignment or size & -size or 1


def half_of(complex: Type) -> Type:
    half = Basic(complex.plain.name, Kind.FLOAT, (complex.size or 0) // 2)
    half.long_double, half.alignment = complex.plain.long_double, complex.plain.alignment
    return half


def pointer_to(target: Type, word_size: int = 8) -> Type:
    return Pointer(target, word_size)


def array_of(element: Type, count: int | None) -> Type:
    return Array(element, count)


VOID = Type("void", None)
BOOL = Basic("bool", Kind.BOOL, 1)
CHAR = Basic("char", Kind.INT, 1, signed=True, character=True)
SIGNED_CHAR = Basic("signed char", Kind.INT, 1, signed=True, character=True)
UNSIGNED_CHAR = Basic("unsigned char", Kind.INT, 1, character=True)
SHORT = Basic("short", Kind.INT, 2, signed=True)
UNSIGNED_SHORT = Basic("unsigned short", Kind.INT, 2)
INT = Basic("int", Kind.INT, 4, signed=True)
UNSIGNED_INT = Basic("unsigned int", Kind.INT, 4)
LONG = Basic("long", Kind.INT, 8, signed=True)
UNSIGNED_LONG = Basic("unsigned long", Kind.INT, 8)
LONG_LONG = Basic("long long", Kind.INT, 8, signed=True)
UNSIGNED_LONG_LONG = Basic("unsigned long long", Kind.INT, 8)
INT128 = Basic("__int128", Kind.INT, 16, signed=True)
UNSIGNED_INT128 = Basic("unsigned __int128", Kind.INT, 16)
FLOAT = Basic("float", Kind.FLOAT, 4, signed=True)
DOUBLE = Basic("double", Kind.FLOAT, 8, signed=True)
LONG_DOUBLE = Basic("long double", Kind.FLOAT, 16, signed=True)

_SIGNED = {1: SIGNED_CHAR, 2: SHORT, 4: INT, 8: LONG, 16: INT128}
_UNSIGNED = {
    1: UNSIGNED_CHAR,
    2: UNSIGNED_SHORT,
    4: UNSIGNED_INT,
    8: UNSIGNED_LONG,
    16: UNSIGNED_INT128,
}


def integer(size: int, signed: bool) -> Type:
    """C's integer type of 1, 2, 4, 8 or 16 bytes."""
    return (_SIGNED if signed else _UNSIGNED)[size]


def _builtins() -> dict[str, Type]:
    types: list[Type] = [VOID, BOOL, CHAR, LONG_LONG, UNSIGNED_LONG_LONG]
    types += [FLOAT, DOUBLE, LONG_DOUBLE, *_SIGNED.values(), *_UNSIGNED.values()]
    types += [Alias(name, UNSIGNED_LONG) for name in ("size_t", "uintptr_t")]
    types += [Alias(name, LONG) for name in ("ssize_t", "intptr_t", "ptrdiff_t")]
    for size in (1, 2, 4, 8):
        types.append(Alias(f"int{size * 8}_t", _SIGNED[size]))
        types.append(Alias(f"uint{size * 8}_t", _UNSIGNED[size]))
    return {type.name: type for type in types} | {"_Bool": BOOL, "unsigned": UNSIGNED_INT}


BUILTINS = _builtins()
"""By name, the types that an expression can use without debug information, as x86-64 has them.

A target's own are its `builtins`.
"""
