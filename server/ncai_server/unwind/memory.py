"""A stack's memory, read a page at a time: a walk takes a few words from each of many frames."""

import struct

from ncai_server.target.view import View

_PAGE = 4096


class StackMemory:
    def __init__(self, view: View) -> None:
        self._read = view.read
        arch = view.machine.arch
        self.word_size, self._order = arch.word_size, arch.byte_order
        self._unpack = _WORDS[self.word_size, self._order].unpack_from
        self._pages: dict[int, bytes] = {}

    def word(self, address: int) -> int | None:
        offset = address % _PAGE
        page = self._pages.get(address - offset)
        if page is None:
            page = self._read(address - offset, _PAGE) if address >= 0 else b""
            self._pages[address - offset] = page
        if offset + self.word_size <= len(page):
            value: int = self._unpack(page, offset)[0]
            return value
        data = self._read(address, self.word_size) if address >= 0 else b""
        return int.from_bytes(data, self._order) if len(data) == self.word_size else None

    def forget(self) -> None:
        self._pages.clear()


_WORDS = {
    (size, order): struct.Struct(mark + code)
    for size, code in ((4, "I"), (8, "Q"))
    for order, mark in (("little", "<"), ("big", ">"))
}
