"""A JIT's list of images. The JIT may be changing it as it is read, and may have corrupted it."""

import zlib
from typing import NamedTuple

from ncai_server.target.module import Module
from ncai_server.target.view import View

REGISTER, UNREGISTER = 1, 2
MOST_ENTRIES = 100_000

_VERSION = 1
_TRIES = 3
_SAMPLE = 16 << 10


class Header(NamedTuple):
    version: int
    action: int
    relevant: int
    first: int

    @property
    def is_known(self) -> bool:
        return self.version == _VERSION


class Entry(NamedTuple):
    address: int
    image: int
    size: int


class Walk(NamedTuple):
    entries: list[Entry]
    """The newest first, as JITs keep them."""
    problem: str | None = None
    is_steady: bool = True


class Descriptor:
    """One `__jit_debug_descriptor`."""

    def __init__(self, view: View, owner: Module, address: int, exported: bool) -> None:
        self._view = view
        self.owner = owner
        self.address = address
        self.exported = exported
        self.is_announced = False
        """Whether the function that the JIT calls at each change is known."""
        layout = owner.layout
        self._header = layout.record("IIWW")
        # Only i386 does not align the size to its 64 bits.
        is_padded = layout.word_size == 4 and view.machine.arch.name != "i386"
        self._entry = layout.record("WWW4xQ" if is_padded else "WWWQ")

    def header(self) -> Header:
        data = self._view.read(self.address, self._header.size)
        return Header(*self._header.unpack(data.ljust(self._header.size, b"\0")))

    def entry(self, address: int) -> Entry | None:
        fields = self._fields(address)
        return Entry(address, *fields[2:]) if fields else None

    def links(self, address: int) -> bool:
        """Whether that entry is in the list, going by its neighbour alone."""
        if self.header().first == address:
            return True
        own = self._fields(address)
        before = self._fields(own[1]) if own else None
        return bool(before and before[0] == address)

    def reaches(self, address: int) -> bool:
        """The same, the long way."""
        return any(entry.address == address for entry in self._walk().entries)

    def fingerprint(self, entry: Entry) -> int:
        """A new image often has the address and size of a freed one. Its tables are at its ends."""
        head = self._view.read(entry.image, min(entry.size, _SAMPLE))
        rest = min(entry.size - len(head), _SAMPLE) if len(head) == _SAMPLE else 0
        tail = self._view.read(entry.image + entry.size - rest, rest) if rest else b""
        return zlib.crc32(tail, zlib.crc32(head))

    def walk(self) -> Walk:
        """Until it reads the same twice."""
        walk = self._walk()
        for _ in range(_TRIES):
            before, walk = walk, self._walk()
            if walk == before:
                return walk
        return Walk(walk.entries, is_steady=False)

    def _walk(self) -> Walk:
        header = self.header()
        if header.first and not header.is_known:
            return Walk([], f"has version {header.version}, and only {_VERSION} is known")
        entries: dict[int, Entry] = {}
        address, problem = header.first, None
        while address and not problem:
            if address in entries:
                problem = "loops"
            elif len(entries) == MOST_ENTRIES:
                problem = f"is read only as far as its newest {MOST_ENTRIES:,} images"
            elif fields := self._fields(address):
                entries[address] = Entry(address, *fields[2:])
                address = fields[0]
            else:
                problem = f"leads to {address:#x}, which is not mapped"
        return Walk(list(entries.values()), problem)

    def _fields(self, address: int) -> tuple[int, ...] | None:
        """The next entry, the previous one, and the image's address and size."""
        data = self._view.read(address, self._entry.size) if address else b""
        return self._entry.unpack(data) if len(data) == self._entry.size else None
