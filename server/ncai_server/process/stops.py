"""Why a task stopped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ncai_server.arch.machine import Slot, Trap
from ncai_server.linux.signals import SignalInfo

if TYPE_CHECKING:
    from ncai_server.process.tasks import Process, Task


@dataclass(frozen=True, slots=True)
class Paused:
    """Nothing to act on: our interrupt, job control, a new task's first stop, a vfork's end."""


@dataclass(frozen=True, slots=True)
class Trapped:
    """A trap instruction, our single step or a debug register. Only the first may not be ours."""

    trap: Trap
    fired: tuple[Slot, ...]
    info: SignalInfo
    merged: bool = False
    """`info` is that of a SIGTRAP for the program, which came with it."""


@dataclass(frozen=True, slots=True)
class Stepped:
    """No stop at all: steps of an instruction trace, from which the threads have gone on."""

    threads: list[int]
    addresses: list[int]
    """For each step, the thread's id and the pc that it reached."""


@dataclass(frozen=True, slots=True)
class Signalled:
    info: SignalInfo


@dataclass(frozen=True, slots=True)
class HandlerEntered:
    """A single step that delivered a signal has reached the handler's first instruction."""


@dataclass(frozen=True, slots=True)
class SyscallEntered:
    pass


@dataclass(frozen=True, slots=True)
class SyscallLeft:
    pass


@dataclass(frozen=True, slots=True)
class Cloned:
    """It made a thread, whose first stop follows."""

    thread: Task


@dataclass(frozen=True, slots=True)
class Forked:
    child: Process
    shares_memory: bool


@dataclass(frozen=True, slots=True)
class Execed:
    """It is now the only task, and has the process's id."""


@dataclass(frozen=True, slots=True)
class TaskEnded:
    alone: bool
    """It ended by itself. Otherwise the process is dying, or another thread is in exec."""


@dataclass(frozen=True, slots=True)
class ProcessEnded:
    status: int
    """As waitpid gives it."""


Stop = (
    Paused
    | Trapped
    | Stepped
    | Signalled
    | HandlerEntered
    | SyscallEntered
    | SyscallLeft
    | Cloned
    | Forked
    | Execed
    | TaskEnded
    | ProcessEnded
)
