"""What unwinding needs of a CPU. Registers go by their DWARF numbers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

Read = Callable[[int, int], bytes]


class Layout(NamedTuple):
    """The shape of a frame at one instruction. Its address is register `base` plus `offset`."""

    base: int
    offset: int
    saved: Mapping[int, int]
    """Where the caller's registers are, from the frame's address. The pc is among them, unless
    the return address is still in the link register."""


class SignalFrame(NamedTuple):
    """The kernel's frame for a handler. Offsets are from its stack pointer."""

    layout: Layout
    mask: int
    number: int | None
    """None if the frame does not record it, or not in a fixed place."""


class Inferred(NamedTuple):
    """The shape of a frame, read from its code. Each address is a register and an offset."""

    address: tuple[int, int]
    indirect: bool
    """The frame's address is the word stored there."""
    slots: Mapping[int, tuple[int, int]]
    """Where callee-saved registers will be restored from, and the link register if it is saved."""
    complete: bool
    """The others are left as they are."""


@dataclass(frozen=True, eq=False, slots=True)
class FrameAbi:
    pc: int
    sp: int
    fp: int
    general: tuple[int, ...]
    """The registers that call frame information may give rules for."""
    preserved: frozenset[int]
    """Those that a function leaves as it found them."""
    just_called: Layout
    chained: Layout
    """Of a function that keeps a frame pointer, between its prologue and its epilogue.

    It has no pc if the ABI gives such a frame no fixed shape.
    """
    signal: Layout
    """Of the frame that the kernel builds for a signal handler to return to."""
    signal_mask: int
    """Where that frame has the interrupted code's blocked signals, from its stack pointer."""
    signal_info: int
    """And where its `siginfo_t`, which the kernel fills in only under SA_SIGINFO."""
    returns_from_signal: Callable[[Read, int], bool]
    """Whether the code at an address is the trampoline that handlers return to."""
    follows_call: Callable[[Read, int], bool]
    syscall_before: Callable[[Read, int], int | None]
    """The constant that the code loads as the number of the system call ending at an address."""
    infer: Callable[[Read, int, bool, int | None], Inferred | None]
    """Works a frame out from the code at an address.

    It is told whether that is a return address and, in what may be a prologue, how far the frame
    pointer is above the stack pointer.
    """
    infer_from_start: Callable[[Read, int, int], Iterator[Inferred]]
    """What the code before an address allows, the likeliest first, if it never returns.

    It is told the stack pointer modulo `alignment`.
    """
    alignment: int
    """Of the stack, at a call."""
    starts_thread: Callable[[Read, int], bool]
    """Whether an address is where a new thread's first call would return to."""
    link: int | None = None
    """The register in which a call leaves the return address, if it does not push it."""
    return_mask: int = -1
    """The bits of a return address that say where it is. On Arm the lowest selects Thumb."""
    sp_offset: int = 0
    """From a frame's address to its caller's stack pointer."""
    zero_ends: bool = False
    """Whether the ABI ends a stack with a return address of zero."""
    loose_chain: bool = False
    """Whether `chained` gives only the least that the frame's address can be."""
    signed_above: tuple[int, ...] = ()
    """Where return addresses may be signed, the bits at which kernels start the signature."""
    is_misdescribed: Callable[[Read, int], bool] | None = None
    """Whether the call frame information for the code there is known to be wrong."""
    signal_variant: Callable[[Read, int], SignalFrame | None] | None = None
    """Where there are several kinds of signal frame, the one that a trampoline is for."""
    syscall_site: Callable[[Read, int, int], int] = lambda read, pc, sp: pc
    """From the pc and sp in a system call, the address to give `syscall_before`."""
    own_table: tuple[int, Callable[[Read, int, int, int], Inferred | None]] | None = None
    """The type of a segment with tables of the ABI's own, and what finds a call's frame in them.

    That is given the segment's address and size, and the call's address.
    """

    def signal_frame(self, read: Read, pc: int) -> SignalFrame:
        """For a pc in a trampoline."""
        variant = self.signal_variant(read, pc) if self.signal_variant else None
        return variant or SignalFrame(self.signal, self.signal_mask, self.signal_info)
