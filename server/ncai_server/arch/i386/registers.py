"""The registers of i386, with the psABI's DWARF numbers and the kernel's perf numbers."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, Arch, Row, table

_INTEGER = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip", "eflags"]
_SELECTORS = ["es", "cs", "ss", "ds", "fs", "gs"]
_PERF = [
    *("eax", "ebx", "ecx", "edx", "esi", "edi", "ebp", "esp", "eip", "eflags"),
    *("cs", "ss", "ds", "es", "fs", "gs"),
    *[None] * 16,
    *(name for n in range(8) for name in (f"xmm{n}", None)),
]


def _rows() -> Iterator[Row]:
    yield from ((name, 4, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    yield from ((name, 2, "segment", 40 + n) for n, name in enumerate(_SELECTORS))
    # From the descriptors that fs and gs select. gs_base is the thread pointer.
    yield "fs_base", 4, "segment", 93
    yield "gs_base", 4, "segment", 94
    yield from ((f"st{n}", 10, "x87", 11 + n) for n in range(8))
    yield "fcw", 2, "x87", 37
    yield "fsw", 2, "x87", 38
    # As FXSAVE abridges it: one bit a register, set while the register is in use.
    yield "ftw", 1, "x87", None
    yield "fop", 2, "x87", None
    yield "fip", 4, "x87", None
    yield "fdp", 4, "x87", None
    yield from ((f"xmm{n}", 16, "sse", 21 + n) for n in range(8))
    yield "mxcsr", 4, "sse", 39
    yield from ((f"ymm{n}", 32, "avx", None) for n in range(8))
    yield from ((f"zmm{n}", 64, "avx512", None) for n in range(8))
    yield from ((f"k{n}", 8, "avx512", None) for n in range(8))


I386 = Arch(
    name="i386",
    word_size=4,
    byte_order="little",
    registers=table(_rows(), _PERF, pc="eip", sp="esp", fp="ebp"),
    # A 32-bit kernel has them, a 64-bit one refuses a mask that asks for them.
    unsampled=frozenset({"ds", "es", "fs", "gs"}),
)
