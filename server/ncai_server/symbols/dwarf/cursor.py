"""Reads DWARF's encodings, from data that is not trusted."""

from ncai_server.symbols.layout import ByteOrder

_LONG_FORMAT = 0xFFFFFFFF
_LONGEST_PATH = 4096


class CorruptError(Exception):
    pass


class Cursor:
    def __init__(self, data: memoryview, byte_order: ByteOrder, at: int = 0) -> None:
        self.byte_order: ByteOrder = byte_order
        self.data = data
        self.at = at
        self.offset_size = 4

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise CorruptError
        return self.data[start : self.at].tobytes()

    def fixed(self, size: int) -> int:
        start = self.at
        self.at = end = start + size
        if end > len(self.data):
            raise CorruptError
        return int.from_bytes(self.data[start:end], self.byte_order)

    def offset(self) -> int:
        return self.fixed(self.offset_size)

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.fixed(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise CorruptError

    def string(self) -> bytes:
        size = self.data[self.at : self.at + _LONGEST_PATH].tobytes().find(b"\0")
        if size < 0:
            raise CorruptError
        return self.take(size + 1)[:-1]

    def initial_length(self) -> int:
        """Begins a unit, and gives where it ends."""
        length, self.offset_size = self.fixed(4), 4
        if length == _LONG_FORMAT:
            length, self.offset_size = self.fixed(8), 8
        if self.at + length > len(self.data):
            raise CorruptError
        return self.at + length
