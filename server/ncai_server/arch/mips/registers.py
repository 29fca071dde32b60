"""The registers of MIPS, with DWARF's and perf's numbers. Names are those of o32 and of n64."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, PRIVATE, Arch, ByteOrder, Row, table


def _integer(word: int) -> list[str]:
    arguments = 4 if word == 4 else 8
    return [
        *("zero", "at", "v0", "v1"),
        *(f"a{n}" for n in range(arguments)),
        *(f"t{n}" for n in range(12 - arguments)),
        *(f"s{n}" for n in range(8)),
        *("t8", "t9", "k0", "k1", "gp", "sp", "s8", "ra"),
    ]


def _rows(word: int) -> Iterator[Row]:
    yield from ((name, word, GENERAL, dwarf) for dwarf, name in enumerate(_integer(word)))
    yield "hi", word, GENERAL, 64
    yield "lo", word, GENERAL, 65
    yield "pc", word, GENERAL, PRIVATE
    yield from ((name, word, "system", None) for name in ("status", "badvaddr", "cause"))
    yield from ((f"f{n}", word, "float", 32 + n) for n in range(32))
    yield "fcsr", 4, "float", None
    yield "fir", 4, "float", None


def _arch(name: str, word: int, order: ByteOrder) -> Arch:
    integer = _integer(word)
    return Arch(
        name,
        word,
        order,
        # perf has the pc in place of the register that is always zero.
        table(_rows(word), ["pc", *integer[1:]], pc="pc", sp="sp", fp="s8", lr="ra"),
        aliases={f"r{n}": each for n, each in enumerate(integer)},
        # The kernel's own two: any interrupt overwrites them.
        unsampled=frozenset({"k0", "k1"}),
    )


MIPS = _arch("mips", 4, "big")
MIPSEL = _arch("mipsel", 4, "little")
MIPS64 = _arch("mips64", 8, "big")
MIPS64EL = _arch("mips64el", 8, "little")
