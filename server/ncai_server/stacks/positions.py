"""Where a code address is in the source: once for each inlined call, and once for its function."""

from dataclasses import dataclass
from functools import lru_cache

from ncai_server.symbols.dwarf.functions import Function
from ncai_server.symbols.dwarf.info import DebugInfo
from ncai_server.text import decode
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Call, Shape
from ncai_server.unwind.spots import MOST_CACHED, Spot


@dataclass(frozen=True, eq=False, slots=True)
class Position:
    spot: Spot
    function: Function | None = None
    name: str | None = None
    """From the symbol table, if the debug information has no function here."""
    file: str | None = None
    line: int | None = None
    inlined: bool = False
    call: Call | None = None
    """If it is in a managed method."""


def positions_of(spot: Spot) -> tuple[Position, ...]:
    """Innermost first, and never empty."""
    # Debug information may arrive later, from a download, so it is part of the cache's key.
    return _positions(spot, spot.module.debug if spot.module else None)


def bare_positions(spot: Spot) -> tuple[Position, ...]:
    """By the symbol tables alone."""
    return _positions(spot, None)


def generated_positions(spot: Spot, shape: Shape) -> tuple[Position, ...]:
    last = len(shape.calls) - 1
    return tuple(
        Position(spot, None, call.function, call.file, call.line, index < last, call)
        for index, call in enumerate(shape.calls)
    ) or (Position(spot, name=shape.name),)


def listed_positions(native: NativeFrame) -> tuple[Position, ...]:
    """Of code that neither a module nor a runtime has a name for."""
    walk, spot = native.walk, native.spot
    if (listing := walk.survey.listing) is None:
        return (Position(spot),)
    label = listing.label(spot.lookup_pc)
    if label is None:
        walk.problem = walk.problem or listing.problem
    return (Position(spot, name=label.name if label else None),)


def interpreted_position(spot: Spot, call: Call) -> Position:
    return Position(spot, None, call.function, call.file, call.line, False, call)


@lru_cache(MOST_CACHED)
def _positions(spot: Spot, debug: DebugInfo | None) -> tuple[Position, ...]:
    address = spot.lookup_pc - (spot.module.bias if spot.module else 0)
    row = debug.line_at(address) if debug else None
    file, line = (row.file, row.line) if row and row.line else (None, None)
    positions = []
    for function in debug.functions_at(address) if debug else ():
        name = function.name if function.inlined else _public_name(spot, function)
        positions.append(Position(spot, function, name, file, line, function.inlined))
        file, line = function.call_file, function.call_line or None
    if not positions or positions[-1].inlined:
        positions.append(Position(spot, None, _symbol(spot), file, line))
    return tuple(positions)


def _public_name(spot: Spot, function: Function) -> str | None:
    """libc defines `__getppid`, and exports it under the name that people call and break at."""
    if spot.module and function.name.startswith("_") and function.language in ("c", None):
        symbol = spot.module.symbols.covering(function.entry)
        if symbol and symbol.exported and symbol.address == function.entry:
            return decode(symbol.name)
    return function.name or _symbol(spot)


def _symbol(spot: Spot) -> str | None:
    place = spot.module.place(spot.lookup_pc) if spot.module else None
    return place.name if place else None
