"""System calls that a ptrace stop makes fail with EINTR. They are restarted, and end on time."""

import errno
import struct
from contextlib import closing, suppress
from functools import partial
from time import monotonic

from ncai_server.arch.machine import ERESTART_RESTARTBLOCK, ERESTARTNOHAND, Context
from ncai_server.linux import sockets, syscalls
from ncai_server.process.memory import open_memory
from ncai_server.process.stops import Stop, SyscallEntered, SyscallLeft
from ncai_server.process.tasks import Task, TimedCall

# Only 32 bits of the nanoseconds count in a 32-bit program's wide one.
_TIMESPEC, _NARROW_TIMESPEC = struct.Struct("<qI4x"), struct.Struct("<iI")

# Which argument points to the timeout, and what the call returns when that runs out.
_TIMESPECS = {
    "epoll_pwait2": (3, 0),
    "io_getevents": (4, 0),
    "rt_sigtimedwait": (2, -errno.EAGAIN),
    "semtimedop": (3, -errno.EAGAIN),
}
_RECEIVES = ("accept", "accept4", "recvfrom", "recvmsg", "recvmmsg", "read", "readv")
_SENDS = ("connect", "sendto", "sendmsg", "sendmmsg", "write", "writev")


def mend(task: Task, stop: Stop) -> None:
    """Has a call that only a stop interrupted start again, unless a handler runs.

    The kernel would begin its whole timeout again each time. So from the first interruption the
    call is followed, and once its time is up it is interrupted for good, with its usual result.
    """
    context, timed = task.context, task.timed
    place = context.pc, context.sp
    if isinstance(stop, SyscallEntered):
        task.timed = timed if timed and timed.place == place else None
    elif context.result != -errno.EINTR or not (call := _harmless_call(task, context)):
        task.timed = None if isinstance(stop, SyscallLeft) else timed
        if context.result == -ERESTART_RESTARTBLOCK and task.syscall_kind in syscalls.TIMED_WAITS:
            task.continued = {place: context.syscall}
    else:
        expired = timed and timed.place == place and monotonic() >= timed.deadline
        context.set_result(timed.result if timed and expired else -ERESTARTNOHAND)
        task.store(context)
        if expired:
            task.timed = None
        elif not timed or timed.place != place:
            task.timed = None
            with suppress(OSError, struct.error):
                task.timed = _timed(task, context, call)


def _harmless_call(task: Task, context: Context) -> syscalls.Call | None:
    """The interrupted call, if it can be made again."""
    if context.syscall is None:
        return None
    call = task.process.syscalls.call(
        context.syscall, context.syscall_arguments, partial(_read, task)
    )
    return call if call.kind in syscalls.FAIL_AFTER_A_STOP else None


def _read(task: Task, address: int, size: int) -> bytes:
    with suppress(OSError), closing(open_memory(task.process, task.tid)) as memory:
        return memory.read(address, size)
    return b""


def _timed(task: Task, context: Context, call: syscalls.Call) -> TimedCall | None:
    name, arguments = call.kind, call.arguments
    seconds, result = None, 0
    if name in ("epoll_wait", "epoll_pwait") and not arguments[3] & 1 << 31:
        seconds = (arguments[3] & 0xFFFFFFFF) / 1000
    elif name in _TIMESPECS and (address := arguments[_TIMESPECS[name][0]]):
        wide = task.process.syscalls.word_size == 8 or call.name.endswith(("_time64", "pwait2"))
        timespec = _TIMESPEC if wide else _NARROW_TIMESPEC
        whole, nanoseconds = timespec.unpack(_read(task, address, timespec.size))
        seconds, result = whole + nanoseconds / 1e9, _TIMESPECS[name][1]
    elif name in _RECEIVES or name in _SENDS:
        seconds = sockets.timeout_of(task.process.pid, arguments[0], sending=name in _SENDS)
        result = -errno.EINPROGRESS if name == "connect" else -errno.EAGAIN
    if seconds is None:
        return None
    return TimedCall((context.pc, context.sp), monotonic() + seconds, result)
