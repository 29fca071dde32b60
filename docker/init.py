#!/usr/bin/python3 -IS
"""The image's first process: runs `ncai ARGUMENTS`, and outlasts every tracer in the container.

When a container's first process ends, the engine kills the rest, and a killed tracer leaves its
traps in its target. A general init such as tini ends with its child. That is too soon if the
server was killed, and for servers that were started with `docker exec`, which no signal reaches.

It adopts orphans too. In a sidecar they would go to the application, which expects none.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
SI_KERNEL = 0x80
FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
RELEASE_SECONDS = 10.0


def main(arguments: list[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Blocked signals stay pending even for PID 1, which would lose those without a handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, {*FORWARDED, signal.SIGCHLD})
    status = supervise(os.posix_spawnp("ncai", ["ncai", *arguments], os.environ, setsigmask=()))
    release_targets()
    return status if status >= 0 else 128 - status


def supervise(child: int) -> int:
    while True:
        received = signal.sigwaitinfo({*FORWARDED, signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return os.waitstatus_to_exitcode(ended[1])
        # A terminal's Ctrl-C has reached the whole process group already.
        elif (received.si_signo, received.si_code) != (signal.SIGINT, SI_KERNEL):
            os.kill(child, received.si_signo)


def release_targets() -> None:
    """On SIGTERM a tracer undoes its changes, detaches and exits."""
    deadline = time.monotonic() + RELEASE_SECONDS
    tracers = [int(name) for name in os.listdir("/proc") if name.isdigit() and is_tracer(int(name))]
    for pid in tracers:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    while tracers := list(filter(is_tracer, tracers)):
        if time.monotonic() > deadline:
            print(f"ncai: tracers {tracers} have not let go of their targets", file=sys.stderr)
            return
        time.sleep(0.01)


def is_tracer(pid: int) -> bool:
    """Only of this container: its PID namespace may be shared, but not its mount namespace."""
    try:
        if not os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt"):
            return False
        with open(f"/proc/{pid}/cmdline", "rb") as arguments:
            return b"\0-m\0ncai_server.tracer\0" in arguments.read()
    except OSError:
        return False


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
