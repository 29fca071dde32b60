"""A runtime's memory, each page as it was when first read: its structures are many and small."""

import struct

from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.view import View
from ncai_server.unwind.spots import StackCopy

_PAGE = 4096
_MOST_PAGES = 2048
_LARGEST = 16 << 20
_LONGEST_TEXT = 1024
_WORD, _INT32 = struct.Struct("P"), struct.Struct("i")


class Memory:
    def __init__(self, view: View, owner: str) -> None:
        self.view = view
        self._owner = owner
        self._pages: dict[int, bytes] = {}
        self._copy: StackCopy | None = None

    def lay_over(self, copy: StackCopy | None) -> None:
        """From now on that part of a stack is read from a sample's copy."""
        if copy is not self._copy:
            for each in filter(None, (self._copy, copy)):
                for start in each.span[::_PAGE]:
                    self._pages.pop(start, None)
            self._copy = copy

    def number(self, address: int, layout: struct.Struct) -> int:
        offset = address % _PAGE
        if offset + layout.size <= _PAGE:
            page = self._pages.get(address - offset) or self._page(address)
        else:
            page, offset = self.read(address, layout.size), 0
        value: int = layout.unpack_from(page, offset)[0]
        return value

    def word(self, address: int) -> int:
        return self.number(address, _WORD)

    def int32(self, address: int) -> int:
        return self.number(address, _INT32)

    def read(self, address: int, size: int) -> bytes:
        offset = address % _PAGE
        if 0 < size <= _PAGE - offset:
            return self._page(address)[offset : offset + size]
        data = self._read(address, size) if 0 < size <= _LARGEST else b""
        if len(data) != size:
            raise self.torn(f"{size} bytes at {address:#x} cannot be read")
        return data

    def text(self, address: int) -> str:
        """A C string."""
        page, offset = self._page(address), address % _PAGE
        end = page.find(0, offset)
        raw = page[offset:end] if end >= 0 else self._read(address, _LONGEST_TEXT)
        return raw.partition(b"\0")[0].decode(errors="backslashreplace")

    def torn(self, what: str) -> UnreadableError:
        return torn(self._owner, what)

    def _page(self, address: int) -> bytes:
        start = address - address % _PAGE
        page = self._pages.get(start)
        if page is None:
            page = self._read(start, _PAGE)
            if len(page) < _PAGE:
                raise self.torn(f"nothing is mapped at {address:#x}")
            if len(self._pages) >= _MOST_PAGES:
                self._pages.clear()
            self._pages[start] = page
        return page

    def _read(self, address: int, size: int) -> bytes:
        if self._copy and address in self._copy.span:
            return self._copy.read(address, size)
        return self.view.read(address, size) if 0 < address < 1 << 63 else b""


def torn(owner: str, what: str) -> UnreadableError:
    return UnreadableError(f"{owner}'s data is being changed, or is damaged: {what}")
