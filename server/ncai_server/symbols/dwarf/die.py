"""Debugging information entries."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_uint64, c_void_p

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw, operations
from ncai_server.symbols.dwarf.libdw import RawAttribute, RawDie
from ncai_server.symbols.dwarf.operations import Location, Ops
from ncai_server.text import decode

_DIE, _ATTRIBUTE, _WORD = POINTER(RawDie), POINTER(RawAttribute), POINTER(c_uint64)
_dw = libdw.Functions(
    dwarf_tag=(c_int, _DIE),
    dwarf_child=(c_int, _DIE, _DIE),
    dwarf_siblingof=(c_int, _DIE, _DIE),
    dwarf_diecu=(c_void_p, _DIE, _DIE, c_void_p, c_void_p),
    dwarf_dieoffset=(c_uint64, _DIE),
    dwarf_cuoffset=(c_uint64, _DIE),
    dwarf_attr=(c_void_p, _DIE, c_uint, _ATTRIBUTE),
    dwarf_attr_integrate=(c_void_p, _DIE, c_uint, _ATTRIBUTE),
    dwarf_formstring=(c_char_p, _ATTRIBUTE),
    dwarf_formudata=(c_int, _ATTRIBUTE, _WORD),
    dwarf_formsdata=(c_int, _ATTRIBUTE, POINTER(c_int64)),
    dwarf_formaddr=(c_int, _ATTRIBUTE, _WORD),
    dwarf_formflag=(c_int, _ATTRIBUTE, POINTER(c_bool)),
    dwarf_formref_die=(c_void_p, _ATTRIBUTE, _DIE),
    dwarf_ranges=(c_ssize_t, _DIE, c_ssize_t, _WORD, _WORD, _WORD),
)

_LANGUAGES = {
    **dict.fromkeys((0x01, 0x02, 0x0C, 0x1D, 0x2C), "c"),
    **dict.fromkeys((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B), "cpp"),
    0x0B: "java",
    0x16: "go",
    0x1C: "rust",
}
_NOT_INHERITED = frozenset({dw.AT_DECLARATION, dw.AT_SIBLING, dw.AT_INLINE})
_LONGEST_CHAIN = 16


class Forest:
    """What the entries of one module share. It keeps libdw's handles alive for them."""

    def __init__(self, *owners: object, has_supplement: bool = False) -> None:
        self._owners = owners
        self.has_supplement = has_supplement
        """libdw looks for the target of DWARF 5's `ref_sup4` in the wrong file. With those about,
        it must not be left to follow references on its own."""
        self.children: dict[int, array[int]] = {}
        self.languages: dict[int, str | None] = {}


