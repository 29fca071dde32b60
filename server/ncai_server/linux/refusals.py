"""Why a process cannot be attached, and what to do about it.

A failed attach and `server.diagnose` both speak through these, so they cannot disagree on a cause.
"""

import os
from contextlib import suppress
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import procfs, rights, trials
from ncai_server.linux.rights import Capability, Rights, grant
from ncai_server.text import decode

SHARE_PIDS = (
    "share the target's PID namespace (Docker, podman: --pid=container:NAME or --pid=host;"
    " Kubernetes: kubectl debug --target, shareProcessNamespace: true or hostPID: true)"
)
LIFT_SECCOMP = (
    "allow it in the profile, or run without one (Docker, podman: --security-opt"
    " seccomp=unconfined; Kubernetes: securityContext.seccompProfile.type: Unconfined)"
)


class Refusal(RpcError):
    def __init__(self, code: Code, check: str, cause: str, remedy: str, **data: Any) -> None:
        super().__init__(code, f"{cause}; {remedy}", **data)
        self.check = check
        """The name of the doctor's finding."""
        self.cause = cause
        self.remedy = remedy


def no_such_process(pid: int) -> Refusal:
    cause, remedy = f"there is no process {pid}", "`ncai ps` lists those that the server sees"
    if rights.in_nested_namespace("pid"):
        cause += " in the server's PID namespace"
        remedy += f"; for one in another container, {SHARE_PIDS}"
    return Refusal(Code.NO_SUCH_PROCESS, "process", cause, remedy)


def check_attachable(pid: int) -> None:
    """Refuses what can be seen to be wrong without touching the process."""
    if foreign := foreign_procfs():
        raise foreign
    try:
        status = procfs.status(pid)
    except PermissionError:
        raise _denied(pid, "capabilities", "/proc hides it", grant(Capability.SYS_PTRACE)) from None
    if status.tgid != pid:
        cause, remedy = f"{pid} is a thread of process {status.tgid}", f"attach to {status.tgid}"
        raise Refusal(Code.NO_SUCH_PROCESS, "process", cause, f"{remedy} instead")
    if procfs.is_kernel_thread(pid):
        cause = f"{pid} is a kernel thread, which cannot be traced"
        raise Refusal(Code.ACCESS_DENIED, "process", cause, "choose a user's process")
    if pid in (os.getpid(), os.getppid()):
        cause = f"process {pid} is part of this server"
        raise Refusal(Code.ACCESS_DENIED, "process", cause, "debug it from another server")


