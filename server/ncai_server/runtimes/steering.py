"""What run control asks of a runtime. The answers are data: run control alone acts on them."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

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
    ANNOUNCED = auto()
    """Installed, but only `Steering.announced` knows what. Nothing tells of code that goes."""


class Wanted(NamedTuple):
    """A place in managed code, whichever compilations have it."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    signature: str | None = None
    offset: int | None = None
    """Just what the compiler has recorded for this bytecode."""
    paths: tuple[str, ...] = ()
    """If a path mapping has made `file`: the whole paths that it stands for."""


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
    notes: tuple[str, ...] = ()
    """What the user should know of a breakpoint there."""


class Stretch(NamedTuple):
    """Code in which the line changes only at an indirect jump, or at one of the records."""

    code: range = range(0)
    records: frozenset[int] = frozenset()


class Body(NamedTuple):
    """One compilation of a method, with its exception handlers."""

    code: range
    statements: Mapping[int, tuple[str, int]]
    """The file and line of each address at which a step by line may end."""
    passes_on: bool = False
    """It only hands a call on, as the stub of a native function does."""


class Course(Protocol):
    """What steps need of a runtime whose calls return to their return addresses, if at all.

    Its exception handlers are functions that share their method's frame pointer, and that return
    the address at which the method goes on.
    """

    def body(self, address: int) -> Body | None:
        """None in a stub. It may raise UnreadableError, as may the others."""

    def is_own(self, address: int) -> bool:
        """Whether the native code there is the runtime's, in which no step should end."""

    def catching(self) -> int | None:
        """The function that a thread calls before it enters a handler."""

    def handlers(self, arguments: Sequence[int]) -> set[int]:
        """From the arguments of `catching`, where the handler's prologue may end."""

    def may_replace(self, call: int) -> bool:
        """Whether that call may go on in another compilation of the method that makes it."""

    def replacements(self, call: int) -> set[int]:
        """The entries of those. One of `Steering.hooks` comes first if there is a new one."""


class Steering:
    """It keeps none of the runtime's addresses from one call to the next without checking them.

    As it stands here, it is that of a runtime which generates no code and raises no signals.
    """

    throws_from_faults = False
    """Its handler never returns to a fault, but may go on elsewhere with the fault's flags."""

    def generates(self, address: int) -> bool:
        """Whether it may decode or rewrite the code there, which must then never hold a trap."""
        return False

    def stretch(self, address: int) -> Stretch:
        """The method or the interpreter that is there. It is empty in a stub."""
        return Stretch()

    def course(self) -> Course | None:
        """With one, steps do not ask for a `stretch`."""
        return None

    def judge(self, info: SignalInfo, pc: int, sp: int, inner_pid: int) -> Verdict | None:
        """None if the signal is none of its business."""
        return None

    def hint(self, function: str) -> str | None:
        """For a name that nothing has, in case it was meant for this runtime."""
        return None

    def urgent_signals(self) -> Collection[int]:
        """It stops threads with these. Holding one back would stall all the others."""
        return ()

    def veto(self, pc: int, sp: int, inner_id: int, leaving: bool) -> str | None:
        """Why a thread must not make a call there or, if `leaving`, return early."""
        return None

    def standing(self, sp: int, inner_id: int) -> Hashable:
        """Its record of the thread on that stack. A call must leave this as it found it."""
        return None

    def understands(self, wanted: Wanted) -> bool:
        """Whether it is spelt like one of its places."""
        return False

    def hooks(self) -> dict[int, Change]:
        """Functions whose first argument is a `Unit.address`. Without any, poll `units`."""
        return {}

    def why_pending(self, wanted: Wanted, name: str, known: bool) -> str:
        """Of a place that no compilation has. It is `known` if something that is loaded has it."""
        if not known:
            return f"no module or class had {name} when it was looked for"
        return f"{name} is not compiled, and interpreted code does not stop"

    def news(self) -> Mapping[Wanted, bool]:
        """The places whose `why_pending` may have changed since the last call, and if `known`."""
        return {}

    def why_blind(self) -> str:
        """Which addresses its compiler records."""
        return "it records calls and the ends of loops"

    # These may raise UnreadableError.

    def announced(
        self, hook: int, register: Callable[[str], int], places: Sequence[Wanted]
    ) -> int | None:
        """The `Unit.address` that a thread at the hook has, unless it has none of the places."""
        return None

    def units(self) -> set[Unit] | None:
        """All that new calls may enter. None if it is cheaper to `search` again."""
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