class Die:
    """An attribute that an entry lacks is taken from its abstract origin or its specification.

    One that is absent, corrupt or of another class reads as None.
    """

    __slots__ = ("forest", "key", "raw", "tag")

    def __init__(self, forest: Forest, raw: RawDie) -> None:
        self.forest = forest
        self.raw = raw
        self.key: int = raw.addr
        """Where it is in the tracer's memory, which is unique across files and in file order."""
        self.tag: int = _dw.dwarf_tag(raw)

    def __hash__(self) -> int:
        return self.key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Die) and other.key == self.key

    def __repr__(self) -> str:
        return f"<Die {self.offset:#x} tag {self.tag:#x} {self.name}>"

    @property
    def offset(self) -> int:
        return int(_dw.dwarf_dieoffset(self.raw))

    @property
    def offset_in_unit(self) -> int:
        return int(_dw.dwarf_cuoffset(self.raw))

    @property
    def name(self) -> str | None:
        return self.string(dw.AT_NAME)

    @property
    def linkage_name(self) -> str | None:
        return self.string(dw.AT_LINKAGE_NAME) or self.string(dw.AT_MIPS_LINKAGE_NAME)

    @property
    def unit(self) -> Die:
        raw = RawDie()
        return self._wrap(raw) if _dw.dwarf_diecu(self.raw, raw, None, None) else self

    @property
    def language(self) -> str | None:
        """As the protocol spells it. The units that dwz shares out have none."""
        languages, unit = self.forest.languages, self.raw.cu
        if unit not in languages:
            languages[unit] = _LANGUAGES.get(self.unit.number(dw.AT_LANGUAGE) or 0)
        return languages[unit]

    def children(self) -> Iterator[Die]:
        unit = self.raw.cu
        return (Die(self.forest, RawDie(key, unit)) for key in self._child_keys())

    def descendants(self, enter: Callable[[Die], bool] = lambda _: True) -> Iterator[Die]:
        pending = [self]
        while pending:
            for child in pending.pop().children():
                yield child
                if enter(child):
                    pending.append(child)

    @property
    def parent(self) -> Die | None:
        path = self.unit.path_to(self.key)
        return path[-2] if len(path) > 1 else None

    def path_to(self, key: int) -> list[Die]:
        """The entries from this one down to the one whose encoding holds that byte."""
        path = [self]
        while path[-1].key != key:
            keys = path[-1]._child_keys()
            index = bisect_right(keys, key)
            if not index:
                break
            path.append(self._wrap(RawDie(keys[index - 1], self.raw.cu)))
        return path

    @property
    def origin(self) -> Die | None:
        """The entry that this one is an instance or the definition of."""
        return self._follow(self._own(dw.AT_ABSTRACT_ORIGIN) or self._own(dw.AT_SPECIFICATION))

    @property
    def declaration(self) -> Die:
        """The last of its origins, whose parents are the scopes that its name is in."""
        die = self
        for _ in range(_LONGEST_CHAIN):
            if (origin := die.origin) is None:
                break
            die = origin
        return die

    def has(self, attribute: int) -> bool:
        return self._find(attribute) is not None

    def has_own(self, attribute: int) -> bool:
        return self._own(attribute) is not None

    def holder(self, attribute: int) -> Die | None:
        """This entry or the origin that has the attribute."""
        die: Die | None = self
        for _ in range(_LONGEST_CHAIN):
            if die is None or die.has_own(attribute):
                return die
            die = die.origin
        return None

    def encoded(self, attribute: int) -> RawAttribute | None:
        return self._own(attribute)

    def form(self, attribute: int) -> int | None:
        found = self._find(attribute)
        return found.form if found else None

    def number(self, attribute: int) -> int | None:
        """An unsigned constant or an address."""
        found, value = self._find(attribute), c_uint64()
        if found and not (_dw.dwarf_formudata(found, value) and _dw.dwarf_formaddr(found, value)):
            return value.value
        return None

    def address(self, attribute: int) -> int | None:
        found, value = self._own(attribute), c_uint64()
        return value.value if found and not _dw.dwarf_formaddr(found, value) else None

    def signed(self, attribute: int) -> int | None:
        """The forms data1 to data8 have no sign of their own: this extends their top bit."""
        found, value = self._find(attribute), c_int64()
        return value.value if found and not _dw.dwarf_formsdata(found, value) else None

    def string(self, attribute: int) -> str | None:
        raw = self.raw_string(attribute)
        return None if raw is None else decode(raw)

    def raw_string(self, attribute: int) -> bytes | None:
        found = self._find(attribute)
        return _dw.dwarf_formstring(found) if found else None

    def flag(self, attribute: int) -> bool:
        found, value = self._find(attribute), c_bool()
        return bool(found and not _dw.dwarf_formflag(found, value) and value.value)

    def block(self, attribute: int) -> bytes | None:
        found = self._find(attribute)
        return operations.block_of(found) if found else None

    def reference(self, attribute: int) -> Die | None:
        """A stub for a type in a type unit leads on to that type."""
        die = self._follow(self._find(attribute))
        return die and (die._follow(die._own(dw.AT_SIGNATURE)) or die)

    def ranges(self) -> list[tuple[int, int]]:
        """Half-open, in the order given, empty ones too."""
        base, low, high = c_uint64(), c_uint64(), c_uint64()
        found, at = [], 0
        while (at := _dw.dwarf_ranges(self.raw, at, base, low, high)) > 0:
            found.append((low.value, high.value))
        return found

    def locations(self, attribute: int) -> list[Location]:
        """A single expression covers 0 to 2**64 - 1."""
        found = self._find(attribute)
        return operations.locations(found, self._wrap) if found else []

    def location_at(self, attribute: int, pc: int | None) -> Ops:
        """Without a pc, only a single expression applies."""
        found = self._find(attribute)
        return operations.location_at(found, pc, self._wrap) if found else ()

    def _wrap(self, raw: RawDie) -> Die:
        return Die(self.forest, raw)

    def _own(self, attribute: int) -> RawAttribute | None:
        found = RawAttribute()
        return found if _dw.dwarf_attr(self.raw, attribute, found) else None

    def _find(self, attribute: int) -> RawAttribute | None:
        if attribute in _NOT_INHERITED:
            return self._own(attribute)
        if self.forest.has_supplement:
            holder = self.holder(attribute)
            return holder._own(attribute) if holder else None
        found = RawAttribute()
        return found if _dw.dwarf_attr_integrate(self.raw, attribute, found) else None

    def _follow(self, attribute: RawAttribute | None) -> Die | None:
        raw = RawDie()
        if attribute and attribute.form == dw.FORM_REF_SUP4:
            attribute.form = dw.FORM_GNU_REF_ALT
        return self._wrap(raw) if attribute and _dw.dwarf_formref_die(attribute, raw) else None

    def _child_keys(self) -> array[int]:
        keys = self.forest.children.get(self.key)
        if keys is None:
            keys, raw, advance = array("Q"), RawDie(), _dw.dwarf_siblingof
            ended = _dw.dwarf_child(self.raw, raw)
            while not ended:
                keys.append(raw.addr)
                ended = advance(raw, raw)
            if keys:
                self.forest.children[self.key] = keys
        return keys
