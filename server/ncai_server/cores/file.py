"""The structure of a core file: its segments, and where its notes are."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch import machines
from ncai_server.linux import roots
from ncai_server.symbols import elf
from ncai_server.symbols.elf import Reader, Segment
from ncai_server.text import decode

ET_EXEC, ET_DYN, _ET_CORE = 2, 3, 4
MAGIC = b"\x7fELF"

_PN_XNUM = 0xFFFF
_MOST_SEGMENTS = _MOST_NOTES = 1 << 19
_NOTE_HEADER, _LONGEST_OWNER = 12, 8
_LARGEST_OFFSET = (1 << 63) - 1
_COMPRESSORS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\0": "xz",
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
}
_APPORT = b"ProblemType:"


class Header(NamedTuple):
    """What `Elf` leaves out, since modules have no use for it."""

    type: int
    entry: int
    segments_at: int
    sections_at: int
    segment_count: int

    @classmethod
    def read(cls, read: Reader) -> "Header | None":
        data = read(0, 64)
        if len(data) < 64 or not data.startswith(MAGIC) or not {data[4], data[5]} <= {1, 2}:
            return None
        order, word = "<>"[data[5] - 1], "IQ"[data[4] - 1]
        return cls(*struct.unpack_from(f"{order}16xH6x3{word}8xH", data))


class Note(NamedTuple):
    owner: bytes
    type: int
    offset: int
    size: int


def open_given(path: bytes, what: str) -> int:
    """A file that the client has named."""
    try:
        return roots.open_regular(path)
    except OSError as error:
        codes = {FileNotFoundError: Code.NOT_FOUND, PermissionError: Code.ACCESS_DENIED}
        message = f"the server cannot open the {what} {decode(path)}: {error.strerror}"
        raise RpcError(codes.get(type(error), Code.ILLEGAL_ARGUMENT), message) from None


def pread(descriptor: int, offset: int, size: int) -> bytes:
    """A read that fails has reached the end of what there is."""
    try:
        return os.pread(descriptor, size, offset) if offset <= _LARGEST_OFFSET else b""
    except OSError:
        return b""


class CoreFile:
    def __init__(self, path: bytes, opened: ExitStack) -> None:
        self.path = path
        self._descriptor = open_given(path, "core file")
        self.opened = opened
        """Closes all that is open for it."""
        opened.callback(os.close, self._descriptor)
        self.status = os.fstat(self._descriptor)
        self.size = self.status.st_size
        self.start = self.read(0, 64)
        header = self._header()
        cpu = machines.cpu_of(self.start)
        self.machine = int.from_bytes(self.start[18:20], "big" if self.start[5] == 2 else "little")
        if cpu is None:
            raise RpcError(
                Code.NOT_AVAILABLE,
                f"{decode(path)} is from a CPU whose cores the server cannot read:"
                f" {32 * self.start[4]}-bit ELF machine {self.machine}",
            )
        self.cpu = cpu
        self.order, self.word = "<>"[self.start[5] - 1], "IQ"[self.start[4] - 1]
        """As `struct` spells them."""
        self.segments = self._segments(header)
        self.full_size = max(
            (s.offset + s.file_size for s in self.segments if s.file_size), default=0
        )
        self.lacks_notes = False
        """Set once `notes` has come to a place where they break off."""

    def read(self, offset: int, size: int) -> bytes:
        return pread(self._descriptor, offset, max(0, min(size, self.size - offset)))

    def notes(self) -> Iterator[Note]:
        room = _MOST_NOTES
        for segment in self.segments:
            at, end = segment.offset, segment.offset + segment.file_size
            while segment.type == elf.PT_NOTE and at + _NOTE_HEADER <= end:
                data = self.read(at, _NOTE_HEADER + _LONGEST_OWNER)
                fields = data.ljust(_NOTE_HEADER, b"\0")
                owner_size, size, kind = struct.unpack_from(f"{self.order}III", fields)
                value = at + _NOTE_HEADER + owner_size + -owner_size % 4
                if not owner_size or not room or value + size > min(end, self.size):
                    self.lacks_notes = True
                    break
                yield Note(data[_NOTE_HEADER:][:owner_size].rstrip(b"\0"), kind, value, size)
                at, room = value + size + -size % 4, room - 1

    def _header(self) -> Header:
        for magic, tool in _COMPRESSORS.items():
            if self.start.startswith(magic):
                raise self._refusal(f"is compressed; unpack it with `{tool} -dk`, and open that")
        if self.start.startswith(_APPORT):
            raise self._refusal("is a crash report; `apport-unpack` gives its CoreDump")
        header = Header.read(self.read)
        if header is None and not self.size:
            raise self._refusal("is empty; see `ulimit -c`, and whether its disk was full")
        if header is None:
            raise self._refusal("is not a core file: it has no ELF header")
        if header.type != _ET_CORE:
            raise self._refusal("is a program or a library, not a core file")
        return header

    def _segments(self, header: Header) -> list[Segment]:
        count, is_wide = header.segment_count, self.word == "Q"
        if count == _PN_XNUM:
            # The count is then the first section's `sh_info`, which the kernel writes last of all.
            info = self.read(header.sections_at + (44 if is_wide else 28), 4)
            count = struct.unpack(f"{self.order}I", info)[0] if len(info) == 4 else _MOST_SEGMENTS
        layout = struct.Struct(self.order + ("IIQQQQQQ" if is_wide else "8I"))
        table = self.read(header.segments_at, min(count, _MOST_SEGMENTS) * layout.size)
        segments: list[Segment] = []
        for row in layout.iter_unpack(table[: len(table) - len(table) % layout.size]):
            at = header.segments_at + len(segments) * layout.size
            if segments and segments[0].type == elf.PT_NOTE and at >= segments[0].offset > 0:
                break
            segments.append(Segment._make(row if is_wide else (row[0], row[6], *row[1:6], row[7])))
        if not segments:
            raise self._refusal("is truncated or corrupt: nothing follows its header")
        return segments

    def _refusal(self, why: str) -> RpcError:
        return RpcError(Code.ILLEGAL_ARGUMENT, f"{decode(self.path)} {why}")
