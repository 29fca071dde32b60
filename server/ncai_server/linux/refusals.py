"""Why a process cannot be attached, and what to do about it."""

import os

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import procfs

_CAP_SYS_PTRACE = 1 << 19
_GRANT = "run the server as root or with CAP_SYS_PTRACE (in a container: --cap-add SYS_PTRACE)"


def no_such_process(pid: int) -> RpcError:
    return RpcError(Code.NO_SUCH_PROCESS, f"there is no process {pid}")


def check_attachable(pid: int) -> None:
    """Refuses what can be seen to be wrong without touching the process."""
    status = procfs.status(pid)
    if status.tgid != pid:
        raise RpcError(
            Code.NO_SUCH_PROCESS,
            f"{pid} is a thread of process {status.tgid}; attach to {status.tgid} instead",
        )
    if procfs.is_kernel_thread(pid):
        raise RpcError(Code.ACCESS_DENIED, f"{pid} is a kernel thread, which cannot be traced")
    if pid in (os.getpid(), os.getppid()):
        raise RpcError(Code.ACCESS_DENIED, f"process {pid} is part of this server")


def zombie(pid: int) -> RpcError:
    return RpcError(
        Code.NO_SUCH_PROCESS, f"process {pid} has exited: it is a zombie that awaits its parent"
    )


def not_permitted(pid: int, status: procfs.Status) -> RpcError:
    """Explains the EPERM that seizing a live thread gave."""
    if status.tracer:
        try:
            tracer = f"process {status.tracer} ({procfs.name(status.tracer)})"
        except OSError:
            tracer = f"process {status.tracer}"
        return RpcError(
            Code.ALREADY_TRACED,
            f"process {pid} is already traced by {tracer}; detach that debugger first",
            tracer=status.tracer,
        )
    privileged = procfs.status(os.getpid()).capabilities & _CAP_SYS_PTRACE
    scope = _yama_scope()
    if scope == 3:
        cause = "Yama forbids all attaching until a reboot (kernel.yama.ptrace_scope is 3)"
    elif privileged:
        cause = "seccomp or a security module forbids it, or it is outside our user namespace"
    elif status.uid != os.geteuid():
        cause = f"it belongs to uid {status.uid}, and the server to {os.geteuid()}; {_GRANT}"
    elif scope:
        cause = f"Yama forbids it; set kernel.yama.ptrace_scope from {scope} to 0, or {_GRANT}"
    else:
        cause = f"it is not dumpable, or has privileges that the server lacks; {_GRANT}"
    return RpcError(Code.ACCESS_DENIED, f"cannot attach to process {pid}: {cause}")


def _yama_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read())
    except OSError:
        return 0
