"""Moves a thread that has stopped in a trampoline to the original code."""

from signal import SIGTRAP
from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.arch.machine import Trap
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread
from ncai_server.patching.probes import Probe, Probes
from ncai_server.process.injection import is_fault
from ncai_server.process.stops import Paused, Signalled, Stop, Trapped


class Visit(NamedTuple):
    """Where a thread really stopped."""

    probe: Probe
    pc: int
    sp: int


def recover(space: Space, probes: Probes, thread: Thread, stop: Stop) -> Stop | None:
    """What the stop amounts to. None if it has nothing to do with a probe."""
    if not isinstance(stop, Paused | Signalled | Trapped):
        return None
    task = thread.task
    context = task.context
    pc = context.pc
    if probe := probes.inhabiting(pc):
        thread.visit = Visit(probe, pc, context.sp)
    else:
        return _before_jump(probes, thread, stop)
    trampoline, patch = probe.trampoline, probe.patch
    if (original := trampoline.originals.get(pc)) is not None and not _is_at_trap(space, probe, pc):
        is_ahead = trampoline.relocated.get(original) == pc and original <= patch.start
        thread.passed = original if is_ahead else None
        context.set_pc(original)
        task.store(context)
        return _with_address(stop, pc, original)
    done, reserved = trampoline.leave(context, space.sites.memory.read)
    if reserved is not None and probes.board and isinstance(probe.script.effect, ir.Record):
        probes.board.void(reserved, probe.script.effect.header)
    context.jump(patch.site)
    task.store(context)
    thread.passed = patch.site if done else None
    if isinstance(stop, Paused):
        return stop
    if isinstance(stop, Signalled) and not is_fault(stop.info):
        # One that was sent to it was still pending, and the kernel has merged ours into that.
        merged = stop.info.number == SIGTRAP and _is_at_trap(space, probe, pc)
        return Trapped(Trap.INSTRUCTION, (), stop.info, merged=True) if merged else stop
    # Our trap, or a fault, a step or a watchpoint that was our doing.
    return Paused() if done else Trapped(Trap.INSTRUCTION, (), stop.info)


def _is_at_trap(space: Space, probe: Probe, pc: int) -> bool:
    return pc == probe.trampoline.trap + space.machine.trap_advance


def _before_jump(probes: Probes, thread: Thread, stop: Paused | Signalled | Trapped) -> Stop | None:
    """Between a landing pad and the jump, it has yet to meet the probe."""
    context = thread.task.context
    probe = probes.covering(context.pc)
    if not probe or not probe.patch.site < context.pc == probe.patch.start != thread.passed:
        return None
    context.set_pc(probe.patch.site)
    thread.task.store(context)
    return Trapped(Trap.INSTRUCTION, (), stop.info) if isinstance(stop, Trapped) else stop


def _with_address(stop: Paused | Signalled | Trapped, moved: int, original: int) -> Stop:
    """SIGFPE and SIGILL name the instruction."""
    if isinstance(stop, Signalled) and is_fault(stop.info) and stop.info.fault_address == moved:
        return Signalled(stop.info.with_fault_address(original))
    return stop
