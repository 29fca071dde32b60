"""Real-time signals that pile up because each has to wait for the tracer.

.NET 8 sends a thread that holds up a collection another every millisecond. The thread runs none of
its own code until it has had them all, so if they come faster than we pass them on, it never does.
"""

import os
import select
import time
from contextlib import suppress

from ncai_server.linux import ptrace
from ncai_server.linux.signals import SignalInfo
from ncai_server.process.tasks import Task

_LONGEST_TURN = 0.05
_STOPPED = 0x7F


def is_repeated(tid: int, info: SignalInfo) -> bool:
    """Whether the next in the thread's queue is just the same."""
    return ptrace.queued_siginfos(tid, 0, 1) == [info.raw]


def drop_all_but_last(task: Task, status: int, changes: int, options: int) -> int | None:
    """Of a task that has just stopped with `status`. Returns its status now, or None if it runs.

    `changes` is the descriptor for SIGCHLD, which is left empty, and `options` are for waitpid.
    """
    info, deadline = task.mergeable, time.monotonic() + _LONGEST_TURN
    poller = select.poll()
    poller.register(changes, select.POLLIN)
    while info and status == info.number << 8 | _STOPPED and time.monotonic() < deadline:
        if ptrace.get_siginfo(task.tid) != info.raw or not is_repeated(task.tid, info):
            break
        ptrace.resume(task.tid, task.how)
        while not (found := os.waitpid(task.tid, options))[0]:
            if not poller.poll(max(deadline - time.monotonic(), 0) * 1000):
                return None
            with suppress(BlockingIOError):
                os.read(changes, 1024)
        status = found[1]
    return status
