"""The three framings: bytes in, frames out, with a cap and without I/O.

    reader = PrefixReader()
    reader.received(sock.recv_into(reader.space()))   # or reader.feed(data)
    while (frame := reader.next_frame()) is not None:
        message = msgpack.unpackb(frame)

A frame is a view of the reader's buffer, so a large one is never copied. It is valid until the
next `space()` or `feed()`. Frames are pulled one by one because a message may change the limit
for the next, as a successful `server.hello` does.
"""

import re
import struct
from abc import ABC, abstractmethod
from enum import Enum
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.limits import MESSAGE_BYTES

Buffer = bytes | bytearray | memoryview

PREFIX = struct.Struct(">I")
BOM = b"\xef\xbb\xbf"

_CHUNK = 64 << 10
_LARGEST_FIRST_BYTE = 0x02
_HEADER_BYTES = 1 << 10
_HEADER_LINE = re.compile(rb"([A-Za-z0-9-]+):[ \t]*(.*?)[ \t]*\r?")
_HTTP_REQUEST = re.compile(rb"[A-Z-]{3,20} \S+ HTTP/\d")
_NOT_BLANK = re.compile(rb"[^ \t\r\n]")


class Framing(Enum):
    MSGPACK = "msgpack"
    HEADERS = "headers"
    LINES = "lines"

    @staticmethod
    def detect(first_byte: int) -> "Framing | None":
        """The framing that a connection's first byte selects; None for HTTP, TLS and noise."""
        if first_byte <= _LARGEST_FIRST_BYTE:
            return Framing.MSGPACK
        if first_byte in b"Cc":
            return Framing.HEADERS
        if first_byte in b"{[ \t\r\n" or first_byte == BOM[0]:
            return Framing.LINES
        return None

    def reader(self, limit: int = MESSAGE_BYTES) -> "Reader":
        return _READERS[self](limit)

    def wrap(self, size: int) -> tuple[bytes, bytes]:
        """What goes before and after a message of `size` bytes."""
        if self is Framing.MSGPACK:
            return PREFIX.pack(size), b""
        if self is Framing.HEADERS:
            return b"Content-Length: %d\r\n\r\n" % size, b""
        return b"", b"\n"


class FrameTooLarge(RpcError):
    """The reader skips this frame as it arrives, and goes on with the next."""

    def __init__(self, limit: int, size: int | None = None) -> None:
        what = "the message" if size is None else f"a message of {size} bytes"
        super().__init__(
            Code.LIMIT_EXCEEDED, f"{what} is beyond the limit of {limit} bytes", limit=limit
        )


class BrokenFraming(RpcError):
    """There is no telling where the next frame starts, so the connection must end."""


def pack_frame(message: Any) -> bytes:
    """A message in the msgpack framing."""
    body: bytes = msgpack.packb(message)
    return PREFIX.pack(len(body)) + body


class Reader(ABC):
    """A receive buffer, which a subclass cuts into frames."""

    def __init__(self, limit: int = MESSAGE_BYTES) -> None:
        self.limit = limit
        self._buffer = bytearray(_CHUNK)
        self._view = memoryview(self._buffer)
        self._start = 0
        self._end = 0
        self._expected = 0
        """The size of the frame that is arriving or, between frames, of the latest."""
        self._unwanted = 0

    @property
    def held(self) -> int:
        """How many bytes have been received, and not yet returned in a frame."""
        return self._end - self._start

    def space(self) -> memoryview:
        """Where to receive next; never empty. Report the count to `received`."""
        held = self._end - self._start
        capacity = len(self._buffer)
        if self._expected > capacity:
            self._move_to(bytearray(self._expected + _CHUNK))
        elif held == capacity:
            self._move_to(bytearray(2 * capacity))
        elif capacity > _CHUNK > self._expected and not held:
            # A run of large frames reuses its buffer; the first small one gives the memory back.
            self._move_to(bytearray(_CHUNK))
        elif self._start:
            if held:
                self._view[:held] = self._view[self._start : self._end]
            self._start, self._end = 0, held
        return self._view[self._end :]

    def received(self, count: int) -> None:
        self._end += count

    def feed(self, data: Buffer) -> None:
        """Copies bytes in, for a source that cannot receive into `space()`."""
        rest = memoryview(data)
        while rest:
            space = self.space()
            count = min(len(space), len(rest))
            space[:count] = rest[:count]
            self._end += count
            rest = rest[count:]

    def finish(self) -> None:  # noqa: B027
        """No more bytes will come."""

    @abstractmethod
    def next_frame(self) -> memoryview | None:
        """The next whole frame, or None until more bytes arrive.

        Raises `FrameTooLarge`, after which reading may go on, or `BrokenFraming`.
        """

    def _move_to(self, buffer: bytearray) -> None:
        held = self._end - self._start
        view = memoryview(buffer)
        view[:held] = self._view[self._start : self._end]
        self._buffer, self._view, self._start, self._end = buffer, view, 0, held

    def _skip_unwanted(self) -> None:
        count = min(self._unwanted, self._end - self._start)
        self._unwanted -= count
        self._start += count

    def _body(self, header_size: int, size: int) -> memoryview | None:
        """The `size` bytes after a header, once they are all here."""
        if size > self.limit:
            self._unwanted = header_size + size
            raise FrameTooLarge(self.limit, size)
        self._expected = header_size + size
        end = self._start + self._expected
        if end > self._end:
            return None
        self._start = end
        return self._view[end - size : end]


