"""What can be said with no target in mind."""

import os

from ncai_server.linux import procfs, refusals, rights, trials
from ncai_server.linux.rights import Capability, grant
from ncai_server.symbols.dwarf import libdw
from ncai_server.target.background import patron
from ncai_server.text import decode
from ncai_server.tracer.diagnosis.findings import Finding, error, ok, refused, warning


def examine() -> list[Finding]:
    return [_capabilities(), _yama(), seccomp(), _aslr(), _namespaces(), dwarf(), _debug_sources()]


def seccomp() -> Finding:
    if refusal := refusals.ptrace_filtered():
        return refused(refusal)
    filtered = rights.ours().filtered
    return ok("seccomp", "the server's filter allows ptrace" if filtered else "no filter")


def dwarf() -> Finding:
    if libdw.available():
        return ok("libdw", "loaded")
    cause, _, remedy = libdw.MISSING.partition(": ")
    return warning("libdw", f"{cause}, so there are no lines, variables or unwind tables", remedy)


def _capabilities() -> Finding:
    uid = os.geteuid()
    if rights.ours().has(Capability.SYS_PTRACE):
        return ok("capabilities", f"uid {uid}, with CAP_SYS_PTRACE")
    return warning(
        "capabilities",
        f"without CAP_SYS_PTRACE the server can attach only to processes of uid {uid} and gid"
        f" {os.getegid()} that are dumpable and have no capability that it lacks",
        f"for others, {grant(Capability.SYS_PTRACE)}",
    )


def _yama() -> Finding:
    scope = rights.yama_scope()
    setting = f"kernel.yama.ptrace_scope is {scope}"
    if scope is None:
        return ok("yama", "not active")
    if scope == 3:
        remedy = "lower that in the host's sysctl settings, and reboot"
        return error("yama", f"{setting}, which forbids all tracing", remedy)
    if not scope or rights.ours().has(Capability.SYS_PTRACE):
        return ok("yama", f"{setting}, which does not restrict this server")
    remedy = f"on the host, set it to 0, or {grant(Capability.SYS_PTRACE)}"
    if scope == 1:
        reach = "programs that it launches, and those that invite it with PR_SET_PTRACER"
        return warning("yama", f"{setting}, so the server can debug only {reach}", remedy)
    return error("yama", f"{setting}, so all tracing needs CAP_SYS_PTRACE", remedy)


def _aslr() -> Finding:
    if trials.seccomp_forbids_fixed_addresses():
        cause = "seccomp forbids personality(ADDR_NO_RANDOMIZE), so a launch cannot turn ASLR off"
        return warning("aslr", cause, refusals.LIFT_SECCOMP)
    return ok("aslr", "a launch can turn it off")


def _namespaces() -> Finding:
    users = "; its capabilities count only in its own user namespace"
    note = users if rights.in_nested_namespace("user") else ""
    if not rights.in_nested_namespace("pid"):
        return ok("namespaces", f"the server is in the host's PID namespace{note}")
    service = os.getppid()
    parents = {entry.pid: entry.parent for entry in procfs.processes()}
    # An init that only starts the server has no other child.
    ours = {service, *(pid for pid, parent in parents.items() if parent == service)}
    if parents.get(service) == 1 and _shares_our_mounts(1):
        ours.add(1)
    if others := len(parents.keys() - ours):
        count = "1 other process" if others == 1 else f"{others} other processes"
        return ok("namespaces", f"the server is in a PID namespace with {count}{note}")
    cause = "the server is alone in its PID namespace, so it has nothing to attach to"
    return warning("namespaces", cause, refusals.SHARE_PIDS)


def _shares_our_mounts(pid: int) -> bool:
    try:
        return os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt")
    except OSError:
        return False


def _debug_sources() -> Finding:
    folders, servers = patron().sources
    if closed := [folder for folder in folders if not os.access(folder, os.R_OK | os.X_OK)]:
        cause = f"the server cannot read {', '.join(map(decode, closed))}"
        return warning("debugInfo", cause, "correct --debug-dir, or that folder's permissions")
    # A URL may hold a password.
    places = [*map(decode, folders), "/usr/lib/debug", *(["debuginfod"] if servers else [])]
    return ok("debugInfo", f"looked for in the target's files, then in {', '.join(places)}")
