"""Where changes to a target are written down before they are made."""

from collections.abc import Hashable
from enum import IntEnum
from typing import Protocol


class Entry(IntEnum):
    PROCESS = 1
    """It may have debug registers or the trap flag set. `number` is its start time."""
    TRAP = 2
    """`number` is the address, and `data` what was there."""
    PADDING = 3
    """The same, for a relocated copy."""
    SIGNAL = 4
    """Thread `number` has been kept from the signal in `data`."""
    CHECKPOINT = 5
    """A piece of the state of a thread that is making a call for a client."""
    JUMP = 6
    """A probe's. `number` is the address, and `data` what was there followed by the jump."""


class Journal(Protocol):
    def note(self, key: Hashable, kind: int, pid: int, number: int, data: bytes = b"") -> None:
        """Replaces any record with that key."""

    def erase(self, key: Hashable) -> None: ...
