"""Starts a program that is seized before its first instruction."""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import termios
from dataclasses import dataclass
from typing import NoReturn

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import ptrace
from ncai_server.linux.console import Console
from ncai_server.linux.libc import checked, libc

_ADDR_NO_RANDOMIZE = 0x0040000
_QUERY_PERSONALITY = -1
_REPORT = 3

_CODES = {
    errno.ENOENT: Code.NOT_FOUND,
    errno.ENOTDIR: Code.NOT_FOUND,
    errno.EACCES: Code.ACCESS_DENIED,
    errno.EPERM: Code.ACCESS_DENIED,
    errno.E2BIG: Code.LIMIT_EXCEEDED,
    errno.ENOMEM: Code.OUT_OF_MEMORY,
    errno.ENOSYS: Code.NOT_AVAILABLE,
}


@dataclass(frozen=True, slots=True)
class Program:
    argv: list[str]
    environment: dict[bytes, bytes]
    directory: str | None
    aslr: bool


@dataclass(frozen=True, slots=True)
class Child:
    """A seized child on its way to exec."""

    program: Program
    pid: int
    report: int

    def failure(self) -> RpcError:
        """Why it ended before its exec."""
        step, _, number = os.read(self.report, 64).decode().partition(" ")
        name = self.program.argv[0]
        if not number:
            return RpcError(Code.TARGET_EXITED, f"{name!r} was killed while it started")
        cause = os.strerror(int(number))
        if step == "chdir":
            message = f"cannot use {self.program.directory!r} as the working directory: {cause}"
        elif step == "personality":
            message = f"cannot turn ASLR off ({cause}); a container's seccomp profile may forbid it"
        else:
            message = f"cannot run {name!r}: {self._explain(int(number)) or cause}"
        return RpcError(_CODES.get(int(number), Code.ILLEGAL_ARGUMENT), message)

    def _explain(self, number: int) -> str | None:
        name = self.program.argv[0]
        if number == errno.ENOEXEC:
            return "it is neither a program for this machine nor a script with a #! line"
        if "/" not in name:
            return "there is no such program in PATH" if number == errno.ENOENT else None
        path = os.path.join(self.program.directory or "", name)
        if number == errno.ENOENT and os.path.exists(path):
            return "the file exists, but its interpreter or dynamic loader does not"
        return "it is a directory" if os.path.isdir(path) else None


def spawn(program: Program, console: Console) -> Child:
    seized, release = os.pipe()
    report, child_report = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(release)
        _become(program, console, seized, child_report)
    os.close(seized)
    os.close(child_report)
    try:
        ptrace.seize(pid)
        os.write(release, b"!")
    except OSError as error:
        os.close(report)
        raise RpcError(
            Code.ACCESS_DENIED,
            f"cannot trace a program that the server starts ({error.strerror}): ptrace is "
            "forbidden here by seccomp or Yama, or the server is itself being traced",
        ) from None
    finally:
        os.close(release)
    return Child(program, pid, report)


def _become(program: Program, console: Console, seized: int, report: int) -> NoReturn:
    step = "exec"
    try:
        # End-of-file means that the tracer failed or died: nothing may run untraced then.
        if os.read(seized, 1):
            _take_streams(console, report)
            report = _REPORT
            _reset_signals()
            if program.directory is not None:
                step = "chdir"
                os.chdir(program.directory)
            if not program.aslr:
                step = "personality"
                checked(libc.personality(libc.personality(_QUERY_PERSONALITY) | _ADDR_NO_RANDOMIZE))
            step = "exec"
            os.execvpe(program.argv[0], program.argv, program.environment)
    except OSError as error:
        os.write(report, f"{step} {error.errno}".encode())
    finally:
        os._exit(127)


def _take_streams(console: Console, report: int) -> None:
    # In a session of its own, it gets no signal from the server's terminal.
    os.setsid()
    for number, descriptor in enumerate(console.child_ends):
        os.dup2(descriptor, number)
    if console.terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if report != _REPORT:
        os.dup2(report, _REPORT, inheritable=False)
    os.closerange(_REPORT + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def _reset_signals() -> None:
    """Ignored and blocked signals survive exec, and Python ignores SIGPIPE and SIGXFSZ."""
    for number in signal.valid_signals():
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
