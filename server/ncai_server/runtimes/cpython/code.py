"""Code objects, and the calls that frames are making in them."""

from collections.abc import Iterator
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.cpython.layout import OWNED_BY_GENERATOR, Layout
from ncai_server.runtimes.cpython.lines import Lines
from ncai_server.runtimes.cpython.objects import Objects
from ncai_server.runtimes.cpython.runs import BYTE
from ncai_server.runtimes.interface import MethodName, UnreadableError
from ncai_server.text import decode
from ncai_server.unwind.generated import Call

_LONGEST_NAME = 4096
_ROOM_FOR_TABLES = 8 << 20
"""For all the line tables of one look, since any number of frames may lead to a huge one."""
_MOST_IDS = 1 << 16
_TAGS = 3
"""The bits of a reference that 3.14 keeps flags in."""
_VARARGS, _VARKEYWORDS = 4, 8


class Identity(NamedTuple):
    """The address alone would not do: another code object may be given it."""

    address: int
    function: str
    file: str
    first_line: int


class CodeIds:
    """A program may compile code without end, so the oldest ids are forgotten."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._ids: dict[Identity, int] = {}
        self.identities: dict[int, Identity] = {}

    def of(self, identity: Identity) -> int:
        if identity not in self._ids:
            if len(self._ids) >= _MOST_IDS:
                del self._ids[self.identities.pop(next(iter(self.identities)))]
            number = self._ids[identity] = next(self._numbers)
            self.identities[number] = identity
        return self._ids[identity]


class _Body(NamedTuple):
    identity: Identity
    id: int
    size: int
    prologue: int
    """Until it has run so many bytes, a frame has no cells or generator, and Python hides it."""
    lines: Lines


class Codes:
    def __init__(self, objects: Objects, layout: Layout, ids: CodeIds) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._at = layout
        self._ids = ids
        self._bodies: dict[int, _Body] = {}
        self._room = _ROOM_FOR_TABLES

    def call(self, frame: int) -> Call | None:
        """None for a frame that `traceback` would not show."""
        at, memory = self._at, self._memory
        code = memory.word(frame + at.f_code) & ~_TAGS
        body = self._bodies.get(code) or self._body(code)
        if at.minor == 10:
            offset = 2 * memory.int32(frame + at.instruction)
        else:
            offset = memory.word(frame + at.instruction) - self._bytecode(code, frame)
        if not -2 <= offset < body.size or offset % 2:
            raise memory.torn(f"the frame at {frame:#x} is not within its code")
        is_early = at.owner and offset < body.prologue
        if is_early and memory.number(frame + at.owner, BYTE) != OWNED_BY_GENERATOR:
            return None
        _, function, file, first_line = body.identity
        line = first_line if offset < 0 else body.lines.at(offset)
        line = line if line and line > 0 else None
        return Call(body.id, function, "python", max(offset, -1), file, line, record=frame)

    def identify(self, code: int) -> Identity:
        at, memory = self._at, self._memory
        if self._objects.type_name(code) != "code":
            raise memory.torn(f"{code:#x} is not a code object")
        function = self._text(memory.word(code + (at.co_qualname or at.co_name)))
        file = self._text(memory.word(code + at.co_filename))
        return Identity(code, function, file, memory.int32(code + at.co_firstlineno))

    def name(self, identity: Identity) -> MethodName:
        signature = self._signature(identity.address)
        return MethodName(self._ids.of(identity), identity.function, signature, identity.file)

    def name_by_id(self, number: int) -> MethodName | None:
        if (identity := self._ids.identities.get(number)) is None:
            return None
        code = identity.address
        try:
            if self._objects.is_alive(code) and self.identify(code) == identity:
                return self.name(identity)
        except UnreadableError:
            pass
        raise RpcError(Code.INVALID_METHOD, f"the code of {identity.function} has been freed")

    def _body(self, code: int) -> _Body:
        at, memory, objects = self._at, self._memory, self._objects
        identity = self.identify(code)
        if at.co_code:
            size, prologue = objects.length(memory.word(code + at.co_code)), 0
        else:
            size, prologue = 2 * objects.length(code), 2 * memory.int32(code + at.co_firsttraceable)
        table = self._table(memory.word(code + at.co_linetable))
        lines = Lines(table, identity.first_line, at.minor)
        body = self._bodies[code] = _Body(identity, self._ids.of(identity), size, prologue, lines)
        return body

    def _table(self, address: int) -> bytes:
        """Empty if there is no room, as part of one could end in a wrong line."""
        fits = self._objects.length(address) <= self._room
        table = self._objects.data(address, self._room if fits else 0)
        self._room -= len(table)
        return table

    def _bytecode(self, code: int, frame: int) -> int:
        """Without the GIL, each thread specialises a copy of its own."""
        at, memory = self._at, self._memory
        if not at.tlbc_index or not (index := memory.int32(frame + at.tlbc_index)):
            return code + at.co_code_adaptive
        copies = memory.word(code + at.co_tlbc)
        if not 0 < index < memory.word(copies):
            raise memory.torn(f"the frame at {frame:#x} has no bytecode")
        return memory.word(copies + 8 * (index + 1))

    def _signature(self, code: int) -> str:
        at, memory = self._at, self._memory
        variables = memory.word(code + (at.co_varnames if at.co_code else at.co_localsplusnames))
        names = map(self._text, self._objects.sequence(variables))
        flags, only_positional = memory.int32(code + at.co_flags), code + at.co_argcount + 4
        positional, keywords = (
            [name for _, name in zip(range(memory.int32(code + count)), names, strict=False)]
            for count in (at.co_argcount, at.co_kwonlyargcount)
        )
        if count := memory.int32(only_positional):
            positional.insert(count, "/")
        if flags & _VARARGS or keywords:
            positional.append("*" + (next(names, "") if flags & _VARARGS else ""))
        if flags & _VARKEYWORDS:
            keywords.append("**" + next(names, ""))
        return f"({', '.join(positional + keywords)})"

    def _text(self, address: int) -> str:
        return sendable(self._objects.text(address, _LONGEST_NAME))


def sendable(text: str) -> str:
    """A str may have surrogates, which in a file's name stand for bytes that are not UTF-8."""
    if text.isascii():
        return text
    try:
        return decode(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()
