"""The registers of x86-64, with the psABI's DWARF numbers and the kernel's perf numbers."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, Arch, Row, table

_R8_TO_R15 = [f"r{n}" for n in range(8, 16)]
_INTEGER = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *_R8_TO_R15, "rip"]
_SELECTORS = ["es", "cs", "ss", "ds", "fs", "gs"]
_PERF = [
    *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "eflags"),
    *("cs", "ss", "ds", "es", "fs", "gs", *_R8_TO_R15),
    *[None] * 8,
    *(name for n in range(16) for name in (f"xmm{n}", None)),
]


def _rows() -> Iterator[Row]:
    yield from ((name, 8, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    yield "eflags", 4, GENERAL, 49
    yield from ((name, 2, "segment", 50 + n) for n, name in enumerate(_SELECTORS))
    yield "fs_base", 8, "segment", 58
    yield "gs_base", 8, "segment", 59
    yield from ((f"st{n}", 10, "x87", 33 + n) for n in range(8))
    yield "fcw", 2, "x87", 65
    yield "fsw", 2, "x87", 66
    # As FXSAVE abridges it: one bit a register, set while the register is in use.
    yield "ftw", 1, "x87", None
    yield "fop", 2, "x87", None
    yield "fip", 8, "x87", None
    yield "fdp", 8, "x87", None
    yield from ((f"xmm{n}", 16, "sse", 17 + n) for n in range(16))
    yield "mxcsr", 4, "sse", 64
    yield from ((f"ymm{n}", 32, "avx", None) for n in range(16))
    yield from ((f"xmm{n}", 16, "avx512", 51 + n) for n in range(16, 32))
    yield from ((f"ymm{n}", 32, "avx512", None) for n in range(16, 32))
    yield from ((f"zmm{n}", 64, "avx512", None) for n in range(32))
    yield from ((f"k{n}", 8, "avx512", 118 + n) for n in range(8))


X86_64 = Arch(
    name="x86_64",
    word_size=8,
    byte_order="little",
    registers=table(_rows(), _PERF, pc="rip", sp="rsp", fp="rbp"),
    unsampled=frozenset({"ds", "es", "fs", "gs"}),
)
