"""This process's own memory."""

import ctypes
import mmap
from contextlib import suppress

_M_ARENA_MAX = -8


def keep_small() -> None:
    """Returns what start-up has freed, and has threads share one heap, not keep one each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.malloc_trim(0)
    with suppress(OSError):
        for start, end in _unchanged_constants():
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def _unchanged_constants() -> list[tuple[int, int]]:
    """Read-only mappings of files that hold nothing but the files' own pages.

    Much of that is relocations and symbols, which only the loader reads: megabytes of them in
    capstone. A page that is needed again comes back from the page cache.
    """
    found, span = [], None
    with open("/proc/self/smaps", "rb") as lines:
        for line in lines:
            name, value, *rest = (*line.split(), b"")
            if not name.endswith(b":"):
                start, end = (int(bound, 16) for bound in name.split(b"-"))
                span = (start, end) if value == b"r--p" and rest[2] != b"0" else None
            elif name == b"Anonymous:" and value != b"0":
                span = None
            elif name == b"Swap:" and value == b"0" and span:
                found.append(span)
    return found
