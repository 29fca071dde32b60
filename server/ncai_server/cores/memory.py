"""A dead process's memory: what was dumped, and behind that the files that were mapped."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Generic, NamedTuple, Protocol, TypeVar

from ncai_server.cores.file import CoreFile
from ncai_server.cores.notes import Mapping
from ncai_server.symbols import elf


class Span(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


_S = TypeVar("_S", bound=Span)


class Spans(Generic[_S]):
    """Ranges in address order. Of those that overlap, only the first is kept."""

    def __init__(self, spans: Iterable[_S]) -> None:
        self._spans: list[_S] = []
        for span in sorted(spans, key=lambda span: span.start):
            if span.start < span.end and (not self._spans or span.start >= self._spans[-1].end):
                self._spans.append(span)
        self._starts = [span.start for span in self._spans]

    def __iter__(self) -> Iterator[_S]:
        return iter(self._spans)

    def at(self, address: int) -> _S | None:
        index = bisect_right(self._starts, address)
        return self._spans[index - 1] if index and address < self._spans[index - 1].end else None

    def next_start(self, address: int) -> int:
        index = bisect_right(self._starts, address)
        return self._starts[index] if index < len(self._starts) else 1 << 64


class Load(NamedTuple):
    start: int
    end: int
    flags: int
    offset: int
    dumped: int
    """How many of its bytes were to be written."""


class Backing(Protocol):
    """A file that was mapped."""

    @property
    def problem(self) -> str | None:
        """Why it cannot be read."""

    def read(self, offset: int, size: int) -> bytes: ...

    def flags_at(self, mapping: Mapping) -> int | None:
        """The permissions with which a loader maps that part of it."""


class Memory:
    def __init__(self, file: CoreFile) -> None:
        self._file = file
        top = (1 << 8 * file.cpu.arch.word_size) - 1
        self.loads = Spans(
            Load(
                s.address, min(s.address + s.size, top), s.flags, s.offset, min(s.file_size, s.size)
            )
            for s in file.segments
            if s.type == elf.PT_LOAD
        )
        self.mappings: Spans[Mapping] = Spans(())
        self.backings: dict[Mapping, Backing] = {}

    def back(self, backings: dict[Mapping, Backing]) -> None:
        self.backings |= backings
        self.mappings = Spans(self.backings)

    def read(self, address: int, size: int, dumped_only: bool = False) -> bytes:
        """Up to `size` bytes."""
        pieces, end = [], address + size
        while address < end and (piece := self._piece(address, end - address, dumped_only)):
            pieces.append(piece)
            address += len(piece)
        return b"".join(pieces)

    def dumped(self, address: int, size: int) -> bytes:
        return self.read(address, size, dumped_only=True)

    def loss_at(self, address: int) -> str | None:
        """For an address that cannot be read. None if the process had nothing there."""
        load, mapping = self.loads.at(address), self.mappings.at(address)
        if load and address - load.start < load.dumped:
            return "is lost: the core file is truncated"
        if mapping:
            problem = self.backings[mapping].problem
            return f"was not dumped, and {problem or 'lies beyond the end of its file'}"
        return "was not dumped" if load else None

    def pieces(self) -> Iterator[tuple[int, int, Load | None, Mapping | None]]:
        """The address space, cut wherever a segment or a mapping starts or ends."""
        spans: list[Span] = [*self.loads, *self.mappings]
        for start, end in pairwise(sorted({at for span in spans for at in (span.start, span.end)})):
            load, mapping = self.loads.at(start), self.mappings.at(start)
            if load or mapping:
                yield start, end, load, mapping

    def _piece(self, address: int, size: int, dumped_only: bool) -> bytes:
        load, is_cut_off = self.loads.at(address), False
        if load and (within := address - load.start) < load.dumped:
            if data := self._file.read(load.offset + within, min(size, load.dumped - within)):
                return data
            is_cut_off = True
        mapping = None if dumped_only else self.mappings.at(address)
        if mapping is None:
            return b""
        backing = self.backings[mapping]
        # What was worth dumping may have been changed, even if it was read-only by the end.
        if is_cut_off and (backing.flags_at(mapping) or elf.PF_W) & elf.PF_W:
            return b""
        end = min(address + size, mapping.end, self.loads.next_start(address))
        return backing.read(mapping.offset + address - mapping.start, end - address)
