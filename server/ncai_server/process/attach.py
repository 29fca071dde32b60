"""Seizes every thread of a running process, and leaves them stopped."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ncai_server.linux import procfs, ptrace, refusals
from ncai_server.process import stops
from ncai_server.process.cpus import machine_of
from ncai_server.process.tasks import Process, State
from ncai_server.process.tracees import WAIT_OPTIONS, Tracees

_REFUSALS_TO_BELIEVE = 5


def examine(pid: int) -> Process:
    """A process that may be attached, with none of its threads seized yet."""
    try:
        refusals.check_attachable(pid)
        for tid in procfs.threads(pid):
            try:
                return Process(pid, machine_of(tid))
            except ProcessLookupError:
                continue
            except PermissionError:
                raise refusals.unreadable_program(pid, tid) from None
    except ProcessLookupError:
        raise refusals.no_such_process(pid) from None
    raise refusals.zombie(pid)


def seize(tracees: Tracees, process: Process) -> None:
    """On failure the caller must release the threads that were seized."""
    # A thread that was inside clone when it was seized makes a child that is not traced. So the
    # list is complete only if it shows nothing new while the known threads are stopped.
    while _seize_new(tracees, process):
        tracees.halt_process(process)
        _drop_vanished(tracees, process)
    if not process.live:
        raise refusals.no_such_process(process.pid)
    # Since it was examined, it may have exec'd a program of another word size.
    with suppress(OSError):
        process.machine = machine_of(process.live_tid)
    for task in process.live:
        task.reports_exit = False
    # To a session that has yet to begin, deaths and execs are the past.
    for index, (task, stop) in enumerate(list(tracees.queue)):
        if task.process is process and isinstance(stop, stops.Execed | stops.ProcessEnded):
            tracees.queue[index] = task, stops.Paused()


def _seize_new(tracees: Tracees, process: Process) -> bool:
    """Whether the list may have changed: a thread that ended may have started another first."""
    changed = False
    with suppress(ProcessLookupError), _reaping(tracees, process):
        for tid in procfs.threads(process.pid):
            try:
                if tid not in process.tasks and _seize(process.pid, tid):
                    tracees.add(tid, process)
                    changed = True
            except ProcessLookupError:
                changed = True
    return changed


def _seize(pid: int, tid: int) -> bool:
    for _ in range(_REFUSALS_TO_BELIEVE):
        try:
            ptrace.seize(tid, reports_exit=False)
        except PermissionError:
            # A dying thread gives EPERM too, and by now an exec may have put another in its place.
            status = procfs.status(tid)
            if status.state in "ZX" or status.tracer == os.getpid():
                return False
            time.sleep(0.001)
        except OSError as error:
            # A seccomp filter chooses its own errno, and podman's default is ENOSYS.
            if not isinstance(error, ProcessLookupError) and (
                refusal := refusals.ptrace_filtered()
            ):
                raise refusal from None
            raise
        else:
            return True
    raise refusals.not_permitted(pid, tid)


@contextmanager
def _reaping(tracees: Tracees, process: Process) -> Iterator[None]:
    """A seize waits for an exec, and the exec for us to reap the threads that it has killed.

    So another thread reaps them, and they are seized without the stop that precedes an exit.
    """
    done = threading.Event()
    reaped: list[tuple[int, int]] = []

    def reap() -> None:
        while not done.wait(0.02):
            for tid in list(process.tasks):
                with suppress(OSError):
                    if procfs.status(tid).state == "Z":
                        reaped.append(os.waitpid(tid, WAIT_OPTIONS))

    reaper = threading.Thread(target=reap)
    reaper.start()
    try:
        yield
    finally:
        done.set()
        reaper.join()
        for tid, status in reaped:
            if tid:
                tracees.accept(tid, status)


def _drop_vanished(tracees: Tracees, process: Process) -> None:
    """A main thread can exit, or give way to one that execs, without any report."""
    for task in process.live:
        if task.state is State.RUNNING:
            try:
                status = procfs.status(task.tid)
            except ProcessLookupError:
                status = None
            if status is None or status.tracer != os.getpid():
                tracees.forget(task)
            elif status.state == "Z":
                task.state = State.GONE