class PrefixReader(Reader):
    """A 4-byte big-endian length, then that many bytes."""

    def next_frame(self) -> memoryview | None:
        if self._unwanted:
            self._skip_unwanted()
        if self._end - self._start < PREFIX.size:
            return None
        (size,) = PREFIX.unpack_from(self._buffer, self._start)
        if size >> 24 > _LARGEST_FIRST_BYTE:
            # More likely a stream out of step than a message; skipping it could take gigabytes.
            raise BrokenFraming(
                Code.LIMIT_EXCEEDED,
                f"the length prefix {size:#010x} is far beyond the limit of {self.limit} bytes",
                limit=self.limit,
            )
        return self._body(PREFIX.size, size)


class HeaderReader(Reader):
    """Headers that include `Content-Length`, an empty line, then that many bytes."""

    def next_frame(self) -> memoryview | None:
        if self._unwanted:
            self._skip_unwanted()
        size = None
        position = self._start
        stop = min(self._end, self._start + _HEADER_BYTES)
        while (newline := self._buffer.find(b"\n", position, stop)) >= 0:
            line = bytes(self._view[position:newline])
            first, position = position == self._start, newline + 1
            if line not in (b"", b"\r"):
                size = self._length_after(line, size)
            elif first:
                self._start = position  # Some writers end each body with a newline.
                stop = min(self._end, self._start + _HEADER_BYTES)
            elif size is None:
                raise BrokenFraming(Code.PARSE_ERROR, "the headers lack Content-Length")
            else:
                return self._body(position - self._start, size)
        if self.held >= _HEADER_BYTES:
            raise BrokenFraming(Code.PARSE_ERROR, f"the headers exceed {_HEADER_BYTES} bytes")
        return None

    @staticmethod
    def _length_after(line: bytes, size: int | None) -> int | None:
        header = _HEADER_LINE.fullmatch(line)
        if header is None:
            raise BrokenFraming(Code.PARSE_ERROR, "expected a header such as Content-Length: 42")
        if header[1].lower() != b"content-length":
            return size
        if size is not None or not header[2].isdigit():
            raise BrokenFraming(Code.PARSE_ERROR, "Content-Length must be one decimal number")
        return int(header[2])


class LineReader(Reader):
    """One frame a line. Blank lines are passed over, and the last line needs no newline."""

    def __init__(self, limit: int = MESSAGE_BYTES) -> None:
        super().__init__(limit)
        self._searched = 0
        self._overlong = False

    def finish(self) -> None:
        self.feed(b"\n")

    def next_frame(self) -> memoryview | None:
        while (newline := self._buffer.find(b"\n", self._start + self._searched, self._end)) >= 0:
            start, self._start, self._searched = self._start, newline + 1, 0
            if self._overlong:
                self._overlong = False
            elif (line := self._line(start, newline)) is not None:
                return line
        self._searched = self.held
        if self._overlong or self.held > self.limit:
            self._start, self._searched = self._end, 0
            if not self._overlong:
                self._overlong = True
                raise FrameTooLarge(self.limit)
        return None

    def _line(self, start: int, end: int) -> memoryview | None:
        if end - start > self.limit:
            raise FrameTooLarge(self.limit)
        if self._buffer.startswith(BOM, start, end):
            start += len(BOM)
        text = _NOT_BLANK.search(self._buffer, start, end)
        if text is None:
            return None
        if _HTTP_REQUEST.match(self._buffer, text.start(), end):
            # Reading on would reach the request's body, which a web page can choose.
            raise BrokenFraming(Code.PARSE_ERROR, "this is an ncai server, not an HTTP server")
        return self._view[start:end]


_READERS: dict[Framing, type[PrefixReader | HeaderReader | LineReader]] = {
    Framing.MSGPACK: PrefixReader,
    Framing.HEADERS: HeaderReader,
    Framing.LINES: LineReader,
}
