"""The registers of PowerPC, with DWARF numbers as compilers use them and perf's numbers.

The old System V documents number the vector registers from 1124, as GCC's debug sections do.
The table has the numbers of `.eh_frame`, and of the ELFv2 ABI.
"""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, PRIVATE, Arch, ByteOrder, Row, table

_INTEGER = [f"r{n}" for n in range(32)]

PT_REGS = [
    *_INTEGER,
    *("pc", "msr", "orig_r3", "ctr", "lr", "xer", "cr", "softe", "trap", "dar", "dsisr"),
]
"""The kernel's order, for ptrace, signal frames and perf alike."""

_SYSTEM_V = {1124 + n: 77 + n for n in range(32)}


def _rows(word: int) -> Iterator[Row]:
    yield from ((name, word, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    yield "pc", word, GENERAL, PRIVATE
    yield "msr", word, GENERAL, None
    yield "cr", 4, GENERAL, 64
    yield "lr", word, GENERAL, 65
    yield "ctr", word, GENERAL, 66
    yield "xer", 4, GENERAL, 76
    # What the kernel noted as the thread entered it.
    yield from ((name, word, "system", None) for name in ("orig_r3", "trap", "dar", "dsisr"))
    yield from ((f"f{n}", 8, "float", 32 + n) for n in range(32))
    yield "fpscr", 8, "float", None
    yield from ((f"vr{n}", 16, "altivec", 77 + n) for n in range(32))
    yield "vscr", 4, "altivec", 110
    yield "vrsave", 4, "altivec", None
    # f0 to f31 are their upper halves; vs32 to vs63 are vr0 to vr31.
    yield from ((f"vs{n}", 16, "vsx", None) for n in range(32))


def _arch(name: str, word: int, order: ByteOrder) -> Arch:
    registers = table(_rows(word), PT_REGS, pc="pc", sp="r1", fp="r31", lr="lr")
    aliases = {"nip": "pc", "link": "lr", "ccr": "cr"}
    aliases |= {f"vs{32 + n}": f"vr{n}" for n in range(32)}
    return Arch(name, word, order, registers, aliases, renumbered=_SYSTEM_V)


PPC = _arch("ppc", 4, "big")
PPC64 = _arch("ppc64", 8, "big")
PPC64LE = _arch("ppc64le", 8, "little")
