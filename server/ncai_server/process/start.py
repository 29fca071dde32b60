"""Starts and ends the processes that we launch."""

import contextlib
import os
import signal

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import spawn
from ncai_server.linux.console import Console
from ncai_server.process import signalling
from ncai_server.process.cpus import machine_of
from ncai_server.process.stops import Execed, Forked, Signalled
from ncai_server.process.tasks import Process, State
from ncai_server.process.tracees import STOP_BOUND, Tracees

_EXEC_BOUND = 60.0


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
            if isinstance(stop, Forked):
                # That was the usher, which exits now. Its child is in the container.
                usher, process = process, stop.child
                task = process.tasks[process.pid]
                kill(tracees, usher)
        process.machine = machine_of(process.pid)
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
            signalling.send(process, signal.SIGKILL)
    tracees.wait(lambda: not process.tasks, STOP_BOUND)
