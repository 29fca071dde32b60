"""Finds entries by name, and by what they refer to, without an index of every entry.

Walking all of a large file's entries through ctypes takes seconds, and searching its bytes takes
milliseconds. An entry with a given name must contain that string, or the string's offset; one that
refers to another must contain the other's offset. So we search for those bytes, descend to the
entries that hold them, and ask libdw whether each is a true match.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from mmap import mmap

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.dwarf.units import INFO, TYPES, DwarfFile, Unit

SCOPES = frozenset(
    {dw.TAG_NAMESPACE, dw.TAG_MODULE, dw.TAG_ENUMERATION_TYPE}
    | {dw.TAG_STRUCTURE_TYPE, dw.TAG_CLASS_TYPE, dw.TAG_UNION_TYPE}
)
_STRINGS, _STRING_OFFSETS = b".debug_str", b".debug_str_offsets"
_FEW_WORDS = 48
"""Up to this many, a search for each is faster than one pass that looks for all."""
_BLOCK = 1 << 12
_TICK_EVERY = 1 << 20


class Search:
    def __init__(self, main: DwarfFile, shared: DwarfFile | None, tick: Callable[[], None]) -> None:
        self._main = main
        self._shared = shared
        self._files = [main, shared] if shared else [main]
        self._tick = tick
        self._indexes: dict[Unit, dict[bytes, list[Die]]] = {}

    def named(self, name: bytes) -> Iterator[Die]:
        """The entries that themselves have this name, with or without template arguments."""
        stem = stem_of(name)
        spellings = [name + b"\0"] + [name + b"<"] * (stem == name)

        def matches(die: Die) -> bool:
            found = die.raw_string(dw.AT_NAME) if die.has_own(dw.AT_NAME) else None
            return found is not None and name in (found, stem_of(found))

        seen: set[Die] = set()
        for die in self._candidates(stem, spellings):
            if die not in seen:
                seen.add(die)
                if matches(die):
                    yield die

    def derived(self, origins: Collection[Die]) -> list[Die]:
        """The definitions, instances and inlined copies of these entries, at any remove."""
        found: dict[Die, None] = {}
        wanted = set(origins)
        while wanted:
            new = [die for die in self._referrers(wanted) if die.origin in wanted]
            wanted = {die for die in new if die not in found and die not in origins}
            found.update(dict.fromkeys(new))
            # Only what has no code of its own can be an origin in turn.
            wanted = {die for die in wanted if die.tag != dw.TAG_INLINED_SUBROUTINE}
        return list(found)

    def _candidates(self, stem: bytes, spellings: list[bytes]) -> Iterator[Die]:
        # Linkers store a string as the tail of a longer one, so any occurrence may be the one.
        offsets = {
            file: {
                at - file.image.span(_STRINGS).start
                for spelling in spellings
                for at in occurrences(file.image.data, spelling, *file.image.span(_STRINGS))
            }
            for file in self._files
        }
        for file in self._files:
            words = offsets[file] | (offsets[self._shared] if self._shared else set())
            for section in (INFO, TYPES):
                span = file.image.span(section)
                yield from self._at(file, self._words(file, words, *span))
                for spelling in spellings:
                    yield from self._at(file, occurrences(file.image.data, spelling, *span))
        for unit in self._indexing(offsets[self._main]) + self._split_units:
            yield from self._index(unit).get(stem, ())

    def _indexing(self, offsets: set[int]) -> list[Unit]:
        """The units that name one of these strings by an index, too short a thing to search for."""
        start, end = self._main.image.span(_STRING_OFFSETS)
        units: dict[Unit, None] = {}
        for at in self._words(self._main, offsets, start, end):
            index = bisect_right(self._string_bases, at - start, key=lambda entry: entry[0])
            base = self._string_bases[index - 1][0] if index else None
            # A unit and its type units share one table.
            while index and self._string_bases[index - 1][0] == base:
                index -= 1
                units[self._string_bases[index][1]] = None
        return list(units)

    @cached_property
    def _string_bases(self) -> list[tuple[int, Unit]]:
        bases = [
            (base, unit)
            for unit in self._main.units
            if unit.head and (base := unit.head.number(dw.AT_STR_OFFSETS_BASE)) is not None
        ]
        return sorted(bases, key=lambda entry: entry[0])

    @cached_property
    def _split_units(self) -> list[Unit]:
        if not self._main.image.span(b".debug_addr").end:
            return []
        return [unit for unit in self._main.units if unit.split_name]

    def _index(self, unit: Unit) -> dict[bytes, list[Die]]:
        if unit not in self._indexes:
            self._tick()
            index = defaultdict(list)
            for die in unit.root.descendants(lambda die: die.tag in SCOPES) if unit.root else ():
                if name := die.raw_string(dw.AT_NAME):
                    index[stem_of(name)].append(die)
            self._indexes[unit] = index
        return self._indexes[unit]

    def _referrers(self, dies: set[Die]) -> set[Die]:
        found: set[Die] = set()
        split: set[Die] = set()
        for die in dies:
            unit = next(filter(None, (file.unit_of(die) for file in self._files)), None)
            if unit is None or unit.split_name:
                split.add(die.unit)
                continue
            for pattern in self._local_references(unit.file, die.offset_in_unit):
                hits = occurrences(unit.file.image.data, pattern, unit.start, unit.end)
                found.update(self._at(unit.file, hits))
        for root in split:
            self._tick()
            found.update(root.descendants())
        for file in self._files:
            if self._origin_forms[file] & {dw.FORM_REF_ADDR, dw.FORM_GNU_REF_ALT, dw.FORM_REF_SUP4}:
                offsets = {die.offset for die in dies}
                found.update(self._at(file, self._words(file, offsets, *file.image.span(INFO))))
        return found

    def _local_references(self, file: DwarfFile, offset: int) -> Iterator[bytes]:
        forms, order = self._origin_forms[file], file.image.layout.byte_order
        for form, size in ((dw.FORM_REF1, 1), (dw.FORM_REF2, 2)):
            if form in forms and offset < 1 << 8 * size:
                yield offset.to_bytes(size, order)
        if dw.FORM_REF_UDATA in forms:
            yield _uleb128(offset)
        yield (offset & 0xFFFFFFFF).to_bytes(4, order)

    @cached_property
    def _origin_forms(self) -> dict[DwarfFile, set[int]]:
        """The unusual ways, which dwz and link-time optimisation use, that a file may refer."""
        forms = (dw.FORM_REF1, dw.FORM_REF2, dw.FORM_REF_UDATA)
        forms_across = (dw.FORM_REF_ADDR, dw.FORM_GNU_REF_ALT, dw.FORM_REF_SUP4)
        return {
            file: {
                form
                for form in (*forms, *forms_across)
                for attribute in (dw.AT_ABSTRACT_ORIGIN, dw.AT_SPECIFICATION)
                if file.image.data.find(
                    _uleb128(attribute) + _uleb128(form), *file.image.span(b".debug_abbrev")
                )
                >= 0
            }
            for file in self._files
        }

    def _words(self, file: DwarfFile, words: set[int], start: int, end: int) -> Iterator[int]:
        return word_positions(file.image, words, start, end, self._tick)

    def _at(self, file: DwarfFile, positions: Iterable[int]) -> Iterator[Die]:
        for position in positions:
            self._tick()
            unit = file.unit_holding(position)
            if unit and unit.head:
                yield unit.head.path_to(file.image.base + position)[-1]


def stem_of(name: bytes) -> bytes:
    """Without its template arguments."""
    if name.startswith(b"operator") or not name.endswith(b">"):
        return name
    return name.partition(b"<")[0] or name


def occurrences(data: mmap, pattern: bytes, start: int, end: int) -> Iterator[int]:
    while (start := data.find(pattern, start, end)) >= 0:
        yield start
        start += 1


def word_positions(
    image: Image, words: set[int], start: int, end: int, tick: Callable[[], None]
) -> Iterator[int]:
    """Where any of these 32-bit words is, at any alignment."""
    data, layout = image.data, image.layout
    words = {word & 0xFFFFFFFF for word in words}
    size = _TICK_EVERY if len(words) <= _FEW_WORDS else _BLOCK
    for low in range(start, end if words else start, size):
        tick()
        high = min(low + size + 3, end)
        present = words
        if len(words) > _FEW_WORDS:
            block = memoryview(data)[low:high]
            shifted = (block[skip:] for skip in range(4))
            present = set().union(
                *(words.intersection(layout.numbers("I", each)) for each in shifted)
            )
        for word in present:
            yield from occurrences(data, word.to_bytes(4, layout.byte_order), low, high)


def _uleb128(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes((*encoded, value))
