"""The registers of 32-bit Arm, with AADWARF32's numbers and the kernel's perf numbers."""

from collections.abc import Iterator

from ncai_server.arch.registers import GENERAL, PRIVATE, Arch, Row, table

INTEGER = [*(f"r{n}" for n in range(13)), "sp", "lr", "pc"]


def _rows() -> Iterator[Row]:
    yield from ((name, 4, GENERAL, dwarf) for dwarf, name in enumerate(INTEGER))
    yield "cpsr", 4, GENERAL, PRIVATE
    yield "tpidruro", 4, "tls", 320
    yield from ((f"d{n}", 8, "vfp", 256 + n) for n in range(32))
    # The halves of d0 to d15. The ABI calls these numbers obsolescent, but GCC still uses them.
    yield from ((f"s{n}", 4, "vfp", 64 + n) for n in range(32))
    yield "fpscr", 4, "vfp", None


ARM = Arch(
    name="arm",
    word_size=4,
    byte_order="little",
    # Thumb code that keeps a frame pointer has it in r7.
    registers=table(_rows(), INTEGER, pc="pc", sp="sp", fp="r11", lr="lr"),
    aliases={"ip": "r12", "r13": "sp", "r14": "lr", "r15": "pc"},
)
