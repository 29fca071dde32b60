"""Signals that a client sends. The right to trace a process is not the right to signal it."""

import os
import re
from contextlib import suppress
from signal import SIGKILL

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import ptrace, signals
from ncai_server.linux.rights import Capability, grant
from ncai_server.process.tasks import Process

UNKILLABLE = "the kernel lets nothing inside a PID namespace kill its process 1"


def send(process: Process, number: int, tid: int | None = None) -> None:
    if number == SIGKILL and process.pid == 1:
        # The call would succeed, and do nothing.
        raise RpcError(
            Code.ACCESS_DENIED,
            f"{UNKILLABLE}; stop the container, or send a signal that it handles",
        )
    try:
        if tid is None:
            os.kill(process.pid, number)
        else:
            signals.send_to_thread(process.pid, tid, number)
    except PermissionError:
        if number != SIGKILL or not ptrace_can_kill():
            raise RpcError(
                Code.ACCESS_DENIED,
                f"the server may not signal process {process.pid}; {grant(Capability.KILL)}",
            ) from None
        for task in process.live:
            with suppress(ProcessLookupError):
                return ptrace.kill(task.tid)


def ptrace_can_kill() -> bool:
    """Until Linux 5.19 that request mostly just resumed the thread."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 19)
