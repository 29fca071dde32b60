"""One profile, from its start to its result."""

import logging
import os
import re
import resource
from contextlib import suppress
from typing import Any

from ncai_server import arch
from ncai_server.linux import perf, procfs, refusals
from ncai_server.linux import perf_records as records
from ncai_server.linux.memory import require_vectors
from ncai_server.linux.rights import Capability, grant
from ncai_server.process.cpus import machine_of
from ncai_server.profiling.code import Code
from ncai_server.profiling.collector import Collector
from ncai_server.profiling.refusals import explain
from ncai_server.profiling.tally import KERNEL, UNKNOWN, Function, Tally
from ncai_server.profiling.views import Running
from ncai_server.stacks.sampled import SampledStack
from ncai_server.symbols.dwarf import libdw
from ncai_server.unwind.samples import Sample

log = logging.getLogger(__name__)

_MOST_WARNINGS = 32
_ADDRESS = re.compile(r"(?: at)? 0x[0-9a-f]+")
_WITHDRAWN = (
    "the kernel took the process out of sampling, as it does at the exec of a program that is"
    " set-uid or unreadable"
)


class Profile:
    def __init__(self, pid: int, frequency: int, stack_bytes: int, duration: float | None) -> None:
        """Raises RpcError."""
        # The kernel takes the mask of its own CPU for 32-bit programs too.
        self._settings = perf.Settings(frequency, arch.host().perf_mask, stack_bytes & ~7)
        self._process, events = _open(pid, self._settings)
        self._sees_kernel = events.sees_kernel
        self._warnings: dict[str, None] = {} if libdw.available() else {libdw.MISSING: None}
        self._tally = Tally()
        self._names: dict[int, str] = {}
        self._faulted = False
        self._code = Code(self._process, self._warn, cpu_is_known=True)
        self._unreadable = _why_unreadable(self._process)
        self._collector = Collector(events, pid, duration)
        self._read_state()

    @property
    def descriptor(self) -> int:
        """Readable when it is time to `advance`."""
        return self._collector.bell

    def stop(self) -> None:
        self._collector.stop()

    def advance(self) -> dict[str, Any] | None:
        """Counts the samples that have come. After the last of them, it gives the result."""
        taken, ended = self._collector.take()
        self._code.look_again()
        for record in taken:
            self._take_up(record)
        if self._unreadable and self._code.has_runtime:
            self._warn(self._unreadable)
        return self._result(ended) if ended else None

    def _take_up(self, record: records.Record) -> None:
        match record:
            case records.Sample():
                self._count(record)
            case records.Mapped(region=region):
                self._code.add(region)
            case records.Named(tid=tid, name=name, by_exec=by_exec):
                if by_exec:
                    self._code.close()
                    self._code, self._names = Code(self._process, self._warn), {}
                self._names[tid] = name
            case records.Started(tid=tid, creator=creator):
                self._names[tid] = self._names.get(creator, "")
            case records.Exited(tid=tid):
                self._names.pop(tid, None)
            case records.Lost():
                self._read_state()

    def _read_state(self) -> None:
        self._code.read_map()
        with suppress(OSError):
            for tid in procfs.threads(self._process.pid):
                with suppress(OSError):
                    self._names[tid] = procfs.name(tid)

    def _count(self, sample: records.Sample) -> None:
        try:
            functions, reason = self._unwind(sample)
        except Exception:
            # Whatever the stack held, one sample must not cost the whole profile.
            if not self._faulted:
                log.exception("cannot unwind a sample of process %d", sample.pid)
            self._faulted = True
            functions, reason = [UNKNOWN], "a fault in the server; its log has the details"
        innermost = [KERNEL] if sample.in_kernel else []
        self._tally.add(self._names.get(sample.tid, ""), innermost + functions, reason)

    def _unwind(self, record: records.Sample) -> tuple[list[Function], str | None]:
        if not record.registers:
            return [], None
        if not self._code.supported:
            return [UNKNOWN], "the program is for a CPU that the server cannot unwind"
        cpu = self._process.machine
        registers = cpu.arch.from_perf(self._settings.mask, record.registers)
        stack = SampledStack(self._code.survey, Sample(cpu, registers, record.stack))
        functions = [Function.at(frame.position) for frame in stack]
        if stack.runtime_problem:
            self._warn(_ADDRESS.sub("", stack.runtime_problem))
        if stack.outgrew_copy:
            return functions, "it is deeper than the part of the stack that was copied"
        # Without their addresses, like reasons add up.
        return functions, stack.truncated and _ADDRESS.sub("", stack.truncated)

    def _warn(self, message: str) -> None:
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings[message] = None

    def _result(self, ended: str) -> dict[str, Any]:
        if ended == "exit" and self._process.is_alive():
            ended = "failed"
            self._warnings[_WITHDRAWN] = None
        elif ended == "failed":
            self._warnings["a fault in the server ended it; its log has the details"] = None
        self._code.close()
        self._process.close()
        return self._tally.to_wire() | {
            "pid": self._process.pid,
            "frequency": self._settings.frequency,
            "seconds": self._collector.seconds,
            "ended": ended,
            "lost": self._collector.lost,
            "kernel": self._sees_kernel,
            "warnings": list(self._warnings),
        }


def _why_unreadable(process: Running) -> str | None:
    """Reading memory takes more rights than sampling does. Only a managed runtime needs it."""
    with suppress(OSError):
        try:
            process.ask(require_vectors)
        except PermissionError:
            refusal = refusals.inaccessible(process.pid, process.live_tid)
            remedy = refusal.remedy if refusal else grant(Capability.SYS_PTRACE)
            return f"managed methods have no names, since its memory cannot be read; {remedy}"
    return None


def _open(pid: int, settings: perf.Settings) -> tuple[Running, perf.Events]:
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        most = resource.getrlimit(kind)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (most, most))
    tid = pid
    try:
        refusals.check_attachable(pid)
        process = Running(pid, machine_of(os.getpid()))
        if not process.is_alive():
            raise refusals.zombie(pid)
        tid = process.live_tid
        events = perf.Events(pid, settings)
        try:
            # CAP_PERFMON gives samples, but not the files that it takes to read them.
            process.machine = process.ask(machine_of)
        except BaseException:
            events.close()
            raise
    except OSError as error:
        raise explain(pid, tid, settings, error) from None
    return process, events
