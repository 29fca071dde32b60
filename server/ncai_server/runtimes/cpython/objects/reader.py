"""The contents of the built-in types. Each read checks the object's type first."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.runtimes.cpython.objects import layout
from ncai_server.runtimes.cpython.objects.layout import WORD, Build, layout_of
from ncai_server.runtimes.memory import Memory

LONGEST = 1 << 20
"""The most characters, bytes or items that are read at once, unless the caller says."""

_ABSURD_COUNT = 1 << 36
_MOST_DIGITS = 1 << 14
_DIGIT_BITS = 30
_CHUNK = 128
_IMMORTAL = 0xFFFF_FFFF
_SIGNED, _UINT32 = struct.Struct("<q"), struct.Struct("<I")
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class _Keys(NamedTuple):
    """The entries of a dictionary's table, each of which ends with a key and a value."""

    start: int
    entries: int
    words: int


class Objects:
    """As short-lived as its `Memory`. Whatever is not as it should be raises UnreadableError."""

    def __init__(self, memory: Memory, build: Build) -> None:
        self.memory = memory
        self.build = build
        self.layout = layout_of(build)
        self._minor = build.version[1]
        self._flags: dict[int, int] = {}

    def signed(self, address: int) -> int:
        return self.memory.number(address, _SIGNED)

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.memory.read(address, count * WORD))

    def type_of(self, address: int) -> int:
        if address % WORD:
            raise self.memory.torn(f"{address:#x} is not an object")
        type = self.memory.word(address + self.layout.ob_type)
        if type not in self._flags:
            # Every type's type is a kind of `type`, which is its own.
            chain = [type]
            while chain[-1] not in chain[:-1] and len(chain) < 16:
                chain.append(self.memory.word(chain[-1] + self.layout.ob_type))
            flags = [self.memory.word(each + self.layout.tp_flags) for each in chain]
            root = self.memory.text(self.memory.word(chain[-1] + self.layout.tp_name))
            is_rooted = chain[-1] == chain[-2] and root == "type"
            if not is_rooted or not all(each & layout.IS_TYPE for each in flags[1:]):
                raise self.memory.torn(f"{address:#x} is not an object")
            self._flags[type] = flags[0]
        return type

    def flags_of(self, address: int) -> int:
        """Of the object's type."""
        return self._flags[self.type_of(address)]

    def type_name(self, address: int) -> str:
        """The `tp_name` of the object's type, such as `code`, `NoneType` or `Thread`."""
        return self.memory.text(self.memory.word(self.type_of(address) + self.layout.tp_name))

    def is_alive(self, address: int) -> bool:
        """Whether anything refers to it. A freed object keeps its type until it is reused."""
        if self.build.free_threaded:
            local = self.memory.number(address + 12, _UINT32)
            return local == _IMMORTAL or local + (self.signed(address + 16) >> 2) > 0
        # The allocator links its free blocks through this word. 3.14 has flags at its top.
        count = self.memory.word(address) % (1 << (48 if self._minor >= 14 else 64))
        return 0 < count < _ABSURD_COUNT

    def length(self, address: int) -> int:
        """Of a str, bytes, bytearray, tuple, list or dict."""
        return self.plausible(self.signed(address + self.layout.ob_size))

    def plausible(self, count: int) -> int:
        if not 0 <= count < _ABSURD_COUNT:
            raise self.memory.torn(f"an object's length is {count}")
        return count

    def text(self, address: int, most: int | None = None) -> str:
        """A str, or its first `most` characters."""
        count = self._count(address, layout.IS_STR, "a str", most)
        at = self.layout
        state = self.memory.number(address + at.str_state, _UINT32) >> at.str_kind_shift
        width, is_compact, is_ascii = state & 7, state & 8, state & 16
        if width not in _CODECS:
            raise self.memory.torn(f"the str at {address:#x} is not ready")
        if is_compact:
            start = address + (at.ascii_data if is_ascii else at.compact_data)
        else:
            start = self.memory.word(address + at.compact_data)
        data = self.memory.read(start, count * width)
        if width == 2:
            # Not UTF-16: two surrogates side by side stay two characters.
            return "".join(map(chr, struct.unpack(f"<{count}H", data)))
        try:
            return data.decode("ascii" if is_ascii else _CODECS[width], "surrogatepass")
        except UnicodeDecodeError:
            raise self.memory.torn(f"the str at {address:#x} holds no characters") from None

    def data(self, address: int, most: int | None = None) -> bytes:
        """A bytes, or its first `most`."""
        count = self._count(address, layout.IS_BYTES, "a bytes", most)
        return self.memory.read(address + self.layout.ob_sval, count)

    def digits(self, address: int) -> int:
        """How many digits of 30 bits an int has; negative if the int is."""
        self._require(address, layout.IS_INT, "an int")
        size = self.signed(address + self.layout.ob_size)
        if self._minor >= 12:
            size = self.plausible(size >> 3) * (-1 if size & 3 == 2 else 1)
        self.plausible(abs(size))
        return size

    def integer(self, address: int) -> int:
        size = self.digits(address)
        if abs(size) > _MOST_DIGITS:
            raise self.memory.torn(f"the int at {address:#x} has {abs(size)} digits")
        if self.signed(self.type_of(address) + self.layout.tp_itemsize) != _UINT32.size:
            raise self.memory.torn("its ints do not have digits of 30 bits")
        data = self.memory.read(address + self.layout.ob_digit, abs(size) * _UINT32.size)
        number = 0
        for digit in reversed(struct.unpack(f"<{abs(size)}I", data)):
            if digit >> _DIGIT_BITS:
                raise self.memory.torn(f"the int at {address:#x} has a digit of {digit:#x}")
            number = number << _DIGIT_BITS | digit
        return -number if size < 0 else number

    def elements(self, address: int) -> range:
        """Where each of the pointers in a tuple or a list is."""
        at, count = self.layout, self.length(address)
        if self._require(address, layout.IS_TUPLE | layout.IS_LIST, "a tuple") & layout.IS_TUPLE:
            start = address + at.tuple_items
        else:
            start = self.memory.word(address + at.list_items)
            if count > max(self.signed(address + at.list_allocated), 0):
                raise self.memory.torn(f"the list at {address:#x} is longer than its storage")
        if count:
            self.memory.word(start + (count - 1) * WORD)
        return range(start, start + count * WORD, WORD)

    def sequence(self, address: int) -> tuple[int, ...]:
        """The objects in a tuple or a list."""
        count = self._count(address, layout.IS_TUPLE | layout.IS_LIST, "a tuple", None)
        return self.words(self.elements(address).start, count)

    def items(self, address: int) -> Iterator[tuple[int, int]]:
        """The keys and values of a dict, in its order."""
        self._require(address, layout.IS_DICT, "a dict")
        keys = self._keys(self.memory.word(address + self.layout.ma_keys))
        values = self.memory.word(address + self.layout.ma_values)
        if not values:
            return self._combined(keys)
        return self._split(keys, values, self.length(address))

    def item(self, address: int, key: str) -> int | None:
        """What a dict has under a str."""
        return self._under(self.items(address), key)

    def attributes(self, address: int) -> Iterator[tuple[int, int]]:
        """What is or would be in an instance's `__dict__`."""
        at, word = self.layout, self.memory.word
        type, flags = self.type_of(address), self.flags_of(address)
        values = dictionary = 0
        if self._minor >= 11 and flags & layout.MANAGED_DICT:
            dictionary = word(address + at.managed_dict)
            if self._minor == 11:
                values = word(address + at.managed_dict - WORD)
            elif self._minor == 12 and dictionary & 1:
                values, dictionary = dictionary + 1, 0
            elif self._minor >= 13 and flags & layout.INLINE_VALUES:
                inline = address + self.signed(type + at.tp_basicsize)
                is_valid = self.memory.read(inline + 3, 1)[0]
                values = inline if is_valid else 0
        elif offset := self.signed(type + at.tp_dictoffset):
            if offset < 0:
                size = abs(self.signed(address + at.ob_size)) * self.signed(type + at.tp_itemsize)
                size += self.signed(type + at.tp_basicsize)
                offset += size + -size % WORD
            dictionary = word(address + offset)
        if dictionary:
            return self.items(dictionary)
        if values:
            return self._split(self._keys(word(type + at.ht_cached_keys)), values, 0)
        return iter(())

    def attribute(self, address: int, name: str) -> int | None:
        """Of an instance or a module, from its own `__dict__`."""
        return self._under(self.attributes(address), name)

    def members(self, address: int) -> Iterator[int]:
        """Of a set or a frozenset, in its order. The caller has seen to the type."""
        table = self.memory.word(address + self.layout.set_table)
        size = self.plausible(self.signed(address + self.layout.set_mask)) + 1
        if size & size - 1:
            raise self.memory.torn(f"the set at {address:#x} has a table of {size}")
        for key, hash in self._rows(table, size, 2):
            # A deleted member leaves a dummy, with a hash that no object has.
            if key and hash != (1 << 64) - 1:
                yield key

    def _under(self, items: Iterator[tuple[int, int]], name: str) -> int | None:
        for key, value in items:
            is_like = self.signed(key + self.layout.ob_size) == len(name)
            if is_like and self.flags_of(key) & layout.IS_STR and self.text(key) == name:
                return value
        return None

    def _keys(self, address: int) -> _Keys:
        if self._minor == 10:
            size, _, _, count = self.words(address + WORD, 4)
            width = 1 if size <= 0xFF else 2 if size <= 0xFFFF else 4 if size < 1 << 32 else 8
            keys = _Keys(address + 40 + size * width, count, 3)
        else:
            size_bits, index_bits, kind = self.memory.read(address + WORD, 3)
            size, count = 1 << size_bits, self.memory.word(address + 24)
            keys = _Keys(address + 32 + (1 << index_bits), count, 2 if kind else 3)
        if size & size - 1 or count > self.plausible(size):
            raise self.memory.torn(f"the keys at {address:#x} are not a dict's")
        return keys

    def _combined(self, keys: _Keys) -> Iterator[tuple[int, int]]:
        return ((row[-2], row[-1]) for row in self._rows(*keys) if row[-1])

    def _split(self, keys: _Keys, values: int, used: int) -> Iterator[tuple[int, int]]:
        """The instances of a class share their keys, and each has the order of its own."""
        order: bytes | range
        if self._minor == 10:
            order = range(used)
        elif self._minor <= 12:
            used = self.memory.read(values - 2, 1)[0]
            order = self.memory.read(values - 2 - used, used)[::-1]
        else:
            capacity, used = self.memory.read(values, 2)
            values += WORD
            order = self.memory.read(values + capacity * WORD, used)
        for index in order:
            if index >= keys.entries:
                raise self.memory.torn(f"the values at {values:#x} have no keys")
            key = self.memory.word(keys.start + ((index + 1) * keys.words - 2) * WORD)
            if value := self.memory.word(values + index * WORD):
                yield key, value

    def _rows(self, start: int, count: int, words: int) -> Iterator[tuple[int, ...]]:
        empty = 0
        for first in range(0, count, _CHUNK):
            size = words * WORD
            data = self.memory.read(start + first * size, min(_CHUNK, count - first) * size)
            empty = 0 if data.strip(b"\0") else empty + _CHUNK
            if empty > 16 * LONGEST:
                raise self.memory.torn(f"the table at {start:#x} is empty for too long")
            if not empty:
                yield from struct.iter_unpack(f"<{words}Q", data)

    def _count(self, address: int, flag: int, what: str, most: int | None) -> int:
        self._require(address, flag, what)
        count = self.length(address)
        if most is None and count > LONGEST:
            raise self.memory.torn(f"{what} at {address:#x} has a length of {count}")
        return count if most is None else min(count, most)

    def _require(self, address: int, flag: int, what: str) -> int:
        flags = self.flags_of(address)
        if not flags & flag:
            raise self.memory.torn(f"{address:#x} is not {what}")
        return flags
