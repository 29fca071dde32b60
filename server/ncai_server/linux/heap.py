"""This process's own C heap."""

import ctypes

_M_ARENA_MAX = -8


def keep_small() -> None:
    """Returns what start-up has freed, and has threads share one heap, not keep one each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.malloc_trim(0)
