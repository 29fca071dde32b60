"""IL that a profiler has rewritten, and the map back to the IL that was compiled from the source.

A profiler rewrites a method either before it is first compiled, and the map goes into a table of
the method's module, or by a ReJIT, and the map goes into that ReJIT's record. The data-access
library tells of the IL, but of neither map, and its own IL offsets are the rewritten ones.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.runtimes.coreclr.dac import Code, Dac
from ncai_server.runtimes.coreclr.methods import Method
from ncai_server.runtimes.interface import InstrumentedOffset, UnreadableError
from ncai_server.runtimes.memory import Memory

_WORD = 8
_LARGEST_MODULE = 2048
_FURTHEST_NEIGHBOUR = 2 * _WORD
_NO_METHOD = 0x06000000
_MOST_SLOTS, _SLOTS_CHECKED = 1 << 19, 64
_MOST_ENTRIES = 1 << 20
_MARKERS = 1 << 31
"""Offsets from here up are negative ones, such as that of a prologue."""

_TABLE = struct.Struct("<QIIII")
_MAP_SLOT, _IL_SLOT = struct.Struct("<I4xI4xQ"), struct.Struct("<I4xQ")
_REJIT_NODE = struct.Struct("<QI4xQ16xQ8xI4xQ")
_ENTRY = struct.Struct("<III")


class _Key(NamedTuple):
    module: int
    token: int
    desc: int


class Origin(NamedTuple):
    offset: int | None
    exact: bool


class Rewriting:
    """One body of IL that is not the assembly's. The profiler need not have left a map."""

    def __init__(self, entries: list[InstrumentedOffset]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.instrumented)

    def origin(self, instrumented: int) -> Origin:
        """As the runtime has it: what no entry names belongs to the entry before, or the start."""
        if not self.entries:
            return Origin(None, False)
        index = bisect_right(self.entries, instrumented, key=lambda entry: entry.instrumented)
        if not index:
            return Origin(0, False)
        entry = self.entries[index - 1]
        if entry.original >= _MARKERS:
            return Origin(None, False)
        return Origin(entry.original, entry.accurate and entry.instrumented == instrumented)


class Layout:
    """Where a Module points to its table of maps.

    That is not published, and it moves from release to release. So it is learnt from the first
    Module that has such a table, which no other table resembles.
    """

    offset: int | None = None


