"""The registers of IBM Z, with its ELF ABI's DWARF numbers and the kernel's perf numbers."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, PRIVATE, Arch, Row, table

_INTEGER = [f"r{n}" for n in range(16)]
_PERF = [*_INTEGER, *(f"f{n}" for n in range(16)), "pswm", "pswa"]
# DWARF takes each eight floating-point registers with the even ones first.
_DWARF_ORDER = [0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15]


def _rows(word: int) -> Iterator[Row]:
    yield from ((name, word, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    yield "pswm", word, GENERAL, 64
    yield "pswa", word, GENERAL, 65
    yield from ((f"acr{n}", 4, "access", 48 + n) for n in range(16))
    # The thread pointer: acr0, and with 64 bits acr1 after it.
    yield "tp", word, "access", PRIVATE
    yield from ((f"f{n}", 8, "float", 16 + _DWARF_ORDER.index(n)) for n in range(16))
    yield "fpc", 4, "float", None
    # f0 to f15 are their upper halves, and have their numbers.
    yield from ((f"v{n}", 16, "vector", None) for n in range(16))
    yield from ((f"v{16 + n}", 16, "vector", 68 + _DWARF_ORDER.index(n)) for n in range(16))


def _arch(name: str, word: int) -> Arch:
    return Arch(
        name, word, "big", table(_rows(word), _PERF, pc="pswa", sp="r15", fp="r11", lr="r14")
    )


S390 = _arch("s390", 4)
S390X = _arch("s390x", 8)
