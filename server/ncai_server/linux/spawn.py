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
from ncai_server.linux import namespaces, ptrace, rights
from ncai_server.linux.console import Console
from ncai_server.linux.libc import checked, libc
from ncai_server.linux.refusals import LIFT_SECCOMP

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
    errno.EAGAIN: Code.LIMIT_EXCEEDED,
    errno.EROFS: Code.ACCESS_DENIED,
    errno.ENOSYS: Code.NOT_AVAILABLE,
}


@dataclass(frozen=True, slots=True)
class Program:
    argv: list[str]
    environment: dict[bytes, bytes]
    directory: str | None
    aslr: bool
    place: namespaces.Place | None = None


@dataclass(frozen=True, slots=True)
class Child:
    """A seized child on its way to exec or, with a place, to fork the one that will."""

    program: Program
    pid: int
    report: int

    def failure(self) -> RpcError:
        """Why it ended before its exec."""
        name = self.program.argv[0]
        match os.read(self.report, 64).decode().split():
            case [step, digits, found]:
                number = int(digits)
            case _:
                return RpcError(Code.TARGET_EXITED, f"{name!r} was killed while it started")
        cause = os.strerror(number)
        where = " in the container" if self.program.place else ""
        if step == "chdir":
            directory = self.program.directory
            message = f"cannot use {directory!r} as the working directory{where}: {cause}"
        elif step == "personality":
            message = (
                f"cannot turn ASLR off ({cause}); a container's seccomp profile may forbid it:"
                f" leave `aslr` on, or {LIFT_SECCOMP}"
            )
        else:
            message = namespaces.explain(step, cause) or (
                f"cannot run {name!r}{where}: {_explain(name, number, found) or cause}"
            )
        return RpcError(_CODES.get(number, Code.ILLEGAL_ARGUMENT), message)


def _explain(name: str, number: int, found: str) -> str | None:
    if number == errno.ENOEXEC:
        return "it is neither a program for this machine nor a script with a #! line"
    if number == errno.ENOENT and found == "file":
        return "the file exists, but its interpreter or dynamic loader does not"
    if "/" not in name:
        return "there is no such program in PATH" if number == errno.ENOENT else None
    return "it is a directory" if found == "directory" else None


def _look_for(program: Program) -> str:
    """What is at the program's path. Only the child has the root and the folder to tell."""
    name = program.argv[0]
    folders = [""] if "/" in name else os.get_exec_path(program.environment)  # type: ignore[arg-type]
    if any(os.path.isfile(os.path.join(folder, name)) for folder in folders):
        return "file"
    return "directory" if os.path.isdir(name) else "nothing"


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
            f"cannot trace a program that the server starts ({error.strerror}): {_why_forbidden()}",
        ) from None
    finally:
        os.close(release)
    return Child(program, pid, report)


def _why_forbidden() -> str:
    scope, needed = rights.yama_scope(), rights.Capability.SYS_PTRACE
    cause = f"Yama forbids it (kernel.yama.ptrace_scope is {scope})"
    if scope == 3:
        return f"{cause}; lower that in the host's sysctl settings, and reboot"
    if scope == 2 and not rights.ours().has(needed):
        return f"{cause}; on the host, set that to 1 or 0, or {rights.grant(needed)}"
    return "seccomp or a security module forbids ptrace, or the server is itself being traced"


def _become(program: Program, console: Console, seized: int, report: int) -> NoReturn:
    steps = ["exec"]
    place = program.place
    try:
        # End-of-file means that the tracer failed or died: nothing may run untraced then.
        if not os.read(seized, 1):
            os._exit(127)
        if place is not None:
            place.hand_over(console.child_ends)
            place.enter(steps.append)
        _take_streams(console, report)
        report = _REPORT
        _reset_signals()
        if place is not None:
            steps.append("clone")
            if not namespaces.fork_beside():
                os._exit(0)
            steps.append("exec")
        # In a session of its own, it gets no signal from the server's terminal.
        os.setsid()
        if console.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if program.directory is not None:
            steps.append("chdir")
            os.chdir(program.directory)
        if not program.aslr:
            steps.append("personality")
            checked(libc.personality(libc.personality(_QUERY_PERSONALITY) | _ADDR_NO_RANDOMIZE))
        steps.append("exec")
        if place is not None:
            place.take_limits()
        os.execvpe(program.argv[0], program.argv, program.environment)
    except OSError as error:
        os.write(report, f"{steps[-1]} {error.errno} {_look_for(program)}".encode())
    finally:
        os._exit(127)


def _take_streams(console: Console, report: int) -> None:
    for number, descriptor in enumerate(console.child_ends):
        os.dup2(descriptor, number)
    if report != _REPORT:
        os.dup2(report, _REPORT, inheritable=False)
    os.closerange(_REPORT + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def _reset_signals() -> None:
    """Ignored and blocked signals survive exec, and Python ignores SIGPIPE and SIGXFSZ."""
    for number in signal.valid_signals():
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
