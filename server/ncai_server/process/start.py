"""The two ways in which a process comes to be traced. Both leave its threads stopped."""

import contextlib
import os
import signal

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch import machines
from ncai_server.arch.machine import Machine
from ncai_server.linux import procfs, ptrace, refusals, spawn
from ncai_server.linux.console import Console
from ncai_server.process.stops import Execed, Signalled
from ncai_server.process.tasks import Process, State
from ncai_server.process.tracees import STOP_BOUND, Tracees
from ncai_server.text import decode

_EXEC_BOUND = 60.0


def machine_of(tid: int) -> Machine:
    try:
        with open(f"/proc/{tid}/exe", "rb") as program:
            machine = machines.for_elf(program.read(machines.IDENTIFYING_BYTES))
    except FileNotFoundError:
        raise ProcessLookupError(f"no task {tid}") from None
    if machine is None:
        path = decode(procfs.executable(tid))
        raise RpcError(
            Code.NOT_AVAILABLE, f"{path} is not an x86-64 program, so it cannot be debugged"
        )
    return machine


def launch(tracees: Tracees, program: spawn.Program, console: Console) -> Process:
    """Returns before the new program's first instruction."""
    try:
        child = spawn.spawn(program, console)
    finally:
        console.close_child_ends()
    process = Process(child.pid, machine_of(os.getpid()))
    task = tracees.add(child.pid, process)
    try:
        while not isinstance(stop := tracees.take(task, _EXEC_BOUND), Execed):
            if stop is None:
                if task.state is State.GONE:
                    raise child.failure()
                raise RpcError(Code.TIMEOUT, f"{program.argv[0]!r} took over a minute to load")
            task.signal = stop.info if isinstance(stop, Signalled) else None
            task.run()
        process.machine = machine_of(child.pid)
        tracees.surface(task)
    except BaseException:
        kill(tracees, process)
        raise
    finally:
        os.close(child.report)
    return process


def kill(tracees: Tracees, process: Process) -> None:
    # Until we reap it, the id cannot have passed to another process.
    if process.tasks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    tracees.wait(lambda: not process.tasks, STOP_BOUND)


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
                raise refusals.not_permitted(pid, procfs.status(tid)) from None
    except ProcessLookupError:
        raise refusals.no_such_process(pid) from None
    raise refusals.zombie(pid)


def seize(tracees: Tracees, process: Process) -> None:
    """On failure the caller must release the threads that were seized."""
    # A thread that was inside clone when it was seized makes a child that is not traced. So the
    # list is complete only if it shows nothing new while the known threads are stopped.
    while _seize_new(tracees, process):
        tracees.halt_process(process)
    if not process.live:
        raise refusals.no_such_process(process.pid)


def _seize_new(tracees: Tracees, process: Process) -> bool:
    """Whether the list may have changed: a thread that ended may have started another first."""
    changed = False
    try:
        tids = procfs.threads(process.pid)
    except ProcessLookupError:
        return False
    for tid in tids:
        if tid in process.tasks:
            continue
        try:
            if _seize(process.pid, tid):
                tracees.add(tid, process)
                changed = True
        except ProcessLookupError:
            changed = True
    return changed


def _seize(pid: int, tid: int) -> bool:
    try:
        ptrace.seize(tid)
    except PermissionError:
        status = procfs.status(tid)
        # A dying thread gives EPERM too, and so does one that the kernel has attached for us.
        if status.state in "ZX" or status.tracer == os.getpid():
            return False
        raise refusals.not_permitted(pid, status) from None
    return True
