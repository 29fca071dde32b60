"""The four ways in which ELF lays out its records: two word sizes in two byte orders."""

import struct
import sys
from array import array
from collections.abc import Sequence
from typing import Literal

ByteOrder = Literal["little", "big"]


class Layout:
    def __init__(self, word_size: int, byte_order: ByteOrder) -> None:
        self.word_size = word_size
        self.byte_order: ByteOrder = byte_order
        self.ident = b"\x7fELF" + bytes([word_size // 4, 1 if byte_order == "little" else 2])
        self.header = self.record("16sHHIWWWIHHHHHH")
        self.section = self.record("IIWWWWIIWW")
        # These two have their fields in another order with 64 bits, to keep them aligned.
        self.segment = self.record("IIQQQQQQ" if word_size == 8 else "8I")
        self.symbol = self.record("IBBHQQ" if word_size == 8 else "IIIBBH")

    def record(self, fields: str) -> struct.Struct:
        """In this byte order. `W` stands for an unsigned word, and `w` for a signed one."""
        unsigned, signed = "Qq" if self.word_size == 8 else "Ii"
        mark = "<" if self.byte_order == "little" else ">"
        return struct.Struct(mark + fields.replace("W", unsigned).replace("w", signed))

    def numbers(self, code: Literal["H", "I", "Q"], data: bytes | memoryview) -> Sequence[int]:
        """As many as `data` holds in full."""
        numbers = array(code)
        whole = memoryview(data)[: len(data) - len(data) % numbers.itemsize]
        if self.byte_order == sys.byteorder:
            return whole.cast(code)
        numbers.frombytes(whole)
        numbers.byteswap()
        return numbers


LITTLE_64 = Layout(8, "little")
BY_IDENT = {
    layout.ident: layout
    for layout in (LITTLE_64, Layout(8, "big"), Layout(4, "little"), Layout(4, "big"))
}
"""By the first six bytes of a file."""
