"""The frame at each call in a library of another CPU, as its compiler recorded it."""

import re
import subprocess
from bisect import bisect_right
from pathlib import Path

from elftools.elf.elffile import ELFFile

from ncai_server.arch import machines
from support import cross

_CALLS = {
    "arm": r"blx?\s",
    "ppc64le": r"(bl|bctrl)\b",
    "s390x": r"(brasl|basr)\s+%r14",
    "mipsel": r"(jalr|bal)\s",
}


class Library:
    """The C library, as if it were loaded at address zero."""

    def __init__(self, cpu: str) -> None:
        self.cpu = machines.named(cpu)
        self._name = cpu
        self.path = cross.sysroot(cpu) / "lib" / "libc.so.6"
        self._image = Path(self.path).read_bytes()

    def read(self, address: int, size: int) -> bytes:
        return self._image[address : address + size]

    def returns(self) -> list[int]:
        """The address after each call, by objdump."""
        listing = cross.tool(self._name, "objdump", "-d", "--no-show-raw-insn", self.path)
        after = r".*\n" * (2 if self._name == "mipsel" else 1)
        pattern = rf"^ +\w+:\t(?={_CALLS[self._name]}){after}(?= +(\w+):)"
        return [int(each[each.lastindex], 16) for each in re.finditer(pattern, listing, re.M)]

    def recorded(self):
        """A function from a return address to its frame's size and where, from the frame's
        address, the return address is. It gives None where nothing is recorded, or where the
        frame is not found from the stack pointer."""
        return self._by_exidx() if self._name == "arm" else self._by_eh_frame()

    def _by_exidx(self):
        rows = []
        text = subprocess.check_output(["readelf", "-uW", self.path], text=True)
        for start, body in re.findall(r"^0x(\w+).*\n((?: .*\n)*)", text, re.M):
            size, link = 0, None
            for amount, popped in re.findall(r"vsp = vsp \+ (\d+)|pop \{(.*)\}", body):
                size += int(amount or 0)
                for name in popped.split(", ") if popped else ():
                    link = size if name == "r14" else link
                    first, *last = map(int, re.findall(r"\d+", name))
                    size += 8 * (max([first, *last]) - first + 1) if name[0] == "D" else 4
            usable = link is not None and not re.search(r"vsp = (r|vsp -)|r13", body)
            rows.append((int(start, 16), (size, link - size) if usable else None))
        return _stepwise(rows)

    def _by_eh_frame(self):
        rows, arch = [], self.cpu.arch
        text = subprocess.check_output(["readelf", "-wNF", self.path], text=True)
        sp = (f"r{arch.dwarf('sp')}", "sp")
        for end, heads, body in re.findall(r"FDE .*\.\.(\w+)\n +LOC(.*)\n((?:\w.*\n)*)", text):
            for line in body.splitlines():
                start, *cells = re.sub(r" \(\w+\)", "", line).split()
                row = dict(zip(heads.split(), cells, strict=True))
                base, _, size = row["CFA"].partition("+")
                usable = base in sp and re.fullmatch(r"c[+-]\d+", row.get("ra", ""))
                rows.append((int(start, 16), (int(size), int(row["ra"][1:])) if usable else None))
            rows.append((int(end, 16) - 0.5, None))
        return _stepwise(sorted(rows, key=lambda row: row[0]))

    def exidx(self) -> tuple[int, int]:
        with open(self.path, "rb") as file:
            section = ELFFile(file).get_section_by_name(".ARM.exidx")
            return section["sh_addr"], section["sh_size"]


def _stepwise(rows):
    starts = [start for start, _ in rows]
    return lambda address: rows[bisect_right(starts, address - 1) - 1][1]
