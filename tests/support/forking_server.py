"""`ncai serve`, whose tracers are forks of a process that has done their imports already.

Importing is most of what a short session costs. In all else these tracers are the
usual ones: children of the service, with the same descriptors, that run the same main module.
"""

import contextlib
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NoReturn

_TRACER = "ncai_server.tracer"
_PR_SET_CHILD_SUBREAPER = 36


def _serve_forks(requests: socket.socket) -> NoReturn:
    from ncai_server import arch
    from ncai_server.arch import machines
    from ncai_server.symbols.dwarf import libdw

    importlib.import_module(f"{_TRACER}.loop")
    for runtime in ("cpython", "coreclr"):
        importlib.import_module(f"ncai_server.runtimes.{runtime}.runtime")
    machines.named(arch.host().name)
    libdw.available()
    gc.freeze()
    while True:
        message, received, _, _ = socket.recv_fds(requests, 1 << 17, 3)
        if not message:
            os._exit(0)
        read, write = os.pipe()
        # The one in the middle ends at once, which leaves the tracer to the service.
        if not (middle := os.fork()):
            if tracer := os.fork():
                os.write(write, b"%d" % tracer)
                os._exit(0)
            for each in (read, write, requests.detach()):
                os.close(each)
            _become_tracer(received, *marshal.loads(message))
        os.waitpid(middle, 0)
        requests.send(os.read(read, 16))
        for each in (read, write, *received):
            os.close(each)


def _become_tracer(descriptors: list[int], rest: list[str], env: dict[bytes, bytes]) -> NoReturn:
    try:
        os.setsid()
        os.environb.clear()
        os.environb.update(env)
        sys.argv[1:] = [*map(str, descriptors), *rest]
        runpy.run_module(_TRACER, run_name="__main__")
    except SystemExit as ending:
        os._exit(ending.code or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class _Fork:
    """As much of `subprocess.Popen` as the service uses."""

    requests: socket.socket

    def __init__(
        self, argv: list[str], *, pass_fds: Sequence[int], env: dict[bytes, bytes], **_: object
    ) -> None:
        rest = argv[argv.index(_TRACER) + 1 + len(pass_fds) :]
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        socket.send_fds(self.requests, [marshal.dumps((rest, dict(env)))], pass_fds)
        self.pid = int(self.requests.recv(16))
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        self._status: int | None = None
        self._reaping = threading.Lock()

    def poll(self) -> int | None:
        with self._reaping:
            if self._status is None:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self._status = os.waitstatus_to_exitcode(status) if pid else None
            return self._status

    def wait(self) -> int:
        while (status := self.poll()) is None:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        return status

    def kill(self) -> None:
        with self._reaping:
            if self._status is None:
                os.kill(self.pid, signal.SIGKILL)


def main() -> None:
    _Fork.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        _Fork.requests.close()
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        _serve_forks(theirs)
    theirs.close()

    from ncai import cli
    from ncai_server.service import tracers

    tracers.subprocess = SimpleNamespace(Popen=_Fork, DEVNULL=subprocess.DEVNULL)
    cli.main()


if __name__ == "__main__":
    main()