def foreign_procfs() -> Refusal | None:
    """A pid would mean one process to ptrace, and another to /proc."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            return None
    return Refusal(
        Code.NOT_AVAILABLE,
        "namespaces",
        "the server's /proc is not that of its PID namespace",
        "mount a new one for it (unshare --mount-proc, or nsenter --mount)",
    )


def zombie(pid: int) -> Refusal:
    cause = f"process {pid} has exited: it is a zombie that awaits its parent"
    return Refusal(Code.NO_SUCH_PROCESS, "process", cause, "choose a live one")


def already_traced(pid: int, tracer: int) -> Refusal:
    who = f"process {tracer}"
    with suppress(OSError):
        who += f" ({procfs.name(tracer)})"
    cause = f"process {pid} is already traced by {who}"
    return Refusal(
        Code.ALREADY_TRACED, "tracer", cause, "detach that debugger first", tracer=tracer
    )


def traced_from_outside(pid: int) -> Refusal:
    """/proc shows a tracer that has no pid in our namespace as none at all."""
    return Refusal(
        Code.ALREADY_TRACED,
        "tracer",
        f"process {pid} cannot be seized though the server has the rights, so it must be traced"
        " from outside the server's PID namespace",
        "look up its TracerPid on the host, and detach that debugger first",
    )


def ptrace_filtered() -> Refusal | None:
    if not trials.seccomp_forbids_ptrace():
        return None
    cause = "the server's seccomp filter forbids ptrace"
    return Refusal(Code.ACCESS_DENIED, "seccomp", cause, LIFT_SECCOMP)


def not_permitted(pid: int, tid: int) -> Refusal:
    """Explains the EPERM that seizing a live thread gave."""
    if (tracer := procfs.status(tid).tracer) not in (0, os.getpid()):
        return already_traced(pid, tracer)
    if refusal := inaccessible(pid, tid) or ptrace_filtered():
        return refusal
    if rights.in_nested_namespace("pid") and not tracer:
        return traced_from_outside(pid)
    return _security_module(pid)


def unreadable_program(pid: int, tid: int) -> Refusal:
    """Explains why /proc/TID/exe would not open."""
    if not trials.may_access(tid):
        return not_permitted(pid, tid)
    cause = f"the server may not read its program, {decode(procfs.executable(tid))}"
    return _denied(pid, "files", cause, grant(Capability.DAC_OVERRIDE))


def inaccessible(pid: int, tid: int) -> Refusal | None:
    """The kernel decides. This finds the rule, in the order of ptrace(2)'s access checks."""
    if trials.may_access(tid):
        return None
    ours, scope = rights.ours(), rights.yama_scope()
    remedy, privileged = grant(Capability.SYS_PTRACE), ours.has(Capability.SYS_PTRACE)
    if scope == 3:
        cause = "Yama forbids all attaching (kernel.yama.ptrace_scope is 3)"
        return _denied(pid, "yama", cause, "lower that in the host's sysctl settings, and reboot")
    if not privileged and (cause_found := beyond_our_user(ours, tid)):
        return _denied(pid, "capabilities", cause_found, remedy)
    if not privileged and scope:
        setting = f"on the host, set kernel.yama.ptrace_scope from {scope} to 0"
        return _denied(pid, "yama", "Yama forbids it", f"{setting}, or {remedy}")
    if rights.in_nested_namespace("user") and not _shows_user_namespace(tid):
        return _denied(
            pid,
            "namespaces",
            "it is outside the server's user namespace, where no capability of the server counts",
            "run the server in the target's or the host's (podman: --userns=container:NAME;"
            " Docker: --userns=host; Kubernetes: hostUsers: true)",
        )
    if trials.seccomp_forbids_vectors():
        cause = "its memory is another user's file, and seccomp forbids process_vm_readv"
        return _denied(pid, "seccomp", cause, grant(Capability.DAC_OVERRIDE))
    return _security_module(pid)


def beyond_our_user(ours: Rights, tid: int) -> str | None:
    theirs = Rights.of(tid)
    for kind, own, ids in (("uid", ours.uids[0], theirs.uids), ("gid", ours.gids[0], theirs.gids)):
        if others := [each for each in ids if each != own]:
            return f"it belongs to {kind} {others[0]}, and the server to {own}"
    if theirs.permitted & ~ours.permitted:
        return "it has capabilities that the server lacks"
    # For root, whom the kernel makes the owner of an undumpable process's files, this is all
    # that is left if it may not even look.
    if os.stat(f"/proc/{tid}/status").st_uid != theirs.uids[1] or (
        not theirs.uids[1] and not _shows_user_namespace(tid) and not _confinement()
    ):
        return "it is not dumpable, as after a change of user or prctl(PR_SET_DUMPABLE, 0)"
    return None


def _shows_user_namespace(tid: int) -> bool:
    """This takes the same rights as an attach, apart from Yama's."""
    return os.path.exists(f"/proc/{tid}/ns/user")


def _confinement() -> str | None:
    """Our AppArmor profile or SELinux context."""
    try:
        label = decode(procfs.read(os.getpid(), "attr/current")).strip("\0\n")
    except OSError:
        return None
    return None if label == "kernel" or "unconfined" in label else label or None


def _security_module(pid: int) -> Refusal:
    label = _confinement()
    return _denied(
        pid,
        "capabilities",
        "no rule that the server can read forbids it, so a security module such as AppArmor,"
        " SELinux or Landlock must" + (f" (the server runs as {label})" if label else ""),
        "see the host's audit log, or lift it (Docker, podman: --security-opt apparmor=unconfined"
        " or label=disable; Kubernetes: securityContext.appArmorProfile.type: Unconfined)",
    )


def _denied(pid: int, check: str, cause: str, remedy: str) -> Refusal:
    return Refusal(Code.ACCESS_DENIED, check, f"cannot attach to process {pid}: {cause}", remedy)
