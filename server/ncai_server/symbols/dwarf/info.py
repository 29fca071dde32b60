"""The questions that a module's DWARF answers."""

from __future__ import annotations

import string
from collections.abc import Callable, Iterator
from ctypes import c_void_p
from functools import cached_property, lru_cache

from ncai_server.symbols import names
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.dwarf.die import Die, Forest
from ncai_server.symbols.dwarf.functions import Function, RangeMap, Scopes, entry_of
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.dwarf.lines import Line, LineTable
from ncai_server.symbols.dwarf.positions import Positions
from ncai_server.symbols.dwarf.search import SCOPES, Search
from ncai_server.symbols.dwarf.units import INFO, DwarfFile, SplitUnits, Unit

_dw = libdw.Functions(dwarf_setalt=(None, c_void_p, c_void_p))

_TYPES = frozenset(
    {dw.TAG_BASE_TYPE, dw.TAG_TYPEDEF, dw.TAG_ENUMERATION_TYPE, dw.TAG_UNSPECIFIED_TYPE}
    | {dw.TAG_STRUCTURE_TYPE, dw.TAG_CLASS_TYPE, dw.TAG_UNION_TYPE}
)
_FUNCTIONS = frozenset({dw.TAG_SUBPROGRAM, dw.TAG_INLINED_SUBROUTINE})
_VARIABLES = frozenset({dw.TAG_VARIABLE, dw.TAG_MEMBER, dw.TAG_CONSTANT})
_REMEMBERED = 1 << 13
_DEEPEST_NAME = 64


