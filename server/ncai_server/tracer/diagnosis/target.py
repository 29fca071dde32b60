"""Whether one process can be attached, and how well. It takes an attach's steps, but no stop."""

import itertools
import os
from collections.abc import Iterator
from contextlib import closing, suppress

from ncai_protocol.errors import RpcError
from ncai_server.linux import procfs, refusals, rights, trials
from ncai_server.linux.refusals import Refusal
from ncai_server.linux.rights import Capability, Rights, grant
from ncai_server.process import attach, signalling
from ncai_server.process.memory import PokedMemory, open_memory
from ncai_server.process.tasks import Process, Task
from ncai_server.symbols.dwarf import libdw
from ncai_server.target import background
from ncai_server.target.live import LiveView
from ncai_server.target.module import VDSO, Module
from ncai_server.target.modules import Modules
from ncai_server.tracer.diagnosis import server
from ncai_server.tracer.diagnosis.findings import Finding, error, ok, refused, warning

_MOST_NAMED = 5


def examine(pid: int, held: int | None) -> list[Finding]:
    process, obstacle = None, None
    try:
        process = attach.examine(pid)
    except Refusal as refusal:
        if refusal.check == "process":
            return [refused(refusal)]
        obstacle = refusal
    except RpcError as other_cpu:
        return [error("process", other_cpu.message, "use a debugger for that CPU")]
    try:
        threads = _live_threads(pid)
    except PermissionError:
        if obstacle:
            return [refused(obstacle)]
        raise
    tid = next(iter(threads))
    denial, filtering = refusals.inaccessible(pid, tid), server.seccomp()
    seizable = not denial and filtering["status"] == "ok"
    findings = [
        _identity(pid, threads),
        *([refused(denial)] if denial else _rights(tid)),
        filtering,
        *_tracer(pid, threads, held, seizable),
        *([refused(obstacle)] if obstacle else []),
    ]
    findings += _service(process, tid) if process and not denial else [server.dwarf()]
    # Attach may have met the same obstacle as one of the checks, and an error outweighs the rest.
    by_check: dict[str, Finding] = {}
    for finding in findings:
        if by_check.setdefault(finding["check"], finding)["status"] == "ok":
            by_check[finding["check"]] = finding
    return list(by_check.values())


def _live_threads(pid: int) -> dict[int, procfs.Status]:
    threads = {}
    for tid in procfs.threads(pid):
        with suppress(ProcessLookupError):
            if (status := procfs.status(tid)).state not in "ZX":
                threads[tid] = status
    if not threads:
        raise ProcessLookupError(f"process {pid} has no threads left")
    return threads


def _identity(pid: int, threads: dict[int, procfs.Status]) -> Finding:
    count = "1 thread" if len(threads) == 1 else f"{len(threads)} threads"
    text = f"{pid} ({procfs.name(pid)}), uid {next(iter(threads.values())).uid}, {count}"
    if stuck := [str(tid) for tid, status in threads.items() if status.state == "D"]:
        return warning(
            "process",
            f"{text}; in uninterruptible sleep, or frozen, just now: {_some(stuck)}",
            "such a thread has no stack until it wakes; unpause the container, or wait for its I/O",
        )
    return ok("process", text)


def _rights(tid: int) -> Iterator[Finding]:
    ours = rights.ours()
    if ours.has(Capability.SYS_PTRACE):
        yield ok("capabilities", "the server has CAP_SYS_PTRACE")
    elif set(Rights.of(tid).uids) == {ours.uids[0]}:
        yield ok("capabilities", "none is needed, as the process is the same user's")
    else:
        yield ok("capabilities", "none is needed, as the server's user owns its user namespace")
    scope = rights.yama_scope()
    allows = f"kernel.yama.ptrace_scope is {scope}, and allows this"
    yield ok("yama", "not active" if scope is None else allows)
    own = [name for kind, name in _NAMESPACES.items() if _differs(tid, kind)]
    apart = f"apart from the server's: {', '.join(own)}"
    yield ok("namespaces", apart if own else "the same as the server's")


_NAMESPACES = {"pid": "PID", "mnt": "mount", "user": "user", "net": "network"}


