"""Gets a thread past what would stop it at the same place for ever, as on arm64.

A debug register there traps before the instruction, and again at every attempt. So the thread takes
one step without that register, and only then is the access reported. And an exclusive store fails
after any trap since its load, so the whole sequence counts as one instruction: the thread runs
freely, with a hardware breakpoint on each way out.
"""

from __future__ import annotations

from dataclasses import dataclass
from signal import SIGTRAP
from typing import TYPE_CHECKING

from ncai_server.arch.machine import Slot, Trap
from ncai_server.arch.quirks import EarlyTraps, Exclusive, RewoundContext
from ncai_server.linux.ptrace import Run
from ncai_server.linux.signals import SignalInfo
from ncai_server.process.stops import Paused, Stop, Trapped

if TYPE_CHECKING:
    from ncai_server.process.tasks import Task

_STEPPED = SignalInfo(SIGTRAP, 2, b"")


@dataclass(slots=True)
class _Access:
    """A watched one, which is about to be made."""

    fired: tuple[Slot, ...]
    info: SignalInfo
    in_step: bool


class Strider:
    def __init__(self, task: Task, traps: EarlyTraps) -> None:
        self._task = task
        self._traps = traps
        self._loaded: tuple[Slot, ...] | None = None
        """What the debug registers hold, while that is not the task's own slots."""
        self._access: _Access | None = None
        self._sequence: Exclusive | None = None

    def resuming(self, how: Run) -> Run:
        """Gives what to ask of the kernel instead."""
        task, access = self._task, self._access
        if task.interrupted or (how is not Run.ONE_INSTRUCTION and not task.slots):
            return how
        context = task.context
        passes = access or (isinstance(context, RewoundContext) and context.passes)
        left_out = {*(access.fired if access else ())}
        if passes and how is not Run.FREELY:
            left_out.add(Slot(context.pc, 1, "execute"))
        slots = tuple(slot for slot in task.slots if slot not in left_out)
        # A signal that is not held back leads to its handler instead.
        steps = how is Run.ONE_INSTRUCTION and (not task.signal or task.holds_signals)
        if steps and self._leap(slots):
            return Run.FREELY
        if slots != task.slots:
            self._load(slots)
        return how

    def stopped(self, stop: Stop, was_interrupted: bool) -> Stop | None:
        """None if the thread is running again."""
        task = self._task
        self._traps.measure(task)
        if self._loaded is None and not (isinstance(stop, Trapped) and stop.trap is Trap.HARDWARE):
            return stop
        loaded = task.slots if self._loaded is None else self._loaded
        access, sequence = self._access, self._sequence
        self._access = self._sequence = None
        if self._loaded is not None:
            self._loaded = None
            task.process.machine.debug_registers.load(task, task.slots)
        pc, trap = task.context.pc, stop.trap if isinstance(stop, Trapped) else None
        in_step = access.in_step if access else task.how is Run.ONE_INSTRUCTION
        fired = access.fired if access else ()
        if isinstance(stop, Trapped) and trap is Trap.HARDWARE:
            at_pc = Slot(pc, 1, "execute")
            if at_pc not in loaded or stop.info.fault_address != pc:
                return self._watched(
                    stop, loaded, _Access(fired, stop.info, in_step), was_interrupted
                )
            if not sequence:
                return Trapped(trap, (at_pc,), stop.info)
            if pc in sequence.span and not self._has_stored(sequence):
                fired = ()
            return Trapped(Trap.STEP if in_step else trap, fired, stop.info)
        if access is None:
            # Our interrupt may come between its last instruction and the breakpoint.
            is_out = sequence and isinstance(stop, Paused) and pc not in sequence.span
            return Trapped(Trap.STEP, (), _STEPPED) if is_out else stop
        # Something else may end it just after the store. A trap instruction will be met again.
        made = sequence and (trap or isinstance(stop, Paused)) and self._has_stored(sequence)
        if trap is Trap.STEP or made:
            return Trapped(Trap.STEP if in_step else Trap.HARDWARE, fired, access.info)
        return stop

    def _watched(
        self, stop: Trapped, loaded: tuple[Slot, ...], access: _Access, was_interrupted: bool
    ) -> Stop | None:
        """Only one register is reported at a time. Any other that it sets off traps in its turn."""
        task = self._task
        instruction = task.code(task.context.pc, task.process.machine.longest_instruction)
        slot = self._traps.suspect(loaded, stop.info.fault_address or 0, instruction)
        if slot is None or was_interrupted:
            # It has done nothing yet, and will trap again when it may run.
            return stop
        access.fired += (slot,)
        self._access = access
        task.hold_signals()
        task.run(Run.ONE_INSTRUCTION)
        return None

    def _leap(self, slots: tuple[Slot, ...]) -> bool:
        task, find = self._task, self._task.process.machine.exclusive_at
        context = task.context
        pc = context.pc
        sequence = find(task.code, pc) if find and not context.restarting else None
        if sequence is None or self._has_stored(sequence):
            return False
        # A breakpoint that it has passed must not fail the store again when it retries.
        ahead = {s.address for s in slots if s.kind == "execute" and pc < s.address}
        ends = sequence.exits | {address for address in ahead if address in sequence.span}
        if len(ends) > self._traps.for_code:
            return False
        watching = (slot for slot in slots if slot.kind != "execute")
        try:
            self._load((*watching, *(Slot(address, 1, "execute") for address in ends)))
        except ProcessLookupError:
            raise
        except OSError:  # perf has the registers.
            self._load(slots)
            return False
        self._sequence = sequence
        if sequence.again not in (None, pc):
            context.set_pc(sequence.span.start)
            task.store(context)
        return True

    def _has_stored(self, sequence: Exclusive) -> bool:
        context = self._task.context
        is_past = sequence.store < context.pc <= sequence.span.stop
        return is_past and not context.get(sequence.status) & 1

    def _load(self, slots: tuple[Slot, ...]) -> None:
        self._loaded = slots
        self._task.process.machine.debug_registers.load(self._task, slots)
