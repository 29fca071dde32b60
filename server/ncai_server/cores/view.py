"""The view of a process in a core file."""

import errno
from collections.abc import Iterator

from ncai_server.cores.files import Places
from ncai_server.cores.layout import AT_EXECFN, AT_SYSINFO_EHDR, Layout
from ncai_server.cores.memory import Memory
from ncai_server.linux.procfs import Region
from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError
from ncai_server.symbols.files import Home
from ncai_server.target.module import VDSO
from ncai_server.target.view import Candidate

_LETTERS = ((elf.PF_R, "r"), (elf.PF_W, "w"), (elf.PF_X, "x"))
_AT_RANDOM = 25


class CoreView:
    def __init__(self, memory: Memory, layout: Layout, places: Places) -> None:
        self.machine = places.core.cpu
        self._memory = memory
        self._layout = layout
        self._places = places
        self._files = list(dict.fromkeys(layout.files.values()))
        self._regions = list(self._survey())

    def read(self, address: int, size: int) -> bytes:
        return self._memory.read(address, size)

    def regions(self) -> list[Region]:
        return self._regions

    def auxiliary_vector(self) -> dict[int, int]:
        return self._layout.auxiliary

    def files(self, region: Region) -> Iterator[Candidate]:
        file = self._files[region.inode - 1]
        if (opened := file.open()) is None:
            raise BadElfError(file.problem)
        yield Candidate(opened, True)

    def home(self, region: Region) -> Home | None:
        found = self._files[region.inode - 1].home if region.inode else None
        return found or Home(self._places.roots[0], region.path)

    def open_file(self, path: bytes) -> int:
        for root in self._places.roots[:-1]:
            try:
                return root.open(path)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    raise
        return self._places.roots[-1].open(path)

    def _survey(self) -> Iterator[Region]:
        """A core has no inodes, so its files are numbered instead."""
        numbers = {file: number for number, file in enumerate(self._files, 1)}
        known = self._layout.auxiliary
        on_stack = known.get(_AT_RANDOM) or known.get(AT_EXECFN, -1)
        for start, end, load, mapping in self._memory.pieces():
            if mapping:
                file = self._layout.files[mapping]
                # gcore writes no segment at all for what it does not dump.
                flags = load.flags if load else file.flags_at(mapping)
                yield Region(
                    start,
                    end,
                    _permissions(elf.PF_R if flags is None else flags),
                    mapping.offset + start - mapping.start,
                    b"00:00",
                    numbers[file],
                    mapping.path,
                    mapping.deleted,
                )
            elif load:
                name = b"[stack]" if start <= on_stack < end else b""
                name = VDSO if start == known.get(AT_SYSINFO_EHDR) else name
                yield Region(start, end, _permissions(load.flags), 0, b"00:00", 0, name, False)


def _permissions(flags: int) -> str:
    """A core does not say what was shared."""
    return "".join(letter if flags & bit else "-" for bit, letter in _LETTERS) + "p"
