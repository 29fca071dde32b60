"""What a probe must record of a value, and that value back from the record.

The value comes back in a target whose memory is the recorded bytes, so the ordinary description
applies to it. Whatever that description would read has to be recorded, or else is unfit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from struct import Struct
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from ncai_server.arch import ir
from ncai_server.values.compiling import Compiled, nodes
from ncai_server.values.containers import reader_for
from ncai_server.values.description import describe
from ncai_server.values.dynamic import has_vtable
from ncai_server.values.storage import Computed
from ncai_server.values.target import Target
from ncai_server.values.text import LONGEST_INNER_STRING, text_of
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

if TYPE_CHECKING:
    from ncai_server.values.python import Python

T = TypeVar("T")

_LARGEST = 1024
_MOST_STRINGS = 8
_DEEPEST = 32
_STRING = 256
"""For a longer one the probe traps, and the tracer reads it."""
_INNER_STRING = LONGEST_INNER_STRING + 8 - LONGEST_INNER_STRING % 8

_Code = Literal["b", "B", "h", "H", "i", "I", "q", "Q"]
_CODES: dict[int | None, tuple[_Code, _Code]] = {
    1: ("B", "b"), 2: ("H", "h"), 4: ("I", "i"), 8: ("Q", "q"),
}  # fmt: skip


class _Region(NamedTuple):
    """Recorded memory. `pointer` and `start` are offsets in the capture's bytes."""

    pointer: int
    start: int
    length: int
    is_text: bool = False


