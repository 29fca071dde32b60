"""The registers of SPARC's current window, with DWARF's numbers. The kernel gives perf none."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, Arch, Row, table

_INTEGER = [f"{bank}{n}" for bank in "goli" for n in range(8)]


def _rows(word: int) -> Iterator[Row]:
    yield from ((name, word, GENERAL, dwarf) for dwarf, name in enumerate(_INTEGER))
    # npc is the instruction after this one: in a delay slot, the branch's target.
    state = ("psr",) if word == 4 else ("ccr", "asi")
    yield from ((name, word, GENERAL, None) for name in ("pc", "npc", "y", *state))
    yield from ((f"f{n}", 4, "float", 32 + n) for n in range(32))
    yield "fsr", word, "float", None
    if word == 8:
        yield "fprs", 8, "float", None
        # These have no halves of their own.
        yield from ((f"f{32 + 2 * n}", 8, "float", 72 + n) for n in range(16))


def _arch(name: str, word: int) -> Arch:
    return Arch(name, word, "big", table(_rows(word), (), pc="pc", sp="o6", fp="i6", lr="o7"))


SPARC = _arch("sparc", 4)
SPARC64 = _arch("sparc64", 8)
