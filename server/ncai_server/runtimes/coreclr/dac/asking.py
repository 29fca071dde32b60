"""The shapes that the library's methods come in: one fills a struct, a string or an array."""

import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from ncai_server.runtimes.coreclr.dac.child import Argument
from ncai_server.runtimes.coreclr.dac.connection import Connection, Interface, failed, number
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.memory import torn

Subject = Interface | int

_E_FAIL = 0x80004005
_CUT_SHORT = 0x80131C49
"""CORDBG_E_READVIRTUAL_FAILURE."""

_USUAL_TEXT, _LONGEST_TEXT = 512, 32768
_USUAL_ROWS, _MOST_ROWS = 128, 1 << 18
_MOST_OBJECTS = 20_000
_MOST_READS_FOR_CODE = 2_000
"""It takes one for each 256 bytes of a method, and a few for each funclet."""


class TornError(UnreadableError):
    """The library works, but what it read makes no sense."""


def damaged(what: str) -> TornError:
    return TornError(torn(".NET", what).message)


def wide(data: bytearray) -> str:
    return data.decode("utf-16-le", "replace").partition("\0")[0]


def check(result: int, what: str) -> None:
    if failed(result):
        raise damaged(f"{what} cannot be read (error {result:#010x})")


class Asking(Connection):
    def about_code(self, subject: Subject, slot: int, *arguments: Argument) -> int:
        """As `call`, for a question about an address of code.

        In a ReadyToRun image the library searches backwards for a method that has been called. If
        there is none, it goes on through all of memory. A read that fails makes it give up.
        """
        self.start().ration(_MOST_READS_FOR_CODE)
        result = self.call(subject, slot, *arguments)
        if result == _CUT_SHORT:
            # Or the next search would start counting where this one stopped.
            self.forget()
        return result

    def record(
        self, what: str, layout: struct.Struct, subject: Subject, slot: int, *arguments: Argument
    ) -> tuple[int, ...]:
        """For a method whose last argument is the struct."""
        out = bytearray(layout.size)
        check(self.call(subject, slot, *arguments, out), what)
        return layout.unpack(out)

    def text(self, slot: int, *arguments: Argument) -> str | None:
        """For one of ISOSDacInterface that goes on with a capacity, a buffer and the length."""
        for room in (_USUAL_TEXT, _LONGEST_TEXT):
            out, needed = bytearray(2 * room), bytearray(4)
            result = self.call(Interface.SOS, slot, *arguments, room, out, needed)
            if number(needed) <= room:
                return None if failed(result) else wide(out)
        raise damaged(f"a name is said to have {number(needed)} characters")

    def rows(
        self, what: str, layout: struct.Struct, subject: Subject, slot: int, *arguments: Argument
    ) -> list[tuple[int, ...]]:
        """As `text`, for an array.

        Methods of IXCLRData* take the length before the buffer, and fail if they have no array.
        """
        room = _USUAL_ROWS
        while room <= _MOST_ROWS:
            out, needed = bytearray(layout.size * room), bytearray(4)
            pair = (out, needed) if subject is Interface.SOS else (needed, out)
            result = self.call(subject, slot, *arguments, room, *pair)
            if result == _E_FAIL and subject is not Interface.SOS:
                return []
            check(result, what)
            # Some methods stop counting when the array is full.
            if (count := number(needed)) < room:
                return list(layout.iter_unpack(out[: count * layout.size]))
            room = max(count + 1, 4 * room)
        raise damaged(f"{what} is said to have {count} entries")

    @contextmanager
    def objects(self, subject: Subject, slot: int, *arguments: Argument) -> Iterator[Iterator[int]]:
        """For the methods that start, advance and end an enumeration, in three slots in a row."""
        handle = bytearray(8)

        def advance() -> Generator[int, None, None]:
            for _ in range(_MOST_OBJECTS):
                with self.object(subject, slot + 1, handle) as found:
                    if not found:
                        return
                    yield found
            raise damaged("a list has no end")

        if self.call(subject, slot, *arguments, handle):
            yield iter(())
            return
        each = advance()
        try:
            yield each
        finally:
            each.close()
            self.tell(subject, slot + 2, number(handle))
