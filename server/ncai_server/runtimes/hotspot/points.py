"""Where, in one compilation, a breakpoint on a method or a line belongs.

The compiler records an address only where the VM may have to look at the frame. Most of those are
on paths that seldom run, and a call's is the address after it, when the line's work is done.
"""

import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ncai_server.runtimes.hotspot.code_cache import Blob, CodeCache
from ncai_server.runtimes.hotspot.compiled import Compiled, PcDesc
from ncai_server.runtimes.hotspot.methods import Method
from ncai_server.runtimes.steering import ENTRY, Found, Point, Unit, Wanted

_CALL = struct.Struct("<Bi")
_CALL_OPCODE = 0xE8
_CALL_THROUGH_R10 = b"\x41\xff\xd2"
_ORDINARY_CALLEES = ("nmethod", "resolve_", "adapters", "vtable", "inlinecache", "ic_miss")
"""Parts of the names of the blobs at which a call of a Java method may point."""

_Scopes = tuple[tuple[int, int], ...]


class _Record(NamedTuple):
    offsets: tuple[int, ...]
    """The bytecode in the wanted method, then in each that is inlined there."""
    address: int


def verified_entry(blob: Blob) -> int:
    """Where every call arrives, once a virtual one has passed its check of the class."""
    vm = blob.vm
    if vm.tables.has("nmethod::_verified_entry_point"):
        return vm.get(blob.address, "nmethod::_verified_entry_point")
    return blob.code.start + vm.get(blob.address, "nmethod::_verified_entry_offset")


def described_by(compiled: Compiled, pc: int) -> int:
    """For an instruction that is about to run. A record right at a call is the previous one's."""
    is_call = compiled.blob.vm.read(pc, 1)[0] == _CALL_OPCODE
    return pc + _CALL.size if is_call and compiled.pc_desc_at(pc + _CALL.size) else pc


def is_named(method: Method, wanted: Wanted) -> bool:
    """Whether the method has the place. A file's path may be shorter or longer than the class's."""
    if wanted.signature is not None:
        return (method.function, method.signature) == (wanted.function, wanted.signature)
    if wanted.function is not None and not f".{method.function}".endswith(f".{wanted.function}"):
        return False
    if wanted.file is not None and not is_same_file(method.file, wanted.file):
        return False
    return wanted.line is None or any(line == wanted.line for _, line in method.lines)


def is_same_file(own: str | None, given: str) -> bool:
    own, given = f"/{own}", f"/{given.removeprefix('./')}"
    return own.endswith(given) or given.endswith(own)


def found_in(compiled: Compiled, points: list[Point]) -> Found:
    version, unit = compiled.version, Unit(compiled.blob.address, compiled.compilation)
    # Only a loop that is already running enters code that was made for its replacement.
    rank = 2 * version.tier + (version.entry_offset is None)
    return Found(unit, compiled.method.function, points, rank, compiled.state <= 0)


def find(
    cache: CodeCache, compiled: Compiled, methods: Collection[Method], wanted: Wanted
) -> Found | None:
    """None if it has no code of that place, as far as it tells."""
    points: dict[int, Point] = {}
    has_place = False
    for method in methods:
        is_own = method.address == compiled.method_address
        at_entry = wanted.line is None and wanted.offset in (None, ENTRY)
        copies = _copies(cache, compiled, method, wanted)
        if is_own and at_entry:
            copies.pop((), None)
        has_place |= bool(copies) or (is_own and not at_entry)
        chosen = [
            Point(each.address, method.file, _line(method, each.offsets[0]), len(each.offsets) - 1)
            for records in copies.values()
            for each in _first(records)
        ]
        starts_there = wanted.line is not None and method.line_at(0) == wanted.line
        if is_own and (at_entry or (starts_there and not copies.get(()))):
            chosen[:0] = _entry(compiled, method)
        points |= {point.address: point for point in chosen}
    return found_in(compiled, [*points.values()]) if points or has_place else None


def _entry(compiled: Compiled, method: Method) -> list[Point]:
    if compiled.version.entry_offset is not None:
        return []
    address = verified_entry(compiled.blob)
    inlines = len(compiled.calls_at(address)) - 1
    return [Point(address, method.file, method.line_at(0), inlines)]


def _copies(
    cache: CodeCache, compiled: Compiled, method: Method, wanted: Wanted
) -> dict[_Scopes, list[_Record]]:
    """The usable records of each copy of the method, by the calls through which it is inlined."""
    copies: dict[_Scopes, list[_Record]] = {}
    if wanted.offset == ENTRY:
        return copies
    for pc_desc in compiled.pc_descs:
        scopes = tuple(compiled.scopes(pc_desc))
        for depth, (address, offset) in enumerate(scopes):
            if address != method.address or not _is_wanted(method, offset, depth, wanted):
                continue
            records = copies.setdefault(scopes[depth + 1 :], [])
            if stop := _stop_for(cache, compiled, pc_desc):
                offsets = tuple(each for _, each in scopes[depth::-1])
                end = compiled.blob.code.start + pc_desc.pc_offset
                records.append(_Record(offsets, stop if wanted.offset is None else end))
    return copies


def _is_wanted(method: Method, offset: int, depth: int, wanted: Wanted) -> bool:
    if wanted.offset is not None:
        return (offset, depth) == (wanted.offset, 0)
    return wanted.line is None or _line(method, offset) == wanted.line


def _first(records: list[_Record]) -> Iterator[_Record]:
    """Several, if the compiler has peeled or unrolled a loop around it."""
    # With DebugNonSafepoints, the code that builds and takes down the frame has records too.
    records = [each for each in records if each.offsets[0] != ENTRY] or records[:1]
    first = min((each.offsets for each in records), default=None)
    return (each for each in records if each.offsets == first)


def _stop_for(cache: CodeCache, compiled: Compiled, pc_desc: PcDesc) -> int | None:
    """The instruction that the record is about. None if that only calls the VM for help."""
    blob = compiled.blob
    address = blob.code.start + pc_desc.pc_offset
    before = blob.vm.read(address - _CALL.size, _CALL.size)
    opcode, distance = _CALL.unpack(before)
    if before.endswith(_CALL_THROUGH_R10) or address >= compiled.stubs_start:
        return None
    if opcode != _CALL_OPCODE or not (callee := cache.at(address + distance)):
        return address
    name = callee.name.lower()
    return address - _CALL.size if any(part in name for part in _ORDINARY_CALLEES) else None


def _line(method: Method, offset: int) -> int | None:
    return method.line_at(max(offset, 0))
