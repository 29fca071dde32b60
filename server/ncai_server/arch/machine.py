"""What live debugging needs of a CPU. A port implements these classes and joins `machines`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from ncai_server.arch.abi import Abi
from ncai_server.arch.calls import Calls
from ncai_server.arch.frames import FrameAbi
from ncai_server.arch.registers import Arch, Register

if TYPE_CHECKING:
    from ncai_server.arch.frames import Read
    from ncai_server.arch.quirks import EarlyTraps, Exclusive

if TYPE_CHECKING:
    from ncai_server.arch.probes import Prober

ERESTARTNOHAND = 514
"""As a system call's error: restart it, unless a signal handler runs first."""

ERESTARTSYS = 512
"""Restart it, unless a handler without SA_RESTART runs first."""

ERESTARTNOINTR = 513
"""Restart it in any case."""

ERESTART_RESTARTBLOCK = 516
"""Go on with it from a note that the kernel has kept, unless a signal handler runs first."""

RESTART_ERRORS = frozenset({ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK})


class Flow(Enum):
    """How an instruction matters to stepping."""

    PLAIN = auto()
    CALL = auto()
    RETURN = auto()
    JUMP = auto()
    SYSCALL = auto()
    REPEATS = auto()
    """A single step runs one round of it, and may leave the pc where it was."""
    SAVES_FLAGS = auto()
    """It would show the program that it is being stepped."""
    LOADS_FLAGS = auto()
    """Stepping it makes the kernel lose track of whose the trap flag is."""


class Instruction(NamedTuple):
    address: int
    raw: bytes
    text: str
    flow: Flow
    target: int | None = None
    """Where a direct call or jump goes."""
    valid: bool = True

    @property
    def end(self) -> int:
        return self.address + len(self.raw)


class Relocated(NamedTuple):
    """An instruction rewritten for another address, with the jumps that lead back."""

    code: bytes
    originals: dict[int, int]
    """Where each of those jumps is, and where it goes."""


class Slot(NamedTuple):
    """The contents of one hardware debug register."""

    address: int
    size: int
    kind: Literal["execute", "write", "access", "read"]


class Trap(Enum):
    """What raised a SIGTRAP."""

    INSTRUCTION = auto()
    STEP = auto()
    HARDWARE = auto()
    OTHER = auto()


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: bytes) -> object: ...


class UserArea(Protocol):
    """The part of a stopped thread's state that ptrace reaches, by the word or by the set."""

    def peek(self, offset: int) -> int: ...
    def poke(self, offset: int, value: int) -> None: ...
    def register_set(self, note: int) -> bytes: ...
    def set_register_set(self, note: int, data: bytes) -> None: ...


class Context(ABC):
    """A copy of a thread's integer registers."""

    @abstractmethod
    def __init__(self, raw: bytes) -> None: ...

    @abstractmethod
    def pack(self) -> bytes: ...

    @abstractmethod
    def holds(self, register: Register) -> bool: ...

    @abstractmethod
    def get(self, name: str) -> int: ...

    @abstractmethod
    def set(self, name: str, value: int) -> None: ...

    @property
    @abstractmethod
    def pc(self) -> int: ...

    @property
    @abstractmethod
    def sp(self) -> int: ...

    @abstractmethod
    def set_pc(self, pc: int) -> None:
        """Between two addresses that stand for the same instruction."""

    @abstractmethod
    def jump(self, pc: int) -> None:
        """Sets the pc, and keeps an interrupted system call's restart from moving it back."""

    @property
    @abstractmethod
    def syscall(self) -> int | None:
        """The system call by which the thread entered the kernel."""

    @abstractmethod
    def set_syscall(self, number: int | None) -> None:
        """At its entry, None has the kernel skip the call and leave `result` as it is."""

    @property
    @abstractmethod
    def syscall_arguments(self) -> Sequence[int]: ...

    @property
    @abstractmethod
    def arguments(self) -> Sequence[int]:
        """At a function's first instruction, those of its integer arguments in registers."""

    def argument(self, index: int, memory: Memory) -> int:
        """One of the first few, wherever it is."""
        return self.arguments[index]

    @property
    @abstractmethod
    def result(self) -> int:
        """What a function or system call returned, as a signed number."""

    @property
    def unsigned_result(self) -> int:
        return self.result % (1 << 64)

    @abstractmethod
    def set_result(self, value: int) -> None: ...

    @property
    def restarting(self) -> bool:
        """Whether the kernel will make the interrupted system call again."""
        return self.syscall is not None and -self.result in RESTART_ERRORS

    @abstractmethod
    def pass_hardware_breakpoint(self) -> None:
        """Lets the next instruction run although a debug register names it."""

    @abstractmethod
    def stop_stepping(self) -> None:
        """Clears the trap flag."""

    @abstractmethod
    def scratch(self, size: int) -> int:
        """Room on the stack that the program is not using."""

    @abstractmethod
    def prepare_syscall(self, instruction: int, number: int, *arguments: int) -> None: ...

    @abstractmethod
    def prepare_call(self, function: int, return_address: int, memory: Memory) -> None: ...

    @abstractmethod
    def return_address(self, memory: Memory) -> int:
        """At a function's first instruction, where it will return to."""

    @property
    @abstractmethod
    def return_sp(self) -> int:
        """At a function's first instruction, the sp that it will return with."""

    @abstractmethod
    def may_have_returned(self, memory: Memory) -> bool:
        """At a return address: False if it has certainly come here some other way."""

    @abstractmethod
    def hide_stepping(self, memory: Memory) -> None:
        """After a step of a `SAVES_FLAGS` instruction, corrects what it saved."""


