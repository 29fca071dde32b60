"""What run control asks of a runtime. The answers are data: run control alone acts on them."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ncai_server.linux.signals import SignalInfo

ENTRY = -1
"""The offset that stands for a method's entry."""


class Verdict(Enum):
    INTERNAL = auto()
    """The runtime has raised the signal for itself, and goes on after it."""
    FATAL = auto()
    """Its handler will end the process."""


class Change(Enum):
    INSTALLED = auto()
    DISCARDED = auto()


class Wanted(NamedTuple):
    """A place in managed code, whichever compilations have it."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    signature: str | None = None
    offset: int | None = None
    """Just what the compiler has recorded for this bytecode."""


class Point(NamedTuple):
    address: int
    file: str | None
    line: int | None
    inlines: int
    """How many of the inlined calls that a stack shows there lie within the place."""


class Unit(NamedTuple):
    """One compilation. Another may be given its address later, but not its number."""

    address: int
    number: int


class Found(NamedTuple):
    """A compilation that has the place."""

    unit: Unit
    function: str
    """The method that was compiled, which may have inlined the one that is wanted."""
    points: Sequence[Point]
    """Empty if the compiler has recorded no address for it."""
    rank: int
    """Code of a higher rank is likelier to be the one that runs."""
    current: bool = True


class Stretch(NamedTuple):
    """Code in which the line changes only at an indirect jump, or at one of the records."""

    code: range = range(0)
    records: frozenset[int] = frozenset()


class Steering:
    """It keeps nothing of the runtime's data from one call to the next.

    As it stands here, it is that of a runtime which generates no code and raises no signals.
    """

    def generates(self, address: int) -> bool:
        """Whether it may decode or rewrite the code there, which must then never hold a trap."""
        return False

    def stretch(self, address: int) -> Stretch:
        """The method or the interpreter that is there. It is empty in a stub."""
        return Stretch()

    def judge(self, info: SignalInfo, pc: int, sp: int, inner_pid: int) -> Verdict | None:
        """None if the signal is none of its business."""
        return None

    def veto(self, pc: int, sp: int, leaving: bool) -> str | None:
        """Why a thread must not make a call there or, if `leaving`, return early."""
        return None

    def standing(self, sp: int) -> Hashable:
        """Its record of the thread on that stack. A call must leave this as it found it."""
        return None

    def understands(self, wanted: Wanted) -> bool:
        """Whether it is spelt like one of its places."""
        return False

    def hooks(self) -> dict[int, Change]:
        """Functions whose first argument is a `Unit.address`. Without any, poll `units`."""
        return {}

    # These may raise UnreadableError.

    def units(self) -> set[Unit]:
        """All that new calls may enter."""
        return set()

    def is_intact(self, unit: Unit, current: bool) -> bool:
        """Whether it is still there and, if `current`, new calls may still enter it."""
        return False

    def search(self, wanted: Wanted) -> list[Found] | None:
        """None if nothing that is loaded has the place."""
        return None

    def examine(self, addresses: Sequence[int], wanted: Wanted) -> list[Found]:
        """The same, in just those units."""
        return []

    def identify(self, address: int) -> tuple[Found, Wanted | None] | None:
        """The compiled method at an address, and how to find that place in its successors."""
        return None
