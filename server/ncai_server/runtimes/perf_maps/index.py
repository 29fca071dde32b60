"""Where in a perf map each address has its line. The names stay in the file."""

import os
import re

from ncai_server.runtimes.perf_maps.spans import LONGEST, FullError, Spans
from ncai_server.target.background import patron
from ncai_server.text import decode, printable
from ncai_server.unwind.generated import Label

MOST_READ = 32 << 20
"""At one time. The latest lines win, so those at the end are right without the others."""
_SLICE = 64 << 10
_LONGEST_LINE = 1024
_ANCHOR = 256
_DISPUTED = (1 << 64) - 1
_LINE = re.compile(
    rb"^(?:0[xX])?([0-9a-fA-F]{1,16}) (?:0[xX])?([0-9a-fA-F]{1,16}) (?=[^\n])", re.MULTILINE
)


class Index:
    """Of a file that only grows. Its methods raise OSError."""

    def __init__(self, latest_wins: bool) -> None:
        """Otherwise a place that has had several lines has no name."""
        self._latest_wins = latest_wins
        self._spans = Spans()
        self._position = 0
        self._in_line = False
        """Whether the position is in a line whose rest is of no use."""
        self._anchor = b""
        """The bytes before the position."""
        self.has_skipped = False
        self.is_full = False

    def fits(self, descriptor: int) -> bool:
        """Whether the file still has what was last read from it, and in that place."""
        size = len(self._anchor)
        return os.pread(descriptor, size, self._position - size) == self._anchor

    def read_on(self, descriptor: int, size: int) -> None:
        if size - self._position > MOST_READ:
            # What is skipped may have replaced anything that is known.
            self._spans, self.has_skipped = Spans(), True
            self._position, self._in_line, self._anchor = size - MOST_READ - 1, True, b""
        while self._position < size and not self.is_full:
            data = os.pread(descriptor, min(_SLICE, size - self._position), self._position)
            try:
                used = self._take(data)
            except FullError:
                self._spans, self.is_full = Spans(), True
                return
            if not used:
                return
            self._position += used
            self._anchor = data[max(used - _ANCHOR, 0) : used]
            if self._position < size:
                patron().tick()

    def label(self, descriptor: int, address: int) -> Label | None:
        if (span := self._spans.at(address)) is None or span.key == _DISPUTED:
            return None
        line = os.pread(descriptor, _LONGEST_LINE, span.key).partition(b"\n")[0]
        found = _LINE.match(line)
        if not found or (int(found[1], 16), int(found[2], 16)) != (
            span.start,
            span.end - span.start,
        ):
            return None  # It has been overwritten.
        name = printable(decode(line[found.end() :].removesuffix(b"\r")))
        return Label(name + "..." * (len(line) == _LONGEST_LINE), span.start)

    def _take(self, data: bytes) -> int:
        """Returns how much it has used. A last line without its end is still being written."""
        first, last = 0, data.rfind(b"\n") + 1
        if self._in_line:
            if not last:
                return len(data)
            first, self._in_line = data.index(b"\n") + 1, False
        if len(data) - last >= _LONGEST_LINE:
            last, self._in_line = len(data), True
        for found in _LINE.finditer(data, first, last):
            start, size = int(found[1], 16), int(found[2], 16)
            if 0 < size <= LONGEST and not start + size >> 64:
                self._add(start, start + size, self._position + found.start())
        return last

    def _add(self, start: int, end: int, key: int) -> None:
        if not self._latest_wins and (rivals := self._spans.touching(start, end)):
            start, end, key = min(start, rivals[0].start), max(end, rivals[-1].end), _DISPUTED
            if end - start > LONGEST:
                raise FullError
        self._spans.add(start, end, key)
