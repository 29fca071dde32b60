"""Tells our traps from the program's, and puts the pc where the program would have it."""

from signal import SIGTRAP

from ncai_server.arch.machine import Trap
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread
from ncai_server.process.stops import Signalled, Stop, Trapped


def normalise(space: Space, thread: Thread, stop: Stop) -> Stop:
    """Runs as soon as a stop is collected, so that nothing ever sees a pc of our making."""
    thread.stack = None
    if thread.copy:
        thread.leave_copy()
    if not thread.stopped:
        return stop
    if space.recover and (recovered := space.recover(thread, stop)):
        return recovered
    if type(stop) is Trapped and stop.trap is Trap.INSTRUCTION:
        return stop if _rewind(space, thread, certain=True) else Signalled(stop.info)
    if (
        type(stop) is Signalled
        and stop.info.number == SIGTRAP
        and _rewind(space, thread, certain=False)
    ):
        # One that was sent to it was still pending, and the kernel has merged ours into that.
        return Trapped(Trap.INSTRUCTION, (), stop.info, merged=True)
    return stop


def _rewind(space: Space, thread: Thread, certain: bool) -> bool:
    context, sites = thread.task.context, space.sites
    address = context.pc - space.machine.trap_advance
    if not sites.caused_trap(address) or (
        thread.passed == address and sites.covers_a_trap(address)
    ):
        return False
    if not certain and (context.restarting or space.instruction(address).end <= context.pc):
        return False
    context.jump(address)
    thread.task.store(context)
    return True