class DebugInfo:
    """Addresses are the file's own. Answers are remembered; callers must not change them."""

    def __init__(
        self,
        path: str,
        image: Image,
        shared: Image | None,
        code: range,
        split_units: SplitUnits,
        complain: Callable[[str], None],
        tick: Callable[[], None],
    ) -> None:
        """`tick` is called often during long work, at points where other questions may be asked."""
        self.path = path
        self.is_code = code.__contains__
        """False for what the linker discarded, which it leaves at or near address 0, or at -1."""
        self.tick = tick
        forest = Forest(image, shared, has_supplement=bool(image.span(b".debug_sup").end))
        self.file = DwarfFile(image, forest, split_units, complain)
        self._shared = DwarfFile(shared, forest, split_units, complain) if shared else None
        if self._shared:
            _dw.dwarf_setalt(self.file.handle, self._shared.handle)
        self._search = Search(self.file, self._shared, tick)
        # An unknown name is sought as a variable, an enumerator, a function and a type in turn.
        self._entries_named = lru_cache(4)(lambda stem: list(self._search.named(stem)))
        self._scopes = Scopes(self.is_code)
        self.positions = Positions(self)
        self._tables: dict[Unit, LineTable | None] = {}
        remembered = lru_cache(_REMEMBERED)
        self.line_at = remembered(self._line_at)
        self.functions_at = remembered(self._functions_at)
        self.function = remembered(self._function)
        self.qualified_name = remembered(self._qualified_name)
        self.variables_named = remembered(self._variables_named)
        self.types_named = remembered(self._types_named)
        self.enumerators_named = remembered(self._enumerators_named)
        self.functions_named = remembered(self._functions_named)

    def unit_at(self, address: int) -> Die | None:
        unit = self._unit_at(address)
        return unit.root if unit else None

    def scopes_at(self, address: int) -> list[Die]:
        """The real function, then each block and inlined call within it, the innermost last."""
        unit = self.unit_at(address)
        chain = self._scopes.at(unit, address) if unit else []
        if any(self._scopes.passed_through(chain, address)):
            # The line given for this address may be one of theirs, and the two must agree.
            line = self.line_at(address)
            holder = self.holder_of(address, line.file, line.line) if line else []
            if line and line.is_statement and holder and holder[-1] not in chain:
                return holder
        return chain

    def holder_of(self, address: int, file: str, line: int) -> list[Die]:
        """The scopes down to the function, of those at the address, whose text has that line.

        It is not always the innermost: a statement may begin with an inlined call.
        """
        unit = self.unit_at(address)
        chain = self._scopes.at(unit, address) if unit else []
        chains = [chain[:depth] for depth in range(len(chain), 0, -1)]
        chains += self._scopes.passed_through(chain, address)
        starts = [
            (start, each)
            for each in chains
            if each[-1].tag in _FUNCTIONS
            and (start := each[-1].number(dw.AT_DECL_LINE) or 0) <= line
            and self.file_of(each[-1]) == file
        ]
        return max(starts, key=lambda entry: entry[0])[1] if starts else []

    def file_of(self, die: Die, attribute: int = dw.AT_DECL_FILE) -> str | None:
        holder = die.holder(attribute)
        unit = holder and self._unit_of(holder)
        table = unit and self.table_of(unit)
        return table.file(die.number(attribute)) if table else None

    def table_of(self, unit: Unit) -> LineTable | None:
        if unit not in self._tables:
            head, table = unit.head, None
            if head and (offset := head.number(dw.AT_STMT_LIST)) is not None:
                folder = head.raw_string(dw.AT_COMP_DIR) or b""
                table = LineTable(unit.file.image, offset, folder, self.is_code, unit.file.complain)
            self._tables[unit] = table
        return self._tables[unit]

    def after_prologue(self, entry: int) -> int:
        """Where the arguments of the function that starts at `entry` can first be read."""
        functions, unit = self.functions_at(entry), self._unit_at(entry)
        table = unit and self.table_of(unit)
        if not (functions and table and functions[-1].entry == entry and functions[-1].language):
            return entry
        end = next((high for low, high in functions[-1].ranges if low <= entry < high), entry)
        rows = list(table.rows_from(entry, end))
        if marked := next((row for row in rows if row.ends_prologue), None):
            return marked.address
        # Optimised code says where each argument is from the first instruction on, and may branch
        # or return before its prologue, if it has one.
        if not rows or _is_optimised(functions[-1].die):
            return entry
        statements = [row for row in rows[1:] if row.is_statement]
        body = statements[0] if statements else rows[0]
        # A stack protector's set-up is a second row for the opening line.
        protected = any(
            each.startswith("-fstack-protector") for each in _options(functions[-1].die)
        )
        if protected and body.line == rows[0].line and len(statements) > 1:
            body = statements[1]
        return body.address

    def is_optimised_at(self, address: int) -> bool:
        functions = self.functions_at(address)
        return bool(functions) and _is_optimised(functions[-1].die)

    def _line_at(self, address: int) -> Line | None:
        unit = self._unit_at(address)
        table = unit and self.table_of(unit)
        return table.line_at(address) if table else None

    def _functions_at(self, address: int) -> list[Function]:
        """The innermost inlined call first, the real function last."""
        return [
            function
            for die in reversed(self.scopes_at(address))
            if die.tag in _FUNCTIONS and (function := self.function(die))
        ]

    def _function(self, die: Die) -> Function | None:
        """None unless the entry has code."""
        ranges = [(low, high) for low, high in die.ranges() if self.is_code(low)]
        if not ranges:
            return None
        inlined = die.tag == dw.TAG_INLINED_SUBROUTINE
        declaration = die.declaration
        return Function(
            die=die,
            name=self.qualified_name(declaration),
            language=declaration.language or die.language,
            inlined=inlined,
            call_file=self.file_of(die, dw.AT_CALL_FILE) if inlined else None,
            call_line=(die.number(dw.AT_CALL_LINE) or None) if inlined else None,
            entry=entry_of(die, ranges),
            ranges=tuple((low, high) for low, high in ranges if low < high),
        )

    def _qualified_name(self, die: Die) -> str:
        parts = [_own_name(die)]
        scope = die.declaration
        while scope.language != "c" and len(parts) < _DEEPEST_NAME and (parent := scope.parent):
            # A plain enumeration's names belong to the scope around it.
            plain = scope.tag == dw.TAG_ENUMERATOR and not parent.flag(dw.AT_ENUM_CLASS)
            if (parent.tag in SCOPES and not plain) or (
                parent.tag == dw.TAG_SUBPROGRAM and die.tag == dw.TAG_SUBPROGRAM
            ):
                parts.append(_own_name(parent))
            scope = parent.declaration
        name = "::".join(reversed(parts))
        # rustc numbers a type's `impl` blocks here, but names the type and trait in the symbol.
        if "{impl#" in name and (linkage := die.linkage_name) and names.is_mangled(linkage):
            arguments = parts[0].removeprefix(names.without_arguments(parts[0]))
            name = names.demangle(linkage)
            return name if name.endswith(">") else name + arguments
        return name

    def _variables_named(self, name: str) -> list[Die]:
        """Definitions outside functions. An exact match of the qualified name hides the others."""
        found = [die for die in self._named(name, _VARIABLES) if _is_static(die)]
        declared = [die for die in found if die.flag(dw.AT_DECLARATION) or not _has_value(die)]
        defined = [die for die in (*self._search.derived(declared), *found) if _has_value(die)]
        defined = defined or [die for die in found if not die.flag(dw.AT_DECLARATION)]
        return self._best(name, list(dict.fromkeys(defined)))

    def _types_named(self, name: str) -> list[Die]:
        """Definitions. A header's type is defined again by each unit that uses it."""
        found = [die for die in self._named(name, _TYPES) if not die.flag(dw.AT_DECLARATION)]
        return self._best(name, found)

    def _enumerators_named(self, name: str) -> list[Die]:
        return self._best(name, list(self._named(name, frozenset({dw.TAG_ENUMERATOR}))))

    def _functions_named(self, name: str) -> list[Function]:
        """Every overload, template instance and inlined copy whose name ends so."""
        found = [
            die
            for die in self._named(name, frozenset({dw.TAG_SUBPROGRAM}))
            if not (die.language == "c" and die.flag(dw.AT_DECLARATION))
        ]
        dies = dict.fromkeys((*found, *self._search.derived(found)))
        return [each for die in dies if die.tag in _FUNCTIONS and (each := self.function(die))]

    def _named(self, name: str, tags: frozenset[int]) -> Iterator[Die]:
        *scopes, last = names.components(name)
        stem = names.without_arguments(last)
        for die in self._entries_named(stem.encode()) if stem else ():
            plain = not scopes and stem == last
            if die.tag in tags and (plain or names.matches(name, self.qualified_name(die))):
                yield die

    def _best(self, name: str, dies: list[Die]) -> list[Die]:
        whole = [die for die in dies if names.matches(name, self.qualified_name(die), whole=True)]
        return whole or dies

    def _unit_of(self, die: Die) -> Unit | None:
        return self.file.unit_of(die) or (self._shared.unit_of(die) if self._shared else None)

    def _unit_at(self, address: int) -> Unit | None:
        if not self.is_code(address):
            return None
        return self._listed[0].at(address) or self._unlisted.at(address)

    @cached_property
    def _listed(self) -> tuple[RangeMap[Unit], set[Unit]]:
        ranges = list(self.file.listed_ranges())
        kept = RangeMap(entry for entry in ranges if self.is_code(entry[0]))
        return kept, {unit for _, _, unit in ranges}

    @cached_property
    def _unlisted(self) -> RangeMap[Unit]:
        return RangeMap(
            (low, high, unit)
            for unit in self.file.units
            if unit not in self._listed[1] and unit.section == INFO and unit.head
            for low, high in unit.head.ranges()
            if self.is_code(low)
        )