class Instrumentation:
    """For one look. Any method may raise UnreadableError."""

    def __init__(self, memory: Memory, dac: Dac, layout: Layout) -> None:
        self._memory = memory
        self._dac = dac
        self._layout = layout
        self._tables: dict[int, bytes] = {}

    def of_code(self, code: Code, method: Method) -> Rewriting | None:
        """None if it was compiled from the assembly's own IL.

        A map that cannot be read costs the offsets and not the frame. `map_in_force` says why.
        """
        if code.precompiled or not (method.assembly and method.token):
            return None
        rejit, (il, _) = self._dac.rejit_at(code), self._dac.replaced_il(code.method)
        try:
            return self._read(_Key(method.module.address, method.token, code.method), rejit, il)
        except UnreadableError:
            return Rewriting([]) if rejit or il else None

    def map_in_force(self, method: Method) -> list[InstrumentedOffset]:
        """That of the IL which new calls run."""
        module, token = method.module.address, method.token
        if not (method.assembly and token and (desc := self._dac.method_of_token(module, token))):
            return []
        il, rejit = self._dac.replaced_il(desc)
        rewriting = self._read(_Key(module, token, desc), rejit, il)
        return rewriting.entries if rewriting else []

    def _read(self, method: _Key, rejit: int, first_il: int) -> Rewriting | None:
        if rejit and (rewriting := self._of_rejit(method, rejit)):
            return rewriting
        slot = _find(self._table(method.module), _MAP_SLOT, method.token)
        if slot and slot[1]:
            return self._read_map(*slot[1:])
        if not first_il:
            return None
        if self._layout.offset is None:
            self._prove_search(method, first_il)
        return Rewriting([])

    def _of_rejit(self, method: _Key, rejit: int) -> Rewriting | None:
        """None if the IL was left as it was, as it is when only an inlined method has changed."""
        il, node = self._dac.rejit_record(method.desc, rejit)
        *identity, own_il, count, entries = _REJIT_NODE.unpack(
            self._memory.read(node, _REJIT_NODE.size)
        )
        if identity != [method.module, method.token, rejit] or own_il not in (0, il):
            raise _unknown("the record of a ReJIT")
        return self._read_map(count, entries) if own_il or count else None

    def _read_map(self, count: int, address: int) -> Rewriting:
        if count > _MOST_ENTRIES:
            raise self._memory.torn(f"a profiler's IL map is said to have {count} entries")
        rows = _ENTRY.iter_unpack(self._memory.read(address, count * _ENTRY.size))
        return Rewriting([InstrumentedOffset(old, new, bool(sure)) for old, new, sure in rows])

    def _table(self, module: int) -> bytes:
        """Its slots. A Module has no table until a profiler sets a map there."""
        if module not in self._tables:
            if self._layout.offset is None:
                self._layout.offset = self._search(module)
            offset = self._layout.offset
            pointer = 0 if offset is None else self._memory.word(module + offset)
            start, size = self._header(pointer) if pointer else (0, 0)
            if size is None or (size and not self._holds_maps(start, size)):
                raise self._memory.torn("a module's table of IL maps is not one")
            self._tables[module] = self._memory.read(start, size * _MAP_SLOT.size)
        return self._tables[module]

    def _search(self, module: int) -> int | None:
        found = [
            at for at, start, size in self._hash_tables(module) if self._holds_maps(start, size)
        ]
        if found:
            # A Module's size is not published either, and the next may follow closely.
            others = [each - module for each in self._dac.modules() if each > module]
            found = [at for at in found if at < min(others, default=_LARGEST_MODULE)]
        if len(found) > 1:
            raise _unknown("its module's table of IL maps")
        return found[0] if found else None

    def _prove_search(self, method: _Key, il: int) -> None:
        """No table of maps was recognised. That proves nothing unless its place is seen empty.

        The place is just after that of the table of rewritten IL, in which we know one entry.
        """
        tables = list(self._hash_tables(method.module))
        for at, start, size in tables:
            slots = self._memory.view.read(start, size * _IL_SLOT.size)
            if _find(slots, _IL_SLOT, method.token) == (method.token, il):
                if any(at < other <= at + _FURTHEST_NEIGHBOUR for other, _, _ in tables):
                    raise _unknown("its module's table of IL maps")
                return
        raise _unknown("its module's table of rewritten IL")

    def _hash_tables(self, module: int) -> Iterator[tuple[int, int, int]]:
        """Those that the Module may point to: from which offset, and their slots."""
        fields = self._memory.view.read(module, _LARGEST_MODULE)
        for index, (pointer,) in enumerate(struct.iter_unpack("<Q", _whole(fields, _WORD))):
            start, size = self._header(pointer)
            if size:
                yield index * _WORD, start, size

    def _header(self, pointer: int) -> tuple[int, int | None]:
        """The address and number of slots, if one of the runtime's hash tables (SHash) is there."""
        data = self._memory.view.read(pointer, _TABLE.size) if _is_pointer(pointer) else b""
        if len(data) < _TABLE.size:
            return 0, None
        start, size, count, occupied, limit = _TABLE.unpack(data)
        sound = max(count, occupied) <= limit <= size <= _MOST_SLOTS
        return start, size if sound and (_is_pointer(start) or not size) else None

    def _holds_maps(self, start: int, size: int) -> bool:
        """Every slot has a method's token: a free one has the nil token of methods, not zero."""
        length = min(size, _SLOTS_CHECKED) * _MAP_SLOT.size
        data = self._memory.view.read(start, length)
        return len(data) == length and all(
            token >> 24 == _NO_METHOD >> 24 and (not count or _is_pointer(entries, 4))
            for token, count, entries in _MAP_SLOT.iter_unpack(data)
        )


def _find(slots: bytes, layout: struct.Struct, token: int) -> tuple[int, ...] | None:
    """By looking through them all, which is quick, and assumes nothing of how they are hashed."""
    slots, wanted, at = _whole(slots, layout.size), token.to_bytes(4, "little"), -1
    while (at := slots.find(wanted, at + 1)) >= 0:
        if not at % layout.size:
            return layout.unpack_from(slots, at)
    return None


def _whole(data: bytes, unit: int) -> bytes:
    return data[: len(data) - len(data) % unit]


def _is_pointer(word: int, alignment: int = _WORD) -> bool:
    return 1 << 16 <= word < 1 << 56 and not word % alignment


def _unknown(what: str) -> UnreadableError:
    return UnreadableError(
        f"a profiler has rewritten the method, and {what} is not laid out as in the releases of"
        " .NET that this server knows"
    )
