"""What a managed runtime tells the unwinder about the code that it generates or interprets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ncai_server.unwind.rules import Rule

if TYPE_CHECKING:
    from ncai_server.unwind.frames import NativeFrame

PARTLY_MISDESCRIBED = frozenset({"libcoreclr.so"})
"""Walkers are also shown these libraries' frames, but for callers that keep a frame pointer: some
of their assembly has wrong call frame information."""


class Call(NamedTuple):
    """A managed method, at one place in it."""

    method: int
    function: str
    language: str
    offset: int | None
    """In its bytecode. A method that has none is native."""
    file: str | None
    line: int | None
    exact: bool = True
    reexecute: bool = False
    instrumented_offset: int | None = None
    """In the bytecode that runs, if a profiler has rewritten it. `offset` is the original one."""
    token: int | None = None
    assembly: str | None = None
    record: int | None = None
    """Of an interpreted call, the address of the interpreter's own frame."""


class Shape(NamedTuple):
    """A frame of generated code."""

    rule: Rule | str
    """Or why its caller cannot be found."""
    name: str | None = None
    """Of a stub, which runs no method."""
    calls: tuple[Call, ...] = ()
    """Innermost first: all but the last are inlined."""


class Walker(Protocol):
    """One runtime, for as long as the threads whose stacks it is shown stand still.

    It raises nothing. If it must leave a frame to the native rules, it says why in `Walk.problem`.
    """

    def shape(self, frame: NativeFrame) -> Shape | None:
        """None if the code is not this runtime's. A stack's frames come in order, from the top."""
        return None

    def rescue(self, frame: NativeFrame) -> Rule | None:
        """From a native frame that leads nowhere, the way to the next one that it knows of."""
        return None


class Interpreter(Protocol):
    """A runtime whose calls have no native frames of their own, for as long as a `Walker` lasts.

    Calls come innermost first. Either method, and what it returns, may raise UnreadableError.
    """

    def calls_in(self, frame: NativeFrame) -> Iterator[Call]:
        """Those that a frame of its module is running. The frame's `cfa` is known."""

    def calls_from(self, frame: NativeFrame) -> Iterator[Call]:
        """Those of a frame that leads nowhere, and of all the callers that it hides."""


class Label(NamedTuple):
    name: str
    start: int


class Listing(Protocol):
    """The names that a JIT has given its code. They have no bearing on how it is unwound."""

    @property
    def problem(self) -> str | None:
        """Why some may be missing."""

    def label(self, address: int) -> Label | None: ...
