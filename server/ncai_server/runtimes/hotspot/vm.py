"""The VM's C++ objects, by the names in its tables."""

import struct
from collections.abc import Iterator
from functools import cached_property

from ncai_server.runtimes.hotspot.memory import Memory, torn
from ncai_server.runtimes.hotspot.tables import Tables
from ncai_server.target.view import View

WORD = 8
_LONGEST_LIST = 1 << 22


class Vm(Memory):
    def __init__(self, view: View, tables: Tables) -> None:
        super().__init__(view)
        self.tables = tables
        self._symbols: dict[int, str] = {}

    def get(self, address: int, field: str) -> int:
        offset, layout = self.tables.field(field)
        return self.number(address + offset, layout)

    def static(self, field: str) -> int:
        return self.get(0, field)

    def words(self, address: int, count: int) -> tuple[int, ...]:
        data = self.read(address, count * WORD)
        return struct.unpack(f"{count}P", data)

    def chain(self, first: int, link: str) -> Iterator[int]:
        seen: set[int] = set()
        while first:
            if first in seen or len(seen) > _LONGEST_LIST:
                raise torn(f"the list of {link} has no end")
            seen.add(first)
            yield first
            first = self.get(first, link)

    def symbol_bytes(self, address: int) -> bytes:
        body = address + self.tables.offset("Symbol::_body")
        return self.read(body, self.get(address, "Symbol::_length"))

    def symbol(self, address: int) -> str:
        if address not in self._symbols:
            self._symbols[address] = _from_modified_utf8(self.symbol_bytes(address))
        return self._symbols[address]

    @cached_property
    def major_version(self) -> int:
        return self.static("Abstract_VM_Version::_vm_major_version")

    def flag_address(self, name: str) -> int | None:
        """Of the value of a `-XX` option."""
        return self.tables.flags(self).get(name)

    def flag(self, name: str) -> bool:
        address = self.flag_address(name)
        return address is not None and bool(self.read(address, 1)[0])

    def numbers(self, data: bytes, position: int = 0) -> "Numbers":
        # The tables do not tell that JDK 20 took the zero byte out of this encoding.
        return Numbers(data, position, int(self.major_version >= 20))


class Numbers:
    """A stream in UNSIGNED5: up to five bytes a number, of which one below 192 is the last."""

    __slots__ = ("_bias", "_data", "position")

    def __init__(self, data: bytes, position: int, bias: int) -> None:
        self._data = data
        self.position = position
        self._bias = bias

    def byte(self) -> int:
        if not 0 <= self.position < len(self._data):
            raise torn("a stream of numbers runs past its end")
        self.position += 1
        return self._data[self.position - 1]

    def unsigned(self) -> int:
        total = 0
        for shift in range(0, 30, 6):
            byte = self.byte()
            total += byte - self._bias << shift
            if byte < 192:
                break
        return total

    def signed(self) -> int:
        value = self.unsigned()
        return value >> 1 ^ -(value & 1)


def _from_modified_utf8(raw: bytes) -> str:
    """Java spells NUL in two bytes, and what is beyond 16 bits as two surrogates."""
    if raw.isascii():
        return raw.decode()
    try:
        halves = raw.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise torn("a name is not UTF-8") from None
    return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
