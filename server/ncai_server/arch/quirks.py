"""Where a CPU or its kernel departs from the model that run control is written to.

In that model an interrupted system call still shows its number and its error, a watchpoint stops
a thread after the access, and every instruction can be stepped alone. A `Machine` that differs
fills in these, and `process` makes up the difference.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

from ncai_server.arch.machine import Context, Slot, UserArea


class RewoundContext(Context):
    """For a kernel that prepares a restart before the thread stops, and then forgets the call.

    It shows the thread as still in the call. `pack` keeps that, and `for_kernel` undoes it.
    """

    number_note: int
    """The register set with the number of the call under way, as a 32-bit integer."""
    passes = False
    """Whether `pass_hardware_breakpoint` was called."""

    @property
    @abstractmethod
    def requested(self) -> int:
        """The number that a system call instruction would be given now."""

    @property
    @abstractmethod
    def under_way(self) -> bool:
        """Whether the call has no result yet, not even a restart."""

    @abstractmethod
    def enter(self, number: int, at_entry: bool) -> None: ...

    @abstractmethod
    def leave(self, number: int, first_argument: int) -> None:
        """The call has put its result where its first argument was."""

    @abstractmethod
    def unrewind(self, number: int, error: int) -> None:
        """The kernel has moved the thread back to the call, for that error."""

    @abstractmethod
    def adopt(self, earlier: Self) -> None:
        """Takes over what is known of the call, since the registers are the same."""

    @property
    @abstractmethod
    def is_partial(self) -> bool:
        """A stop at a call's entry hides a register."""

    @abstractmethod
    def complete(self, current: Self) -> None:
        """Takes that register from a later stop."""

    @abstractmethod
    def for_kernel(self, restart_number: int | None) -> bytes:
        """If it is restarting, it does so with that call instead of its own."""

    @abstractmethod
    def matches(self, raw: bytes) -> bool:
        """Whether the kernel's registers are these, status bits aside."""


class EarlyTraps(Protocol):
    """Debug registers that stop a thread before the instruction, each time it is about to run it.

    Those for code are apart from the `DebugRegisters.count` for data, which can watch reads alone.
    """

    for_code: int

    def measure(self, thread: UserArea) -> None:
        """Only a stopped thread can be asked how many there are."""

    def suspect(self, slots: Sequence[Slot], address: int, instruction: bytes) -> Slot | None:
        """One that the instruction has certainly set off, given the address that was reported."""


class Exclusive(NamedTuple):
    """An exclusive load, its store and any branch that retries. A stop in between fails it."""

    span: range
    exits: frozenset[int]
    store: int
    status: str
    """The register that the store sets to zero if it succeeds."""
    again: int | None
    """If it has no retry of its own, where it can safely be begun again."""
