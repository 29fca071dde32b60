"""Where a code address is in the source: once for each inlined call, and once for its function."""

from dataclasses import dataclass
from functools import lru_cache

from ncai_server.symbols.dwarf.functions import Function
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


@lru_cache(MOST_CACHED)
def positions_of(spot: Spot) -> tuple[Position, ...]:
    """Innermost first, and never empty."""
    module = spot.module
    if module is None:
        return (Position(spot),)
    debug, address = module.debug, spot.lookup_pc - module.bias
    row = debug.line_at(address) if debug else None
    file, line = (row.file, row.line) if row and row.line else (None, None)
    positions = []
    for function in debug.functions_at(address) if debug else ():
        name = function.name or (None if function.inlined else _symbol(spot))
        positions.append(Position(spot, function, name, file, line, function.inlined))
        file, line = function.call_file, function.call_line or None
    if not positions or positions[-1].inlined:
        positions.append(Position(spot, None, _symbol(spot), file, line))
    return tuple(positions)


def _symbol(spot: Spot) -> str | None:
    place = spot.module.place(spot.lookup_pc) if spot.module else None
    return place.name if place else None