class Extended(ABC):
    """A copy of a thread's floating-point and vector registers."""

    @abstractmethod
    def __init__(self, raw: bytes) -> None: ...

    @abstractmethod
    def pack(self) -> bytes: ...

    @abstractmethod
    def holds(self, register: Register) -> bool: ...

    @abstractmethod
    def get(self, name: str) -> bytes: ...

    @abstractmethod
    def set(self, name: str, value: bytes) -> None: ...


class DebugRegisters(Protocol):
    count: int

    def cover(self, address: int, size: int, exact: bool) -> Iterator[tuple[int, int]]:
        """Ranges that slots can watch. Unless `exact`, they may be fewer, and reach beyond it."""

    def load(self, thread: UserArea, slots: Sequence[Slot]) -> None: ...

    def fired(self, thread: UserArea, slots: Sequence[Slot]) -> tuple[Slot, ...]: ...


@dataclass(frozen=True, eq=False, slots=True)
class Cpu:
    """What reading a process takes, be it alive, in a core file or sampled."""

    arch: Arch
    frames: FrameAbi
    abi: Abi
    dumped: Callable[[Mapping[int, bytes]], dict[str, bytes]]
    """From a thread's register sets, by note type, its registers by name, in its byte order.

    For NT_PRSTATUS it is given the registers alone, as ptrace has them.
    """
    longest_instruction: int
    disassemble: Callable[[bytes, int, str], Iterator[Instruction]]
    """Takes code, its address, and a syntax."""
    slot_relocations: frozenset[int]
    """The ELF relocation types that put a symbol's address in a word."""
    ifunc_relocation: int
    stub_slot: Callable[[bytes, int], int | None]
    """Takes a PLT entry and its address, and gives the word that it jumps through."""
    stub_offset: Callable[[bytes], int | None] | None = field(default=None, kw_only=True)
    """Or that word's distance from DT_PLTGOT, for entries that find that address in a register."""
    stub_sizes: tuple[int, ...] = field(default=(), kw_only=True)
    """The sizes that entries may have, where the section gives no grid to find their starts by."""
    instruction_set: Callable[[Callable[[int, int], bytes], int, bool | None], str] | None = field(
        default=None, kw_only=True
    )
    """Where there are two, the one at an address, for `disassemble` to take in place of a syntax.

    It is given a way to read, the address, and whether a symbol says that it is Thumb.
    """
    usual_signals: Mapping[int, int] = field(default_factory=dict, kw_only=True)
    """For each signal that it numbers otherwise, the number on x86; 0 if there is none."""
    signal_code_offset: int = field(default=8, kw_only=True)
    """Where `siginfo_t` has `si_code`."""
    code_alignment: int = field(default=1, kw_only=True)
    untagged: Callable[[int], int] | None = field(default=None, kw_only=True)
    """Where a pointer may carry a tag that the CPU ignores, gives the address alone."""

    def bare(self, address: int) -> int:
        return self.untagged(address) if self.untagged else address


@dataclass(frozen=True, eq=False, slots=True)
class Machine(Cpu):
    """And what controlling one takes."""

    context: type[Context]
    extended: type[Extended]
    extended_notes: tuple[int, ...]
    """The register sets that may hold `extended`, best first."""
    group_features: dict[str, str]
    """For each group of registers that a CPU may lack, its word in /proc/cpuinfo."""
    debug_registers: DebugRegisters
    calls: Calls
    trap: bytes
    trap_advance: int
    """How far beyond a trap instruction the pc is when the thread stops."""
    classify_trap: Callable[[int], Trap]
    syscall: bytes
    relocate: Callable[[Instruction, int], Relocated | None]
    copy_size: int
    """The most bytes that `relocate` gives."""
    pc_in_user_area: int | None = field(default=None, kw_only=True)
    """Where PTRACE_PEEKUSER has the pc, which is quicker than a whole register set."""
    peeked: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    """Registers that can only be read, by their offsets in the user area."""
    popped: Callable[[Iterable[Instruction], bool], int] | None = field(default=None, kw_only=True)
    """Where a function may take arguments off the stack as it returns: how many bytes, from its
    code and whether its result goes in memory."""
    joins_extended: bool = field(default=False, kw_only=True)
    """`extended` takes all of `extended_notes` that the thread has, as `join_sets` gives them."""
    rewinds: bool = field(default=False, kw_only=True)
    """`context` is a `quirks.RewoundContext`."""
    early_traps: EarlyTraps | None = field(default=None, kw_only=True)
    exclusive_at: Callable[[Read, int], Exclusive | None] | None = field(default=None, kw_only=True)
    passable_traps: tuple[bytes, ...] = field(default=(), kw_only=True)
    """Where a trap leaves the pc on itself, those of a program's own that code follows."""
    prober: Callable[[], Prober] | None = field(default=None, kw_only=True)
    """Imports what probes need, where the CPU has them."""