class Captured(NamedTuple):
    """One capture's bytes in each of many records."""

    data: bytes
    stride: int
    offset: int

    def numbers(self, code: _Code, at: int = 0) -> list[int]:
        view = memoryview(self.data).cast(code)
        return view[(self.offset + at) // view.itemsize :: self.stride // view.itemsize].tolist()


class Capture:
    """Raises `ir.UnfitError`. `fields` take `size` bytes of a record."""

    def __init__(self, target: Target, compiled: Compiled) -> None:
        self.fields: list[ir.Field] = []
        self.size = 0
        self._python = target.python
        self._target = copy(target)
        # An interpreter that is loaded later must not be asked about what was recorded long ago.
        self._target.runtimes = ()
        self._compiled = compiled
        self.type = type = compiled.type
        self._regions: list[_Region] = []
        self._vtables: list[int] = []
        self._contents = 0
        """Where the value's own bytes start."""
        if type.kind is Kind.REFERENCE and (compiled.address or compiled.words):
            own = compiled.address and ir.Load(compiled.address, 8, compiled.checked)
            self._record_memory(type.target, own or compiled.words[0], True)
        elif compiled.address:
            self._record_memory(type, compiled.address, compiled.checked)
        elif compiled.words:
            for word in compiled.words:
                self._add(ir.Word(word))
            self._follow(type, self._held_word)

    def value(self, data: bytes, offset: int = 0) -> Value:
        """The fields start at `offset`."""
        type, compiled = self.type, self._compiled
        if not self.size:
            return compiled.fixed or Value.of_bytes(self._target, type, b"")
        data = data[offset : offset + self.size]
        target = self._replay(data) if self._regions else self._target
        if compiled.address and type.kind is not Kind.REFERENCE:
            return Value.at(target, type, _word(data, 0))
        return Value(target, type, None, Computed(data[: type.size]), 0, compiled.bit_size)

    def variables(self, name: str, captured: Captured) -> dict[tuple[str, ...], list[Any]]:
        """For each of the protocol's variables, its fields that may differ or else all of it."""
        if (numbers := self._numbers(captured)) is None:
            return {(): self._each(captured, lambda value: describe(value, name))}
        columns: dict[tuple[str, ...], list[Any]] = {
            ("text",): self._spelt(numbers),
            ("value",): numbers,
        }
        return columns | ({("address",): captured.numbers("Q")} if self._contents else {})

    def describer(self, name: str) -> Callable[[bytes, int], dict[str, Any]]:
        """For records that come one at a time: from `value`'s arguments to the variable."""
        type, start = self.type, self._contents
        usual: dict[str, Any] = {}
        if not self._is_number:
            return lambda data, offset: describe(self.value(data, offset), name)
        unpack = Struct(f"<{_CODES[type.size][type.signed]}").unpack_from

        def described(data: bytes, offset: int) -> dict[str, Any]:
            if not usual:
                usual.update(describe(self.value(data, offset), name))
            [number] = unpack(data, offset + start)
            text = str(number) if type.kind is Kind.INT else self._spelt([number])[0]
            variable = usual | {"text": text, "value": number}
            if start:
                variable["address"] = _word(data, offset)
            return variable

        return described

    def texts(self, captured: Captured) -> list[str]:
        numbers = self._numbers(captured)
        return self._each(captured, text_of) if numbers is None else self._spelt(numbers)

    def _each(self, captured: Captured, show: Callable[[Value], T]) -> list[T]:
        data, stride, offset = captured
        starts = range(0, len(data), stride)
        own = [data[at + offset : at + offset + self.size] for at in starts]
        shown = {each: show(self.value(each)) for each in set(own)}
        return list(map(shown.__getitem__, own))

    @property
    def _is_number(self) -> bool:
        """Whether it is an integer or a pointer whose description says nothing more."""
        type = self.type
        is_integer = type.kind is Kind.INT and not type.is_character
        is_plain = self.size == self._contents + 8 and type.size in _CODES
        return is_plain and (is_integer or type.kind is Kind.POINTER)

    def _numbers(self, captured: Captured) -> list[int] | None:
        if self._is_number:
            return captured.numbers(_CODES[self.type.size][self.type.signed], self._contents)
        return None

    def _spelt(self, numbers: list[int]) -> list[str]:
        if self.type.kind is Kind.INT:
            return list(map(str, numbers))
        target = self._target
        texts = {
            each: text_of(Value.of_int(target, self.type, each))
            if target.modules.at(each)
            else hex(each)
            for each in set(numbers)
        }
        return list(map(texts.__getitem__, numbers))

    def _replay(self, data: bytes) -> Target:
        # Of the offset to an object's top, a description needs only that it can be read.
        memory = [(_word(data, at) - 16, bytes(8)) for at in self._vtables]
        for pointer, start, length, is_text in self._regions:
            held = data[start : start + length]
            if address := _word(data, pointer):
                memory.append((address, held[: held.find(0) + 1 or length] if is_text else held))

        def read_some(address: int, size: int) -> bytes:
            found = (held[address - at :][:size] for at, held in memory if address >= at)
            return max(found, key=len, default=b"")

        target = copy(self._target)
        target.read_some = read_some
        return target

    def _add(self, field: ir.Field) -> int:
        self.fields.append(field)
        self.size += field.size
        return self.size - field.size

    def _held_word(self, offset: int) -> ir.Node:
        if offset % 8:
            raise ir.UnfitError(f"{self.type.name} is packed, and is not in memory")
        return self._compiled.words[offset // 8]

    def _record_memory(self, type: Type, address: ir.Node, checked: bool) -> None:
        self._add(ir.Word(address))
        self._contents, size = self.size, type.size
        if type.kind is Kind.FUNCTION:
            return
        if not size:
            raise ir.UnfitError(f"the size of {type.name} is not known")
        if type.kind is Kind.ARRAY and type.target.size == 1 and _is_text(type) and size > _STRING:
            text = ir.Text(nodes.provided(address, address), _STRING, whole=True)
            self._regions.append(_Region(0, self._add(text), _STRING, is_text=True))
            return
        if size > _LARGEST:
            raise ir.UnfitError(f"{type.name} has more than {_LARGEST:,} bytes")
        self._regions.append(_Region(0, self._add(ir.Block(address, size, checked)), size))
        self._follow(type, lambda offset: ir.Load(nodes.add(address, offset), 8, checked))

    def _follow(self, type: Type, word_at: Callable[[int], ir.Node]) -> None:
        """Records what the description reads beyond the value's own bytes."""
        strings = list(_strings_in(type, 0, 0, self._python))
        if len(strings) > _MOST_STRINGS:
            raise ir.UnfitError(f"{type.name} has more than {_MOST_STRINGS} strings")
        is_pointer = type.kind is Kind.POINTER
        for offset in strings:
            text = ir.Text(word_at(offset), _STRING if is_pointer else _INNER_STRING, is_pointer)
            self._regions.append(_Region(self._contents + offset, self._add(text), text.size, True))
        if is_pointer and type.target.kind is Kind.RECORD and has_vtable(type.target):
            pointer = word_at(0)
            start = self._add(ir.Word(nodes.choice(pointer, ir.Load(pointer, 8), ir.FALSE)))
            self._regions.append(_Region(self._contents, start, 8))
            self._vtables.append(start)
        elif type.kind is Kind.RECORD and has_vtable(type):
            self._vtables.append(self._contents)


def _word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")


def _is_text(type: Type) -> bool:
    return type.language != "rust" and type.target.is_character


def _strings_in(type: Type, offset: int, depth: int, python: Python | None) -> Iterator[int]:
    """Where it has pointers to C strings. Raises UnfitError if its text needs other memory."""
    kind = type.kind
    is_borrowed = type.language == "rust" and type.name.startswith(("&", "alloc::boxed::Box<"))
    if kind is Kind.REFERENCE or is_borrowed or reader_for(type) or depth > _DEEPEST:
        raise ir.UnfitError(f"what {type.name} holds is elsewhere in memory")
    if python and python.follows(type):
        raise ir.UnfitError(f"{type.name} is a Python object, whose contents a probe cannot record")
    if kind is Kind.POINTER and _is_text(type):
        if type.target.size != 1:
            raise ir.UnfitError(f"{type.name} is a string of wide characters")
        yield offset
    elif kind is Kind.ARRAY:
        if not type.count and _is_text(type):
            raise ir.UnfitError(f"the length of {type.name} is not known")
        step = type.target.size or 0
        for inner in _strings_in(type.target, offset, depth + 1, python):
            yield from (inner + index * step for index in range(min(type.count or 0, _LARGEST)))
    elif kind is Kind.RECORD:
        for member in (*type.members, *(each.member for each in type.layout.variants)):
            if member.locate is not None:
                raise ir.UnfitError(f"{type.name} has a virtual base")
            if not member.artificial:
                start = offset + member.bit_offset // 8
                yield from _strings_in(member.type, start, depth + 1, python)
