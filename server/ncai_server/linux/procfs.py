"""Readers for /proc. Each raises ProcessLookupError if the task has gone."""

import mmap
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ncai_server.linux.memory import read_vector
from ncai_server.text import decode

_KERNEL_THREAD = 0x00200000
_DELETED = b" (deleted)"

AT_PHDR, AT_BASE, AT_ENTRY, AT_HWCAP = 3, 7, 9, 16
_AT_PAGESZ, _AT_LIMIT = 6, 256
_PAIRS = {8: struct.Struct("QQ"), 4: struct.Struct("II")}


@dataclass(frozen=True, slots=True)
class Status:
    """The fields of /proc/TID/status that we use."""

    state: str
    tgid: int
    parent: int
    tracer: int
    uid: int
    inner_id: int
    caught: int
    """A bit mask of the signals that have a handler."""
    blocked: int
    capabilities: int
    ignored: int
    seccomp_filters: int
    """Strict mode counts as very many."""


@dataclass(frozen=True, slots=True)
class ProcessEntry:
    pid: int
    parent: int
    name: str
    argv: list[str]
    uid: int
    tracer: int


class Region(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    device: bytes
    inode: int
    path: bytes
    """Without the kernel's mark for a deleted file."""
    deleted: bool

    @property
    def executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def shared(self) -> bool:
        return self.permissions[3] == "s"


def read(tid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{tid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        raise ProcessLookupError(f"no task {tid}") from None


def status_fields(tid: int) -> dict[bytes, list[bytes]]:
    lines = read(tid, "status").split(b"\n")
    return {key: value.split() for key, _, value in (line.partition(b":") for line in lines)}


def status(tid: int) -> Status:
    fields = status_fields(tid)
    return Status(
        state=fields[b"State"][0].decode(),
        tgid=int(fields[b"Tgid"][0]),
        parent=int(fields[b"PPid"][0]),
        tracer=int(fields[b"TracerPid"][0]),
        uid=int(fields[b"Uid"][1]),
        inner_id=int(fields.get(b"NSpid", [tid])[-1]),
        caught=int(fields[b"SigCgt"][0], 16),
        blocked=int(fields[b"SigBlk"][0], 16),
        capabilities=int(fields[b"CapEff"][0], 16),
        ignored=int(fields[b"SigIgn"][0], 16),
        seccomp_filters=_seccomp_filters(fields),
    )


def _seccomp_filters(fields: dict[bytes, list[bytes]]) -> int:
    mode = int(fields.get(b"Seccomp", [b"0"])[0])
    return 1 << 16 if mode == 1 else int(fields.get(b"Seccomp_filters", [b"%d" % mode])[0])


def start_time(pid: int) -> int:
    """In ticks since boot. With the pid, it tells one process from all that had that id before."""
    return int(read(pid, "stat").rpartition(b")")[2].split()[19])


def cpu_time(pid: int) -> int:
    """In ticks."""
    return sum(map(int, read(pid, "stat").rpartition(b")")[2].split()[11:13]))


def name(tid: int) -> str:
    return decode(read(tid, "comm").removesuffix(b"\n"))


def executable(tid: int) -> bytes:
    try:
        return os.readlink(b"/proc/%d/exe" % tid).removesuffix(_DELETED)
    except FileNotFoundError:
        raise ProcessLookupError(f"no task {tid}") from None


def threads(pid: int) -> list[int]:
    try:
        return [int(entry) for entry in os.listdir(f"/proc/{pid}/task")]
    except FileNotFoundError:
        raise ProcessLookupError(f"no process {pid}") from None


def children(tid: int) -> list[int]:
    """Those of this one thread. Empty on a kernel built without the list."""
    try:
        return [int(pid) for pid in read(tid, f"task/{tid}/children").split()]
    except ProcessLookupError:
        return []


def is_kernel_thread(pid: int) -> bool:
    # The name comes before the flags, and may hold spaces and parentheses of its own.
    flags = read(pid, "stat").rpartition(b")")[2].split()[6]
    return bool(int(flags) & _KERNEL_THREAD)


def blocked_in(tid: int) -> list[int]:
    """For a thread asleep in a system call: its number, its arguments, the sp and the pc."""
    try:
        words = read(tid, "syscall").split()
    except PermissionError:
        return []
    return [int(word, 0) for word in words] if words and words[0].isdigit() else []


def nap(tid: int) -> int | None:
    """None unless it is asleep. The number is the same only until the thread has run again."""
    text = read(tid, "status")
    if b"\nState:\tS" not in text:
        return None
    return int(text.partition(b"\nvoluntary_ctxt_switches:")[2].split(None, 1)[0])


def auxiliary_vector(tid: int, word_size: int = 8) -> dict[int, int]:
    pair = _PAIRS[word_size]
    try:
        raw = read(tid, "auxv")
    except PermissionError:  # The file is its user's alone.
        return _auxiliary_vector_on_stack(tid, pair)
    return dict(pair.iter_unpack(raw[: len(raw) // pair.size * pair.size]))


def _auxiliary_vector_on_stack(tid: int, pair: struct.Struct) -> dict[int, int]:
    """The program's own copy, which lies between the first stack pointer and the arguments' text.

    `argv` and `envp` come first, but programs shorten both, so it is found by one of its entries.
    """
    fields = read(tid, "stat").rpartition(b")")[2].split()
    start, end = int(fields[25]), int(fields[45])
    if not start:  # It has no memory any more, or has put it out of our reach.
        return {}
    # A program that sets its title may have moved the arguments anywhere.
    stack = bytearray(end - start if 0 < end - start < 8 << 20 else 8 << 20)
    del stack[read_vector(tid, start, memoryview(stack)) :]
    first = last = stack.find(pair.pack(_AT_PAGESZ, mmap.PAGESIZE))
    if first < 0:
        raise PermissionError(f"task {tid} has overwritten its auxiliary vector")

    def is_entry(at: int) -> bool:
        return 0 <= at <= len(stack) - pair.size and 0 < pair.unpack_from(stack, at)[0] < _AT_LIMIT

    while is_entry(first - pair.size):
        first -= pair.size
    while is_entry(last):
        last += pair.size
    return dict(pair.iter_unpack(stack[first:last]))


def regions(tid: int) -> list[Region]:
    return _parse_regions(read(tid, "maps")).copy()


@lru_cache(1)
def _parse_regions(maps: bytes) -> list[Region]:
    """A stop in generated code asks several times, and parsing costs more than reading."""
    found = []
    for line in maps.split(b"\n")[:-1]:
        span, permissions, offset, device, inode, *rest = line.split(b" ", 5)
        start, _, end = span.partition(b"-")
        path = rest[0].lstrip(b" ").replace(b"\\012", b"\n") if rest else b""
        found.append(
            Region(
                int(start, 16),
                int(end, 16),
                permissions.decode(),
                int(offset, 16),
                device,
                int(inode),
                path.removesuffix(_DELETED),
                path.endswith(_DELETED),
            )
        )
    return found


def cpu_features() -> set[str]:
    with open("/proc/cpuinfo") as info:
        lines = (line for line in info if line.startswith(("flags", "Features")))
        return set(next(lines, "").split())


def original_environment() -> dict[bytes, bytes]:
    """Our environment as it was at exec, before Python's locale coercion added to it."""
    return parse_environment(read(os.getpid(), "environ"))


def parse_environment(block: bytes) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {key: value for key, equals, value in entries if key and equals}


def processes() -> Iterator[ProcessEntry]:
    """Every process but the kernel's own."""
    for pid in sorted(int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        try:
            if is_kernel_thread(pid):
                continue
            facts = status(pid)
            command = read(pid, "cmdline").rstrip(b"\0")
            argv = [decode(word) for word in command.split(b"\0")] if command else []
            yield ProcessEntry(pid, facts.parent, name(pid), argv, facts.uid, facts.tracer)
        except (ProcessLookupError, PermissionError):
            continue
