"""From what a user calls a function, or a line, to code in any of a target's modules."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ncai_server.symbols import names
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.symbols.dwarf.info import DebugInfo
from ncai_server.symbols.dwarf.positions import Statement
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules

_T = TypeVar("_T")


class LineMatch(NamedTuple):
    statements: list[tuple[Module, Statement]]
    """Empty if the file has no code on or after the line."""
    last: Statement
    """The file's last statement."""
    scattered: bool
    """Whether the optimiser has put the line in further places of one function."""


def settled(modules: Modules, search: Callable[[], _T]) -> _T:
    """Stops are served during a long search, so the target may load a library meanwhile."""
    while True:
        before = list(modules), modules.generation
        found = search()
        if before == (list(modules), modules.generation):
            return found


def copies_of(module: Module, name: str) -> list[Function]:
    """The overloads, template instances, clones and inlined copies that its DWARF describes."""
    debug = module.debug if module.may_define(name) else None
    if debug is None:
        return []
    plain, parameters = names.split_parameters(name)
    return [
        function
        for function in debug.functions_named(plain)
        if not _is_remainder(module, function)
        and (parameters is None or names.has_parameters(function.die.linkage_name, parameters))
    ]


def ending_of(file: str) -> str:
    suffix = posixpath.normpath(file)
    while suffix.startswith("../"):
        suffix = suffix[3:]
    return suffix


def find_line(
    modules: Iterable[Module], file: str, line: int, paths: Sequence[str] = ()
) -> LineMatch | None:
    """The code of the first line that has any, from `line` on. None if no module has the file.

    `file` is the end of a path. Given `paths`, the file is exactly one of those instead.
    """
    known = [
        (module, debug, statements)
        for module in modules
        if not module.generated or has_line(module, file, line, paths)
        if (debug := module.debug) and (statements := _statements(debug, file, paths))
    ]
    if not known:
        return None
    everything = [statement for _, _, statements in known for statement in statements]
    nearest = min((each.line for each in everything if each.line >= line), default=None)
    if nearest is not None and nearest != line:
        before = max((each.line for each in everything if each.line < line), default=nearest)
        for index, (module, debug, statements) in enumerate(known):
            near = [each for each in statements if each.line in (before, nearest)]
            calls = debug.positions.inlined_calls(near, range(line, nearest))
            known[index] = module, debug, statements + calls
        nearest = min(each.line for _, _, some in known for each in some if each.line >= line)
    found, scattered = [], False
    for module, debug, statements in known:
        on_line = [each for each in statements if each.line == nearest]
        firsts = debug.positions.first_of_each_copy(on_line)
        found += [(module, _past_prologue(debug, first)) for first in firsts]
        if len(on_line) > len(firsts) and not scattered:
            scattered = debug.positions.is_scattered(on_line, statements)
    return LineMatch(found, max(everything, key=lambda statement: statement.line), scattered)


def has_line(module: Module, file: str, line: int, paths: Sequence[str]) -> bool:
    """Whether the line is within one of its functions.

    A JIT compiles a file function by function. So a line that an image lacks has not become the
    next line that it has, nor is it beyond the file's end: its code may be yet to come.
    """
    debug = module.debug if any(map(module.may_have_source, paths or [file])) else None
    if debug is None:
        return False
    statements = _statements(debug, file, paths)
    if any(each.line == line for each in statements):
        return True
    before: set[object] = set()
    after: set[object] = set()
    for each in statements:
        for function in debug.functions_at(each.address)[:1]:
            declaration = function.die.declaration
            (before if each.line < line else after).add(declaration)
            if 0 < (declaration.number(dw.AT_DECL_LINE) or 0) <= line:
                before.add(declaration)
    return not before.isdisjoint(after)


def _statements(debug: DebugInfo, file: str, paths: Sequence[str]) -> list[Statement]:
    if not paths:
        return debug.positions.statements_in(ending_of(file))
    return [
        statement
        for path in map(posixpath.normpath, paths)
        for statement in debug.positions.statements_in(ending_of(path))
        if statement.file == path
    ]


def _past_prologue(debug: DebugInfo, statement: Statement) -> Statement:
    address = debug.after_prologue(statement.address)
    line = debug.line_at(address) if address != statement.address else None
    return Statement(address, line.file, line.line) if line else statement


def _is_remainder(module: Module, function: Function) -> bool:
    """GCC may split a function after its first test. Every call has passed the first part."""
    if not function.inlined:
        symbol = module.symbol_at(function.entry)
        return bool(symbol and names.is_fragment(symbol.name))
    # When it inlines the rest again, it gives the function's own position as the call's.
    number = function.die.number
    call = number(dw.AT_CALL_LINE), number(dw.AT_CALL_COLUMN)
    at_itself = call[1] and call == (number(dw.AT_DECL_LINE), number(dw.AT_DECL_COLUMN))
    return bool(
        at_itself and module.debug and function.call_file == module.debug.file_of(function.die)
    )
