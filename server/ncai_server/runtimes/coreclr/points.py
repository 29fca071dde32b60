"""Which methods have a breakpoint's place, and where that is in each of their compilations."""

import posixpath
import zlib
from collections.abc import Iterator
from contextlib import suppress

from ncai_server.runtimes.coreclr.compiled import Compiled
from ncai_server.runtimes.coreclr.dac import Tier
from ncai_server.runtimes.coreclr.metadata import Assembly, BadMetadataError
from ncai_server.runtimes.coreclr.metadata.pdb import Place
from ncai_server.runtimes.interface import Version
from ncai_server.runtimes.steering import ENTRY, Point, Unit, Wanted
from ncai_server.target.view import View
from ncai_server.unwind.generated import Call

Homes = dict[int, Place | None]
"""By token, the statement that is wanted in a method. None if no line was asked for."""

_HEADER = 8
"""The word before compiled code leads to its method."""
_MOST_SUMMED = 255


def homes(assembly: Assembly, wanted: Wanted) -> Homes:
    with suppress(BadMetadataError):
        if wanted.line is not None:
            return {place.token: place for place in _statements(assembly, wanted, wanted.line)}
        tokens = assembly.find_methods(wanted.function or "")
        return {
            token: None
            for token in tokens
            if assembly.il_size(token) is not None
            and wanted.signature in (None, wanted.signature and assembly.signature(token))
        }
    return {}


def why_bodiless(assembly: Assembly, wanted: Wanted) -> str | None:
    """Of a name that has no `homes` there. None if the assembly has no such method at all."""
    with suppress(BadMetadataError):
        for token in assembly.find_methods(wanted.function) if wanted.function else ():
            return assembly.why_no_il(token)
    return None


def _statements(assembly: Assembly, wanted: Wanted, line: int) -> list[Place]:
    if not (pdb := assembly.pdb):
        return []
    if wanted.function is None:
        files = list(map(posixpath.normpath, wanted.paths)) or [wanted.file or ""]
        return [place for file in files for place in pdb.find_line(file, line)]
    named = assembly.find_methods(wanted.function)
    bodies = {pdb.move_next_of(token) or token for token in named}
    paths = filter(None, {pdb.file_of(token) for token in bodies})
    places = (place for path in paths for place in pdb.find_line(path, line))
    # A line before the method would give way to its first.
    return [
        place
        for place in places
        if place.token in bodies and any(0 < p.line <= line for p in pdb.points(place.token))
    ]


def is_entry(wanted: Wanted) -> bool:
    return wanted.line is None and wanted.offset in (None, ENTRY)


def within(
    compiled: Compiled, version: Version, wanted: Wanted, place: Place | None
) -> list[Point] | None:
    """None if the place is no part of that compilation, and empty if it has no address there."""
    is_partial = version.tier == Tier.OSR
    if is_entry(wanted):
        call = compiled.call_at(version.address)
        return None if is_partial else [Point(version.address, call.file, call.line, 0)]
    starts = list(_starts(compiled))
    if place:
        starts = [
            (address, call)
            for address, call in starts
            if (call.file, call.line) == (place.file, place.line) and is_statement(compiled, call)
        ]
        offset = min((call.offset or 0 for _, call in starts), default=None)
    else:
        offset = wanted.offset
    # There are several if the compiler has copied a loop or a `finally`.
    found = [Point(at, call.file, call.line, 0) for at, call in starts if call.offset == offset]
    return None if is_partial and not found else found


def _starts(compiled: Compiled) -> Iterator[tuple[int, Call]]:
    """The first address of each run of code that is for one offset of the original IL."""
    previous = None
    # A branch may lead past what a profiler has inserted.
    inserted = compiled.inserted()
    for each in compiled.ranges:
        if each.start < each.end and each.start not in inserted:
            call = compiled.call(each.offset, True) if each.offset >= 0 else None
            if call and call.offset != previous:
                yield each.start, call
            previous = call.offset if call else None


def statements(compiled: Compiled) -> dict[int, tuple[str, int]]:
    """The addresses at which the code of a line starts, or goes on."""
    found = {
        address: (call.file, call.line)
        for address, call in _starts(compiled)
        if call.file and call.line and is_statement(compiled, call)
    }
    if not found and (entry := compiled.call(0, False)).file and entry.line:
        return {compiled.code.start: (entry.file, entry.line)}
    return found


def is_statement(compiled: Compiled, call: Call) -> bool:
    """Code that the language's compiler has added is shown at the line before, but is not it."""
    assembly, token = compiled.method.assembly, compiled.method.token
    pdb = assembly.pdb if assembly else None
    return bool(pdb and token and call.offset is not None and not pdb.is_hidden(token, call.offset))


def unit_of(view: View, compiled: Compiled) -> Unit:
    """The runtime does not number its compilations, so one is known by its first bytes."""
    return _summed(view, compiled.code.start, min(compiled.code.size, _MOST_SUMMED))


def is_there(view: View, unit: Unit) -> bool:
    return _summed(view, unit.address, unit.number & _MOST_SUMMED) == unit


def _summed(view: View, address: int, size: int) -> Unit:
    return Unit(address, zlib.crc32(view.read(address - _HEADER, _HEADER + size)) << 8 | size)
