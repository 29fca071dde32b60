"""Which functions, real and inlined, an address is in."""

from __future__ import annotations

import ctypes
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from ctypes import POINTER, c_int, c_ssize_t, c_void_p
from typing import Generic, NamedTuple, TypeVar

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.libdw import RawDie

_VISITOR = ctypes.CFUNCTYPE(c_int, POINTER(RawDie), c_void_p)
_dw = libdw.Functions(dwarf_getfuncs=(c_ssize_t, POINTER(RawDie), _VISITOR, c_void_p, c_ssize_t))

_BLOCKS = frozenset(
    {dw.TAG_LEXICAL_BLOCK, dw.TAG_INLINED_SUBROUTINE, dw.TAG_TRY_BLOCK, dw.TAG_CATCH_BLOCK}
)
_DEEPEST = 512
_HIGHEST = (1 << 64) - 1

_T = TypeVar("_T")


class Function(NamedTuple):
    die: Die
    name: str
    language: str | None
    inlined: bool
    call_file: str | None
    call_line: int | None
    entry: int
    ranges: tuple[tuple[int, int], ...]


class RangeMap(Generic[_T]):
    """Ranges that do not overlap, unless they are the same code under two names."""

    def __init__(self, ranges: Iterable[tuple[int, int, _T]]) -> None:
        first: dict[int, tuple[int, int, _T]] = {}
        for entry in ranges:
            if entry[0] < entry[1]:
                first.setdefault(entry[0], entry)
        self._starts = array("Q", sorted(first))
        self._ends = array("Q", (min(first[start][1], _HIGHEST) for start in self._starts))
        self._values = [first[start][2] for start in self._starts]

    def at(self, address: int) -> _T | None:
        index = bisect_right(self._starts, address) - 1
        return self._values[index] if index >= 0 and address < self._ends[index] else None


class _Level(NamedTuple):
    """The scopes directly within one."""

    by_range: RangeMap[Die]
    by_empty_range: dict[int, list[Die]]


class Scopes:
    """The nesting of functions and blocks, each level read when an address first falls in it."""

    def __init__(self, is_code: Callable[[int], bool]) -> None:
        self._is_code = is_code
        self._levels: dict[Die, _Level] = {}

    def at(self, unit: Die, address: int) -> list[Die]:
        """From the real function inwards."""
        chain: list[Die] = []
        inner = self._level(unit, functions_of).by_range.at(address)
        while inner and len(chain) < _DEEPEST:
            chain.append(inner)
            inner = self._level(inner, _blocks_of).by_range.at(address)
        return chain

    def passed_through(self, chain: list[Die], address: int) -> Iterator[list[Die]]:
        """The chains to inlined calls that have a statement at the address, but no instruction.

        GCC gives such a call an empty range there. It is often the call's entry.
        """
        pending = [chain[:depth] for depth in range(1, len(chain) + 1)]
        while pending:
            outer = pending.pop()
            for scope in self._level(outer[-1], _blocks_of).by_empty_range.get(address, ()):
                if scope not in chain and len(outer) < _DEEPEST:
                    pending.append([*outer, scope])
                    if scope.tag == dw.TAG_INLINED_SUBROUTINE:
                        yield pending[-1]

    def _level(self, die: Die, members: Callable[[Die], Iterable[Die]]) -> _Level:
        if die not in self._levels:
            ranges = [
                (low, high, member)
                for member in members(die)
                for low, high in member.ranges()
                if self._is_code(low)
            ]
            empty: dict[int, list[Die]] = {}
            for low, _, member in dict.fromkeys(each for each in ranges if each[0] == each[1]):
                empty.setdefault(low, []).append(member)
            self._levels[die] = _Level(RangeMap(ranges), empty)
        return self._levels[die]


def functions_of(unit: Die) -> list[Die]:
    """Those that it defines, at any depth."""
    if unit.forest.has_supplement:
        return [die for die in unit.descendants() if die.tag == dw.TAG_SUBPROGRAM]
    found = []

    def visit(raw: ctypes._Pointer[RawDie], _: object) -> int:
        found.append(RawDie.from_buffer_copy(raw[0]))
        return 0

    _dw.dwarf_getfuncs(unit.raw, _VISITOR(visit), None, 0)
    return [Die(unit.forest, raw) for raw in found]


def entry_of(die: Die, ranges: list[tuple[int, int]]) -> int:
    """A function's first range holds its entry, even if its cold part has a lower address."""
    if (entry := die.address(dw.AT_ENTRY_PC)) is not None:
        return entry
    offset = die.number(dw.AT_ENTRY_PC) if die.has_own(dw.AT_ENTRY_PC) else None
    return ranges[0][0] + (offset or 0)


def _blocks_of(scope: Die) -> Iterator[Die]:
    """A block with no addresses of its own is only a wrapper."""

    def is_wrapper(die: Die) -> bool:
        return die.tag in _BLOCKS and not (die.has_own(dw.AT_LOW_PC) or die.has_own(dw.AT_RANGES))

    return (die for die in scope.descendants(is_wrapper) if die.tag in _BLOCKS)
