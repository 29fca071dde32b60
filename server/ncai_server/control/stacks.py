"""The stacks of live threads."""

from ncai_server.control import registers
from ncai_server.control.loader import Loader
from ncai_server.control.program import Program
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.stacks import Stack
from ncai_server.target.module import Module
from ncai_server.unwind.spots import Survey


def stack_of(program: Program, thread: Thread, survey: Survey | None = None) -> Stack:
    """The thread must be stopped. Nothing is unwound until a frame is asked for."""
    if thread.stack is None:
        state = LiveThread(program, thread)
        thread.stack = Stack(survey or survey_of(program), state, thread.hidden_inlines)
    stack: Stack = thread.stack
    return stack


def survey_of(program: Program) -> Survey:
    runtimes, finder = program.runtimes, _ModuleFinder(program.loader)
    return Survey(
        program.view, finder.at, runtimes.inspect, runtimes.interpreters, runtimes.listing
    )


class _ModuleFinder:
    """The loader may have to read the memory map to answer. Once is enough for one stop."""

    __slots__ = ("_current", "_loader", "_seen")

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._seen: set[Module] = set()
        self._current = False

    def at(self, address: int) -> Module | None:
        module = self._loader.known.at(address)
        if self._current or module in self._seen:
            return module
        if module := self._loader.module_at(address):
            self._seen.add(module)
        else:
            self._current = True
        return module


class LiveThread:
    __slots__ = ("_arch", "_context", "_program", "_runs", "_thread", "fp", "pc", "sp")

    def __init__(self, program: Program, thread: Thread) -> None:
        self._program = program
        self._thread = thread
        self._arch = thread.task.process.machine.arch
        self._runs = thread.runs
        self._context = context = thread.task.context
        self.pc, self.sp = context.pc, context.sp
        if thread.task.in_syscall and thread.task.syscall_kind == "rt_sigreturn":
            # The call is the last instruction of the trampoline, so the pc is in no function.
            self.pc -= len(thread.task.process.machine.syscall)
        self.fp = context.get(self._arch.register("fp").name)

    def register(self, dwarf: int) -> bytes | None:
        register = self._arch.by_dwarf.get(dwarf)
        if register is None:
            return None
        if self._thread.suspended and self._thread.runs == self._runs:
            # A variable's reference outlasts a write to the registers.
            self._context = self._thread.task.context
        if self._context.holds(register):
            value = self._context.get(register.name)
            return value.to_bytes(register.size, self._arch.byte_order)
        if (peeked := self._thread.task.peeked(register)) is not None:
            return peeked.to_bytes(register.size, self._arch.byte_order)
        extended = self._thread.task.extended()
        return extended.get(register.name) if extended.holds(register) else None

    def write_register(self, dwarf: int, data: bytes) -> None:
        name = self._arch.by_dwarf[dwarf].name
        registers.write(self._thread, {name: data})
        self._context = self._thread.task.context

    def write_memory(self, address: int, data: bytes) -> None:
        self._program.sites.write(address, data)
        self._program.watchpoints.reread()
        self._thread.stack = None

    def delivered(self, sp: int) -> int | None:
        return self._thread.deliveries.get(sp)

    def signal_masks(self) -> tuple[int, int]:
        status = procfs.status(self._thread.id)
        return status.blocked, status.caught
