"""The modules of a target: found in its memory map, and ordered by its loader's list."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import procfs
from ncai_server.linux.procfs import Region
from ncai_server.symbols import elf
from ncai_server.symbols.elf import BadElfError
from ncai_server.target.module import VDSO, Module
from ncai_server.target.view import View, read_word

if TYPE_CHECKING:
    from ncai_server.target.jit.registry import Registry

# Word offsets in <link.h>'s `r_debug` and `link_map`.
_R_MAP, _R_BRK, _R_STATE = 1, 2, 3
_L_LD, _L_NEXT = 2, 3
_LONGEST_LIST = 65536


class Changes(NamedTuple):
    loaded: list[Module]
    unloaded: list[Module]


class Modules:
    """It iterates over those that are files. `everything` has the images of JITs too."""

    def __init__(self, view: View, ids: Iterator[int], warn: Callable[[str], None]) -> None:
        self.view = view
        self._ids = ids
        self._warn = warn
        self._by_address: list[Module] = []
        self._starts: list[int] = []
        self._surrounding: list[Module] = []
        """Those with another in a hole between their segments."""
        self.in_search_order: list[Module] = []
        self.jit: Registry | None = None
        """Once a module has been found to have the GDB JIT interface."""
        self._unsearched: list[Module] = []
        self.has_loose_code = False
        """Whether it had executable memory that is no file's, as any JIT has."""
        self.generation = 0
        """Rises whenever a JIT's images change."""

    def __iter__(self) -> Iterator[Module]:
        return iter(self.in_search_order)

    @cached_property
    def auxiliary(self) -> dict[int, int]:
        return self.view.auxiliary_vector()

    @property
    def entry_point(self) -> int:
        return self.auxiliary[procfs.AT_ENTRY]

    def at(self, address: int) -> Module | None:
        index = bisect_right(self._starts, address)
        module = self._by_address[index - 1] if index else None
        if module and address in module:
            return module
        found = next((each for each in self._surrounding if address in each), None)
        return self.jit.at(address) if self.jit and not found else found

    def file_within(self, start: int, end: int) -> Module | None:
        """One that has any of those addresses."""
        first = max(bisect_right(self._starts, start) - 1, 0)
        for module in (
            *self._by_address[first : bisect_left(self._starts, end)],
            *self._surrounding,
        ):
            edges = (module.bias + segment.address for segment in module.segments)
            if start in module or any(start <= edge < end for edge in edges):
                return module
        return None

    @property
    def generated(self) -> list[Module]:
        """The images of JITs, the oldest first."""
        return list(self.jit.images) if self.jit else []

    def everything(self) -> list[Module]:
        return [*self, *self.generated]

    def find(self, given: int | str) -> Module:
        for module in self.everything():
            if module.id == given or (isinstance(given, str) and module.is_called(given)):
                return module
        raise RpcError(Code.INVALID_MODULE, f"no module {given!r} is loaded; see module.list")

    def by_nearness(self) -> tuple[list[Module], list[Module]]:
        """Those that the user has built, and those whose debug files would be a distribution's.

        Searching the second kind costs time and memory, and finds private names that are seldom
        the ones meant. So it is for names that the first kind does not have. The images of JITs
        are of the first kind.
        """
        program = self.at(self.entry_point)
        near = [m for m in self if m is program or not m.debug_files.is_the_systems]
        return near + self.generated, [module for module in self if module not in near]

    def refresh(self) -> Changes:
        known = {_identity(module.region): module for module in self._by_address}
        regions = self.view.regions()
        self.has_loose_code = any(
            each.executable and (each.deleted or not each.path) for each in regions
        )
        present: list[Module] = []
        surrounding: list[Module] = []
        self._surrounding = surrounding
        for region in regions:
            if region.offset or any(region.start in each for each in (*present[-1:], *surrounding)):
                continue
            if module := known.pop(_identity(region), None) or self._examine(region, regions):
                if present and module.start < present[-1].end:
                    surrounding.append(present[-1])
                present.append(module)
        self._by_address = present
        self._starts = [module.start for module in present]
        self.in_search_order = self._order()
        loaded = [module for module in self if not module.id]
        for module in loaded:
            module.id = next(self._ids)
        for module in known.values():
            module.close()
        changes = Changes(loaded, list(known.values()))
        if loaded or known:
            self._note(changes)
        return changes

    def _note(self, changes: Changes) -> None:
        either = (*self._unsearched, *changes.loaded)
        self._unsearched = [module for module in either if module not in changes.unloaded]
        if self.jit:
            self.jit.take_in(changes)

    def find_jits(self) -> "Registry | None":
        """The first call reads the names of every module's symbols, so nothing makes it idly."""
        while self._unsearched:
            module = self._unsearched.pop()
            if module.has_symbol_text(b"__jit_debug_"):
                from ncai_server.target.jit.registry import Registry  # Few programs have a JIT.

                self.jit = self.jit or Registry(self, self._ids, self._warn)
                self.jit.search(module)
        return self.jit

    def jit_changes(self) -> Changes:
        """Since the last call. The caller closes the unloaded modules."""
        changes = self.jit.changes() if self.jit else Changes([], [])
        self.generation += bool(changes.loaded or changes.unloaded)
        return changes

    def close(self) -> None:
        for module in self.everything():
            module.close()

    def loader_hook(self) -> int | None:
        """The function that the loader calls before and after it changes its list."""
        return self._debug_field(_R_BRK) or self._loader_symbol(b"_dl_debug_state")

    def loader_is_busy(self) -> bool:
        # An int, in a field of a word's size.
        arch = self.view.machine.arch
        field = self._debug_field(_R_STATE).to_bytes(arch.word_size, arch.byte_order)
        return any(field[:4])

    def _examine(self, region: Region, regions: list[Region]) -> Module | None:
        is_file = region.inode and not region.shared and not region.path.startswith(b"/dev/")
        if not is_file and region.path != VDSO and not region.path.startswith(b"/dev/shm/"):
            return None
        try:
            module = Module(self.view, region, self._warn)
        except BadElfError:
            return None
        # A program may map an ELF file just to read it.
        code = (module.bias + segment.address for segment in module.code)
        runs = all(any(r.executable and r.start <= at < r.end for r in regions) for at in code)
        module.find_holes(regions)
        return module if runs else None

    def _order(self) -> list[Module]:
        listed = [self.at(self.entry_point)]
        word = self.view.machine.arch.word_size
        link = self._debug_field(_R_MAP)
        while link and len(listed) < _LONGEST_LIST:
            listed.append(self.at(read_word(self.view, link + _L_LD * word)))
            link = read_word(self.view, link + _L_NEXT * word)
        ordered = dict.fromkeys(module for module in (*listed, *self._by_address) if module)
        # The loader lists the vDSO second, but binds nothing to it.
        return sorted(ordered, key=lambda module: module.region.path == VDSO)

    def _debug_field(self, index: int) -> int:
        program = self.at(self.entry_point)
        address = program.dynamic_entries().get(elf.DT_DEBUG) if program else None
        if address is None:
            address = self._loader_symbol(b"_r_debug")
        word = self.view.machine.arch.word_size
        return read_word(self.view, address + index * word) if address else 0

    def _loader_symbol(self, name: bytes) -> int | None:
        # A static program is its own loader.
        loader = self.at(self.auxiliary.get(procfs.AT_BASE) or self.entry_point)
        symbols = loader.symbols.named(name) if loader else []
        return loader.bias + symbols[0].address if loader and symbols else None


def _identity(region: Region) -> tuple[int, bytes, int]:
    return region.start, region.device, region.inode
