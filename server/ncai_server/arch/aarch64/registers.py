"""The registers of AArch64, with AADWARF64's numbers and the kernel's perf numbers."""

from collections.abc import Iterator
from dataclasses import replace

from ncai_server.arch.registers import GENERAL, Arch, Row, table

_INTEGER = [*(f"x{n}" for n in range(31)), "sp", "pc"]
_PERF_VG = 46
_PERF = [*_INTEGER, *[None] * (_PERF_VG - len(_INTEGER)), "vg"]


def _rows() -> Iterator[Row]:
    yield from ((name, 8, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    yield "pstate", 8, GENERAL, None
    yield "tpidr", 8, "tls", 36
    yield from ((f"v{n}", 16, "neon", 64 + n) for n in range(32))
    yield "fpsr", 4, "neon", None
    yield "fpcr", 4, "neon", None
    yield from ((f"z{n}", 16, "sve", 96 + n) for n in range(32))
    yield from ((f"p{n}", 2, "sve", 48 + n) for n in range(16))
    yield "ffr", 2, "sve", 47
    # The size of a vector, in units of 8 bytes.
    yield "vg", 8, "sve", 46
    # The bits of a pointer to data, and to code, that hold its signature.
    yield "pauth_dmask", 8, "pauth", None
    yield "pauth_cmask", 8, "pauth", None


AARCH64 = Arch(
    name="aarch64",
    word_size=8,
    byte_order="little",
    registers=tuple(
        replace(each, scalable=each.group == "sve" and each.name != "vg")
        for each in table(_rows(), _PERF, pc="pc", sp="sp", fp="x29", lr="x30")
    ),
    aliases={"cpsr": "pstate", "tpidr_el0": "tpidr"},
)
