"""Runs an instruction in the server that Python has no name for."""

import ctypes
import mmap
import os
from collections.abc import Callable
from functools import cache

from ncai_server.arch.ir import UnfitError


@cache
def clock_reader(code: bytes) -> Callable[[], int]:
    """It is mapped from a file, as a service may be denied memory that was once writable."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype, libc.mmap.argtypes = ctypes.c_long, [ctypes.c_long] * 6
    try:
        with open(os.memfd_create("ncai-clock"), "wb", buffering=0) as file:
            size, access = file.write(code), mmap.PROT_READ | mmap.PROT_EXEC
            address = libc.mmap(0, size, access, mmap.MAP_PRIVATE, file.fileno(), 0)
            if address == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        raise UnfitError(f"the server cannot read the CPU's clock: {error.strerror}") from None
    # This kind keeps the interpreter's lock, so no other thread comes between two clocks.
    return ctypes.PYFUNCTYPE(ctypes.c_uint64)(address)
