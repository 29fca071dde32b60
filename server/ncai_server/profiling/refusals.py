"""Why the kernel will not sample a process, and what to change."""

import errno
import resource

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import perf, refusals, rights
from ncai_server.linux.rights import Capability, grant


def explain(pid: int, tid: int, settings: perf.Settings, error: OSError) -> RpcError:
    if isinstance(error, ProcessLookupError):
        return refusals.no_such_process(pid)
    code, why = _cause(tid, settings, error)
    return RpcError(code, f"cannot sample process {pid}: {why}")


def _cause(tid: int, settings: perf.Settings, error: OSError) -> tuple[Code, str]:
    ours, paranoia = rights.ours(), perf.setting("paranoid")
    if isinstance(error, perf.LockedMemoryError):
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        return Code.LIMIT_EXCEEDED, (
            f"its buffers need {error.wanted >> 10} KiB of locked memory, and this user has used up"
            f" kernel.perf_event_mlock_kb ({perf.setting('mlock_kb')} for each CPU) and ulimit -l"
            f" ({limit >> 10}); raise either, end another profile, copy less of each stack, or"
            f" {grant(Capability.IPC_LOCK)}"
        )
    if error.errno in (errno.EMFILE, errno.ENFILE):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return Code.LIMIT_EXCEEDED, (
            f"that takes a descriptor for each thread and CPU, and the server may have {limit};"
            " raise its ulimit -n"
        )
    if isinstance(error, PermissionError) and error.filename:
        lacks_ptrace = not ours.has(Capability.SYS_PTRACE) and refusals.beyond_our_user(ours, tid)
        remedy = grant(Capability.SYS_PTRACE if lacks_ptrace else Capability.DAC_OVERRIDE)
        return Code.ACCESS_DENIED, f"{lacks_ptrace or 'its program cannot be read'}; {remedy}"
    if ours.filtered and perf.is_filtered():
        return Code.ACCESS_DENIED, (
            f"the server's seccomp filter forbids perf_event_open; {grant(Capability.PERFMON)},"
            f" for which Docker's default profile allows it, or {refusals.LIFT_SECCOMP}"
        )
    if error.errno == errno.ENOSYS:
        return Code.NOT_AVAILABLE, "this kernel has no perf events (CONFIG_PERF_EVENTS)"
    fastest = perf.setting("max_sample_rate")
    if error.errno == errno.EINVAL and fastest is not None and settings.frequency > fastest:
        return Code.ILLEGAL_ARGUMENT, (
            f"kernel.perf_event_max_sample_rate is {fastest}; raise it, or sample less often"
        )
    if not isinstance(error, PermissionError):
        return Code.NOT_AVAILABLE, f"perf_event_open fails: {error.strerror}"
    return Code.ACCESS_DENIED, _denial(ours, tid, paranoia)


def _denial(ours: rights.Rights, tid: int, paranoia: int | None) -> str:
    # Both count only in the first user namespace.
    nested = rights.in_nested_namespace("user")
    is_admin = not nested and ours.has(Capability.SYS_ADMIN)
    privileged = is_admin or (not nested and ours.has(Capability.PERFMON))
    remedy = grant(Capability.PERFMON) + (", in the host's user namespace" if nested else "")
    if paranoia is not None and paranoia > 2 and not is_admin:
        # The levels above 2 are Debian's and Ubuntu's, and some of their kernels ask for more.
        remedy = grant(Capability.SYS_ADMIN) if privileged else remedy
        return f"kernel.perf_event_paranoid is {paranoia}; on the host, set it to 2, or {remedy}"
    if not ours.has(Capability.SYS_PTRACE) and (cause := refusals.beyond_our_user(ours, tid)):
        return f"{cause}; {grant(Capability.SYS_PTRACE)}"
    return (
        f"kernel.perf_event_paranoid ({paranoia}) allows it, so a security module such as SELinux"
        f" or AppArmor, or the kernel's lockdown, must forbid it; see the host's audit log"
        + ("" if privileged else f", or {remedy}")
    )
