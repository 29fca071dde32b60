"""What probes need of a CPU: a jump to put at a site, and the trampoline that it leads to.

    instrumentation   saves what it uses, runs the script, and restores; or, after that, traps
    relocated code    the instructions that the jump displaced, and a jump back

Nothing ever points into a trampoline but the pc of a running thread. It makes no call and no
system call, a displaced call pushes its original return address, and the tracer moves a thread out
at every stop, which every signal is.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ncai_server.arch.frames import Read
from ncai_server.arch.ir import Board, Script
from ncai_server.arch.machine import Context, Instruction


class Surroundings(NamedTuple):
    function: range | None
    """The symbol that the site is in."""
    room: int
    """Where the next symbol starts, or the code ends. No patch reaches beyond it."""
    targets: frozenset[int]
    """The addresses that branches are known to go to. A patch covers none, except at its start."""
    shadow_stack: bool
    hardware: Mapping[int, int]
    """The process's auxiliary vector."""


class Patch(NamedTuple):
    """One way to put a jump at a site.

    Within the jump, each displaced instruction's first byte is a trap. So whatever branch, return
    or signal frame leads there is caught, and the tracer sends the thread to the relocated copy.
    """

    site: int
    start: int
    """Of the jump. Before it there may be a landing pad for indirect branches, which stays."""
    end: int
    instructions: Sequence[Instruction]
    """From the site on, the landing pad included."""


class Exit(NamedTuple):
    """How far a thread had got in the instrumentation."""

    done: bool
    """It has had its effect, or found that there is none, and must not run the script again."""
    reserved: int | None = None
    """The address of a record that it has begun and not finished."""


class Trampoline(Protocol):
    @property
    def address(self) -> int: ...

    @property
    def code(self) -> bytes: ...

    @property
    def jump(self) -> bytes:
        """What goes at the patch's start. It may end before the patch does."""

    @property
    def trap(self) -> int:
        """The address of its one trap instruction, where all registers are the program's."""

    @property
    def relocated(self) -> Mapping[int, int]:
        """For each of the patch's instructions, where its copy starts.

        One step from there completes the instruction, at least as `originals` tells it.
        """

    @property
    def originals(self) -> Mapping[int, int]:
        """For each instruction of the relocated code, the pc that a thread there should have.

        Its other registers and its stack need no change.
        """

    def leave(self, context: Context, read: Read) -> Exit:
        """For a pc anywhere else in it: gives the context the registers that it had at the site."""


class Blueprint(Protocol):
    """A trampoline that has no address yet."""

    @property
    def size(self) -> int: ...

    @property
    def reach(self) -> range:
        """Where it may start, for all to be within reach of its jumps and operands."""

    def first(self, low: int) -> int | None:
        """The lowest address in reach, from `low` on, that the jump can lead to."""

    def place(self, address: int) -> Trampoline: ...


class Prober(Protocol):
    nop: bytes
    """As long as a trap. With it in the trap's place, a trampoline needs no tracer."""

    def patches(self, read: Read, site: int, around: Surroundings) -> Sequence[Patch]:
        """The best first, and at least one. Raises UnfitError."""

    def assemble(
        self, patch: Patch, script: Script, board: Board | None, around: Surroundings
    ) -> Blueprint:
        """Raises UnfitError. A script without an effect or a checked load needs no board."""

    def clock(self) -> int:
        """What `ir.Clock` would give now."""
