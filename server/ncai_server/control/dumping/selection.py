"""Which of a process's memory goes into its core, by the rules of core(5)."""

import contextlib
import errno
import mmap
import os
import re
from collections.abc import Callable, Iterator
from enum import IntFlag
from typing import NamedTuple

from ncai_server.linux import procfs
from ncai_server.linux.procfs import Region

_SMAPS = re.compile(
    rb"^([0-9a-f]+)-.*?^Anonymous: +(\d+).*?^Swap: +(\d+).*?^VmFlags:([^\n]*)",
    re.DOTALL | re.MULTILINE,
)
_PAGEMAP_ENTRY = 8
_PAGES_A_READ = 1 << 17
# An entry's top byte has its bits for "present" and "swapped".
_IN_USE = re.compile(rb"[\x40-\xff]+")
# Private mappings with a file's name and inode, but no contents from it.
_ZERO_FILLED = ((b"/dev/zero", False), (b"/anon_hugepage", True))


class Filter(IntFlag):
    """/proc/PID/coredump_filter."""

    PRIVATE_ANONYMOUS = 1
    SHARED_ANONYMOUS = 2
    PRIVATE_FILES = 4
    SHARED_FILES = 8
    ELF_HEADERS = 16
    PRIVATE_HUGE = 32
    SHARED_HUGE = 64


class Piece(NamedTuple):
    region: Region
    size: int
    """How much of it, from its start, the core has."""
    may_block: bool
    """The program serves its page faults itself, and is stopped."""


def select(
    tid: int, regions: list[Region], read: Callable[[int, int], bytes], files: bool
) -> Iterator[Piece]:
    """With `files`, mapped files are taken whatever the process's filter says."""
    chosen = Filter(int(procfs.read(tid, "coredump_filter"), 16))
    if files:
        chosen |= Filter.PRIVATE_FILES | Filter.SHARED_FILES
    facts = {
        int(start, 16): (bool(int(anonymous) or int(swapped)), flags.split())
        for start, anonymous, swapped, flags in _SMAPS.findall(procfs.read(tid, "smaps"))
    }
    for region in regions:
        written, flags = facts.get(region.start, (False, []))
        if _is_wanted(region, written, flags, chosen):
            size = region.end - region.start
        else:
            may_be_elf = region.inode and not region.offset and not {b"dd", b"io"} & {*flags}
            wanted = may_be_elf and chosen & Filter.ELF_HEADERS
            size = mmap.PAGESIZE if wanted and read(region.start, 4) == b"\x7fELF" else 0
        yield Piece(region, size, bool({b"um", b"ui"} & {*flags}))


def _is_wanted(region: Region, written: bool, flags: list[bytes], chosen: Filter) -> bool:
    if region.path == b"[vdso]":
        return True
    # The program has asked to leave it out, or it is a device's, which a read may disturb.
    if {b"dd", b"io", b"pf"} & {*flags}:
        return False
    if b"ht" in flags:
        return bool(chosen & (Filter.SHARED_HUGE if region.shared else Filter.PRIVATE_HUGE))
    if region.shared:
        # A name that the program has given it hides the mark of a deleted file.
        anonymous = region.deleted or region.path.startswith(b"[anon_shmem:")
        return bool(chosen & (Filter.SHARED_ANONYMOUS if anonymous else Filter.SHARED_FILES))
    # Unlike the kernel, we keep a deleted file: no reader could find it.
    if (written or region.deleted) and chosen & Filter.PRIVATE_ANONYMOUS:
        return True
    return bool(region.inode and chosen & Filter.PRIVATE_FILES)


def filled(tid: int, piece: Piece) -> Iterator[range]:
    """Its parts that may be other than zero. Reading the rest would make the process grow."""
    region = piece.region
    whole = range(region.start, region.start + piece.size)
    has_file = region.inode and (region.path, region.deleted) not in _ZERO_FILLED
    if (has_file and not region.shared) or region.path == b"[vdso]" or not whole:
        yield whole
        return
    name = f"map_files/{region.start:x}-{region.end:x}" if region.shared else "pagemap"
    try:
        if region.shared and not os.path.isfile(f"/proc/{tid}/{name}"):
            raise FileNotFoundError
        # The stopped process may hold a lease on the file.
        descriptor = os.open(f"/proc/{tid}/{name}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:  # Either takes rights that a sidecar may lack.
        yield whole
        return
    with contextlib.closing(os.fdopen(descriptor, "rb", buffering=0)):
        if region.shared:
            yield from _with_data(descriptor, whole, region.start - region.offset)
        else:
            yield from _in_use(descriptor, whole)


def _in_use(pagemap: int, span: range) -> Iterator[range]:
    page = mmap.PAGESIZE
    for start in range(span.start, span.stop, _PAGES_A_READ * page):
        count = min(_PAGES_A_READ, (span.stop - start) // page)
        entries = os.pread(pagemap, count * _PAGEMAP_ENTRY, start // page * _PAGEMAP_ENTRY)
        for run in _IN_USE.finditer(entries[_PAGEMAP_ENTRY - 1 :: _PAGEMAP_ENTRY]):
            yield range(start + run.start() * page, start + run.end() * page)


def _with_data(file: int, span: range, origin: int) -> Iterator[range]:
    """`origin` is where the file's first byte would be mapped."""
    at = span.start
    while at < span.stop:
        try:
            start = origin + os.lseek(file, at - origin, os.SEEK_DATA)
            end = origin + os.lseek(file, start - origin, os.SEEK_HOLE)
        except OSError as error:
            if error.errno != errno.ENXIO:
                yield range(at, span.stop)
            return
        yield range(start, min(end, span.stop))
        at = end
