"""What making and ending calls needs of a CPU's ABI. Registers go by their DWARF numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ncai_server.arch.abi import Leaf

if TYPE_CHECKING:
    from ncai_server.arch.machine import Context, Extended, Instruction


class Argument(NamedTuple):
    data: bytes
    leaves: Sequence[Leaf]
    alignment: int


class Entry(NamedTuple):
    """What a function must find in memory when it starts."""

    sp: int
    stack: bytes


class Saved(NamedTuple):
    """A word in a register or, with an offset, at that distance from where the register points."""

    register: int
    offset: int | None = None


class Calls(Protocol):
    def enter(
        self,
        context: Context,
        extended: Extended,
        function: int,
        return_address: int,
        arguments: Sequence[Argument],
        result_address: int | None,
        top: int,
    ) -> Entry:
        """Sets the registers for a call whose frame lies below `top`."""

    def leave(self, context: Context, extended: Extended, values: Mapping[int, bytes]) -> None:
        """Sets these registers, and the rest of what a caller may count on after a return."""

    def result_address(self, code: Iterable[Instruction], pc: int, optimised: bool) -> Saved | None:
        """Where a function that is at `pc` has the address for a result in memory.

        `code` runs from its first instruction.
        """
