"""The parts, as the interface has them."""

import ctypes
import mmap
import os
from collections.abc import Callable, Sequence
from functools import cache

from ncai_server.arch import ir
from ncai_server.arch.frames import Read
from ncai_server.arch.probes import Blueprint, Patch, Surroundings
from ncai_server.arch.x86_64.probes.patches import patches
from ncai_server.arch.x86_64.probes.trampolines import X86Blueprint

# rdtsc; shl rdx, 32; or rax, rdx; ret
_READ_CLOCK = bytes.fromhex("0f31 48c1e220 4809d0 c3")


class X86Prober:
    nop = b"\x90"

    def patches(self, read: Read, site: int, around: Surroundings) -> Sequence[Patch]:
        return patches(read, site, around)

    def assemble(
        self, patch: Patch, script: ir.Script, board: ir.Board | None, around: Surroundings
    ) -> Blueprint:
        return X86Blueprint(patch, script, board, around)

    def clock(self) -> int:
        return _clock()()


@cache
def _clock() -> Callable[[], int]:
    """It is mapped from a file, as a service may be denied memory that was once writable."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype, libc.mmap.argtypes = ctypes.c_long, [ctypes.c_long] * 6
    try:
        with open(os.memfd_create("ncai-clock"), "wb", buffering=0) as file:
            size, access = file.write(_READ_CLOCK), mmap.PROT_READ | mmap.PROT_EXEC
            address = libc.mmap(0, size, access, mmap.MAP_PRIVATE, file.fileno(), 0)
            if address == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        raise ir.UnfitError(f"the server cannot read the CPU's clock: {error.strerror}") from None
    # This kind keeps the interpreter's lock, so no other thread comes between two clocks.
    return ctypes.PYFUNCTYPE(ctypes.c_uint64)(address)
