"""From a source file and line to addresses."""

import posixpath
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.symbols.dwarf.lines import SourceFile
from ncai_server.symbols.dwarf.search import occurrences, word_positions
from ncai_server.symbols.dwarf.units import INFO, Unit
from ncai_server.text import decode, encode

if TYPE_CHECKING:
    from ncai_server.symbols.dwarf.info import DebugInfo

_LINES, _NAMES = b".debug_line", b".debug_line_str"
_FILES_REMEMBERED = 32
_FEW_TABLES = 16
_USUAL_HEAD = 96
"""Bytes, for a unit's header and its own entry."""


class Statement(NamedTuple):
    address: int
    file: str
    line: int


class Positions:
    def __init__(self, debug: "DebugInfo") -> None:
        self._debug = debug
        self.statements_in = lru_cache(_FILES_REMEMBERED)(self._statements_in)

    def first_of_each_copy(self, statements: list[Statement]) -> list[Statement]:
        """One for each function, template instance or inlined call that has code for their line."""
        best: dict[object, tuple[int, Statement]] = {}
        for statement in statements:
            self._debug.tick()
            owner = self._owner(statement)
            # What lies below the entry runs later: it is a cold part, or was moved there.
            part = bool(owner and statement.address < owner.entry)
            key = owner.die if owner else statement.address
            best[key] = min(best.get(key, (part, statement)), (part, statement))
        return sorted(statement for _, statement in best.values())

    def inlined_calls(self, near: Iterable[Statement], lines: range) -> list[Statement]:
        """Those on these lines, in the functions of these statements. They may have no row."""
        debug, found = self._debug, []
        for owner, file in dict.fromkeys((self._owner(each), each.file) for each in near):
            debug.tick()
            for die in owner.die.descendants(_is_block) if owner else ():
                is_call = die.tag == dw.TAG_INLINED_SUBROUTINE
                line = die.number(dw.AT_CALL_LINE) if is_call else None
                call = debug.function(die) if line and line in lines else None
                if line and call and call.call_file == file:
                    found.append(Statement(call.entry, file, line))
        return found

    def is_scattered(self, on_line: list[Statement], statements: list[Statement]) -> bool:
        """Whether an optimised function comes back to the line after a statement of another."""
        copies: dict[Function, list[int]] = {}
        for each in on_line:
            if owner := self._owner(each):
                copies.setdefault(owner, []).append(each.address)
        line = on_line[0].line
        for owner, addresses in copies.items():
            self._debug.tick()
            between = range(min(addresses) + 1, max(addresses) + 1)
            others = (each for each in statements if each.address in between and each.line != line)
            optimised = between and self._debug.is_optimised_at(addresses[0])
            if optimised and any(self._owner(each) == owner for each in others):
                return True
        return False

    def files_ending(self, suffix: str) -> list[SourceFile]:
        """Those that a line table names, with or without code. One may come many times."""
        base_name = encode(posixpath.basename(suffix))
        found: list[SourceFile] = []
        for unit in self._units_naming(base_name) if base_name else ():
            self._debug.tick()
            if table := self._debug.table_of(unit):
                found += filter(None, map(table.source_file, table.files_called(base_name)))
        return [each for each in found if is_suffix(suffix, decode(each.path))]

    def _statements_in(self, suffix: str) -> list[Statement]:
        """Those of the files whose paths end so."""
        base_name = encode(posixpath.basename(suffix))
        found: list[Statement] = []
        for unit in self._units_naming(base_name):
            self._debug.tick()
            table = self._debug.table_of(unit)
            indexes = table.files_called(base_name) if table else ()
            paths = {
                index: path
                for index in indexes
                if table and (path := table.file(index)) and is_suffix(suffix, path)
            }
            if table and paths:
                rows = table.statements(set(paths))
                found += (Statement(row.address, paths[row.file], row.line) for row in rows)
        return [statement for statement in found if statement.line]

    def _units_naming(self, base_name: bytes) -> list[Unit]:
        """A line table has its files' names in it or, since DWARF 5, their offsets."""
        file = self._debug.file
        image, wanted = file.image, base_name + b"\0"
        (start, end), names_at = image.span(_LINES), image.span(_NAMES).start
        offsets = {
            at - names_at
            for hit in occurrences(image.data, wanted, *image.span(_NAMES))
            # The name may have folders before it, and be the tail of a longer string.
            for at in range(max(image.data.rfind(b"\0", names_at, hit) + 1, names_at), hit + 1)
            if at == hit or image.data[hit - 1] == ord("/")
        }
        hits = [
            *occurrences(image.data, wanted, start, end),
            *word_positions(image, offsets, start, end, self._debug.tick),
        ]
        tables = {file.line_table_holding(hit - start) for hit in hits}
        # Reading every unit's first entry would take megabytes, and is seldom needed.
        words = [(table & 0xFFFFFFFF).to_bytes(4, image.layout.byte_order) for table in tables]
        likely = [
            unit
            for unit in (file.units if len(words) <= _FEW_TABLES else ())
            if any(
                image.data.find(word, unit.start, unit.start + _USUAL_HEAD) >= 0 for word in words
            )
        ]
        units = likely if tables <= set(map(_table_of, likely)) else file.units
        return [unit for unit in units if _table_of(unit) in tables]

    def _owner(self, statement: Statement) -> Function | None:
        if holder := self._debug.holder_of(*statement):
            return self._debug.function(holder[-1])
        # A line that is included into the body of a function from another file.
        return next(iter(self._debug.functions_at(statement.address)), None)


def _is_block(die: Die) -> bool:
    return die.tag == dw.TAG_LEXICAL_BLOCK


def _table_of(unit: Unit) -> int | None:
    """Type units and partial ones share the table of a unit that has the code."""
    head = unit.head if unit.section == INFO else None
    has_code = head and head.tag in (dw.TAG_COMPILE_UNIT, dw.TAG_SKELETON_UNIT)
    return head.number(dw.AT_STMT_LIST) if head and has_code else None


def is_suffix(suffix: str, path: str) -> bool:
    """By whole components. A build may have recorded only the end of a path, too."""
    if path == suffix or path.endswith("/" + suffix):
        return True
    return suffix.startswith("/") and not path.startswith("/") and suffix.endswith("/" + path)
