"""What a managed runtime tells the unwinder about the code that it has generated."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

from ncai_server.unwind.rules import Rule

if TYPE_CHECKING:
    from ncai_server.unwind.frames import NativeFrame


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


class Shape(NamedTuple):
    """A frame of generated code."""

    rule: Rule | str
    """Or why its caller cannot be found."""
    name: str | None = None
    """Of a stub, which runs no method."""
    calls: tuple[Call, ...] = ()
    """Innermost first: all but the last are inlined."""


class Walker(Protocol):
    """One runtime, for as long as the threads whose stacks it is shown stand still."""

    def shape(self, frame: NativeFrame) -> Shape | None:
        """None if the code is not this runtime's. A stack's frames come in order, from the top."""

    def rescue(self, frame: NativeFrame) -> Rule | None:
        """From a native frame that leads nowhere, the way to the next one that it knows of."""