def _differs(tid: int, kind: str) -> bool:
    try:
        return not os.path.samefile(f"/proc/{tid}/ns/{kind}", f"/proc/self/ns/{kind}")
    except OSError:  # A kernel can be built without it.
        return False


def _tracer(
    pid: int, threads: dict[int, procfs.Status], held: int | None, seizable: bool
) -> Iterator[Finding]:
    if held is not None:
        yield ok("tracer", f"this server has it in session {held}, which an attach joins")
    elif tracer := next((status.tracer for status in threads.values() if status.tracer), 0):
        yield refused(refusals.already_traced(pid, tracer))
    elif not rights.in_nested_namespace("pid"):
        yield ok("tracer", "none")
    elif seizable:
        # /proc does not show a tracer from outside our namespace. Only trying does.
        for tid in threads:
            with suppress(ProcessLookupError):
                if trials.may_seize(tid):
                    break
                if procfs.status(tid).state not in "ZX":
                    yield refused(refusals.not_permitted(pid, tid))
                    return
        yield ok("tracer", "none")


def _service(process: Process, tid: int) -> Iterator[Finding]:
    """What a session would be able to do."""
    process.tasks[tid] = Task(tid, process)  # Not traced: it only leads to /proc and the memory.
    with closing(open_memory(process, tid)) as memory:
        if isinstance(memory, PokedMemory):
            yield warning(
                "memory",
                "/proc/PID/mem is closed to the server, so each write stops one thread for a"
                " moment, and the system calls of running threads are not shown",
                grant(Capability.DAC_OVERRIDE),
            )
        else:
            yield ok("memory", "read and written through /proc/PID/mem")
        yield _signals(process.pid)
        yield server.dwarf()
        yield from _files(LiveView(process, memory.read))


def _signals(pid: int) -> Finding:
    if not trials.may_signal(pid):
        kills = pid != 1 and signalling.ptrace_can_kill()
        what = "signal.send is refused" if kills else "signal.send and session.kill are refused"
        return warning("signals", f"it is another user's, so {what}", grant(Capability.KILL))
    if pid == 1:
        return ok("signals", f"can be sent, except SIGKILL: {signalling.UNKILLABLE}")
    return ok("signals", "can be sent")


def _files(view: LiveView) -> Iterator[Finding]:
    sources = background.patron().sources
    # Nobody waits for a download to hear a diagnosis.
    offline = background.Patron()
    offline.sources = sources._replace(servers=())
    background.install(offline)
    troubles: list[str] = []
    with closing(Modules(view, itertools.count(1), troubles.append)) as modules:
        modules.refresh()
        on_disk = [module for module in modules if module.region.path != VDSO]
        for module in on_disk:
            module.debug_files  # noqa: B018 (opens the module's file, and warns if it cannot)
        if troubles:
            gone = any(module.region.deleted for module in on_disk)
            remedy = grant(Capability.CHECKPOINT_RESTORE if gone else Capability.DAC_OVERRIDE)
            yield warning("files", _some(troubles, "; "), remedy)
        else:
            yield ok("files", f"the server can read those of all {len(on_disk)} modules")
        if libdw.available() and (program := modules.at(modules.entry_point)):
            yield _debug_information(program, bool(sources.servers))


def _debug_information(program: Module, downloads: bool) -> Finding:
    if program.debug:
        return ok("debugInfo", f"found for {program.path}")
    cause = f"{program.debug_problem}, so its frames have no lines or variables"
    if not program.build_id:
        remedy = "build it with -g, or put the file that its .gnu_debuglink names beside it"
        return warning("debugInfo", cause, remedy)
    digits = program.build_id.hex()
    place = f".build-id/{digits[:2]}/{digits[2:]}.debug"
    remedy = f"build it with -g, or give the server a --debug-dir that holds {place}"
    if downloads:
        return warning("debugInfo", f"{cause} unless debuginfod has it (not asked)", remedy)
    return warning("debugInfo", cause, f"{remedy}, or a --debuginfod server")


def _some(items: list[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return separator.join(items[:_MOST_NAMED]) + more
