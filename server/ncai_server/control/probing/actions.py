"""What the owner of a site wants a probe to do there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ncai_server.arch import ir
from ncai_server.control.thread import Thread


class Run(NamedTuple):
    """Records of one probe that follow each other in the ring.

    Each is a header, a thread pointer, and the recorder's fields. The bytes come from the target.
    """

    data: bytes
    stride: int
    position: int
    """The ring's head before the first of them."""
    thread_of: Callable[[int], Thread | None]
    """From a thread pointer. None if no thread has it: such a record is to be counted as lost."""


class Recorder(Protocol):
    @property
    def fields(self) -> Sequence[ir.Field]: ...

    @property
    def mark(self) -> ir.Node | None:
        """As in `ir.Record`."""

    @property
    def drops(self) -> bool:
        """A full ring loses the record. Otherwise the thread waits for room."""

    @property
    def client(self) -> int:
        """While it is behind, the ring is left to fill."""

    def deliver(self, run: Run) -> None:
        """Runs come in the order of the ring, and before any later event of the session."""

    def dropped(self, count: int) -> None: ...


class Action(NamedTuple):
    """Where a probe traps, the site's owner sees an ordinary hit, and nothing has been recorded."""

    traps: ir.Node
    when: ir.Node = ir.FALSE
    effect: Recorder | ir.Count | None = None
    shortfall: str | None = None
    """Why it traps where it was meant to have an effect."""


Wish = Callable[[], Action]
"""Compiles an action, or raises `ir.UnfitError`."""


class UncompiledError(ir.UnfitError):
    """The site could take a probe, but what is wanted there cannot be compiled."""


class NoThreadError(ir.UnfitError):
    """It may work later."""