def _own_name(die: Die) -> str:
    if name := die.name:
        return name
    if die.tag == dw.TAG_NAMESPACE:
        return names.ANONYMOUS
    if linkage := die.linkage_name:
        return names.components(names.demangle(linkage))[-1].lstrip(string.digits)
    is_closure = any(child.name == "operator()" for child in die.children())
    return "{lambda}" if is_closure else "{unnamed}"


def _is_static(die: Die) -> bool:
    """Before DWARF 5, a static data member is declared as a member."""
    if die.tag == dw.TAG_MEMBER:
        return die.flag(dw.AT_DECLARATION)
    parent = die.parent
    return parent is not None and (parent.tag in SCOPES or parent == die.unit)


def _has_value(die: Die) -> bool:
    return die.has_own(dw.AT_LOCATION) or die.has_own(dw.AT_CONST_VALUE)


def _options(die: Die) -> list[str]:
    return (die.unit.string(dw.AT_PRODUCER) or "").split()


def _is_optimised(function: Die) -> bool:
    """GCC gives its options; otherwise, only optimised code has variables that move about."""
    if levels := [option for option in _options(function) if option.startswith("-O")]:
        return levels[-1] != "-O0"
    lists = (dw.FORM_SEC_OFFSET, dw.FORM_LOCLISTX)
    return any(child.form(dw.AT_LOCATION) in lists for child in function.children())
