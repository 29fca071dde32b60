"""`ledger.c`, running by itself, and what it means for a process to be unharmed."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

from support.cpu import CPU
from support.debuggee import await_settled, proc_status, raw_memory, until
from support.programs import build
from support.server import PATIENCE
from support.subject import PR_SET_PTRACER

_PRCTL = ctypes.CDLL(None).prctl


def start_traceable(argv, **popen):
    """In a process group of its own. Under Yama, it lets in the tracers that descend from us."""
    us = ctypes.c_ulong(os.getpid())
    return subprocess.Popen(
        argv, process_group=0, preexec_fn=lambda: _PRCTL(PR_SET_PTRACER, us, 0, 0, 0), **popen
    )


def code_of(pid):
    """Every executable mapping of a file, by its address, as the CPU sees it."""
    code = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, *_, name = line.split()
        if "x" in permissions and name.startswith("/"):
            start, end = (int(each, 16) for each in span.split("-"))
            code[start] = raw_memory(pid, start, end - start)
    return code


def is_free(pid):
    """Whether it lives, with no thread traced or stopped."""
    for tid in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if proc_status(tid, "TracerPid") != "0" or proc_status(tid, "State") in "tT":
                return False
    assert proc_status(pid, "State") != "Z", "the target died"
    return True


def await_release(pid, code):
    until(lambda: is_free(pid), "the target to be released")
    until(lambda: is_free(pid) and code_of(pid) == code, "the target's code to be restored")


class Ledger:
    def __init__(self, pause=300):
        argv = [build("ledger", "-g", *CPU.no_red_zone), str(pause)]
        self.process = start_traceable(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"
        await_settled(self.pid)
        self.code = code_of(self.pid)

    def await_release(self):
        await_release(self.pid, self.code)

    def finish(self, signals=0):
        """Fails unless its code is unchanged, and it ends with the right results."""
        assert self.process.poll() is None, f"the target died with {self.process.returncode}"
        self.await_release()
        output = self.process.communicate("\n", PATIENCE)[0]
        outcome = self.process.returncode, output
        assert outcome == (0, f"0 wrong, {signals} signals\n"), outcome

    def close(self):
        with self.process:
            if self.process.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
