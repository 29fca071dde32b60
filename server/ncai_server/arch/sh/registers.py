"""The registers of SH-4, with GCC's DWARF numbers. The kernel gives perf none of them."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, Arch, Row, table


def _rows() -> Iterator[Row]:
    yield from ((f"r{n}", 4, GENERAL, n) for n in range(16))
    yield "pc", 4, GENERAL, 16
    yield "pr", 4, GENERAL, 17
    yield "gbr", 4, GENERAL, 18
    yield "mach", 4, GENERAL, 20
    yield "macl", 4, GENERAL, 21
    yield "sr", 4, GENERAL, 22
    yield "fpul", 4, "float", 23
    yield "fpscr", 4, "float", 24
    yield from ((f"fr{n}", 4, "float", 25 + n) for n in range(16))
    # The other bank.
    yield from ((f"xf{n}", 4, "float", None) for n in range(16))


SH = Arch("sh", 4, "little", table(_rows(), (), pc="pc", sp="r15", fp="r14", lr="pr"))
