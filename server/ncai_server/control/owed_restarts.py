"""Decides, in the kernel's place, whether a signal handler ends an interrupted system call."""

import errno
import struct

from ncai_server.arch.machine import ERESTARTNOINTR, ERESTARTSYS
from ncai_server.control.trap_signal import TrapSignal
from ncai_server.linux import procfs, signals
from ncai_server.process.tasks import Task

_FLAGS = struct.Struct("8xQ")
_SA_RESTART = 0x1000_0000


def settle(task: Task, trap_signal: TrapSignal, detaching: bool) -> None:
    """Before a thread that owes a restart runs. After a detach we see none of its signals."""
    error = -task.context.result
    if error == ERESTARTNOINTR or not (task.signal or detaching):
        return
    status = procfs.status(task.tid)
    coming = [task.signal.number] if task.signal else []
    if detaching:
        fields = procfs.status_fields(task.tid)
        pending = int(fields[b"SigPnd"][0], 16)
        # Any thread may take one that was sent to the process, but the main one is asked first.
        if task.tid == task.process.pid:
            pending |= int(fields[b"ShdPnd"][0], 16)
        coming += (number for number in signals.NUMBERS if pending & signals.bit(number))
    handled = status.caught & ~status.blocked
    first = next((number for number in coming if handled & signals.bit(number)), None)
    if first is None:
        return
    if error == ERESTARTSYS:
        action = None if task.group_stopped else trap_signal.action_of(task, first)
        if action is None or _FLAGS.unpack_from(action)[0] & _SA_RESTART:
            return
    context = task.context
    context.set_result(-errno.EINTR)
    task.store(context)
