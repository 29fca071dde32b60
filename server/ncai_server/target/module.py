"""One loaded executable or library."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import BinaryIO, NamedTuple, TypeVar

from ncai_server.linux.procfs import Region
from ncai_server.symbols import elf, files, names
from ncai_server.symbols.dwarf import call_frames, libdw
from ncai_server.symbols.dwarf.call_frames import CallFrames
from ncai_server.symbols.dwarf.info import DebugInfo
from ncai_server.symbols.dwarf.lines import Line
from ncai_server.symbols.dynamic import DynamicElf
from ncai_server.symbols.elf import BadElfError, Elf, Segment
from ncai_server.symbols.go import GoFrame, GoTable, go_table
from ncai_server.symbols.relocations import Relocations, read_relocations
from ncai_server.symbols.table import Symbol, SymbolTable, has_text
from ncai_server.target.debug_files import DebugFiles
from ncai_server.target.images import mapped_file
from ncai_server.target.view import View
from ncai_server.text import decode

VDSO = b"[vdso]"
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STUB_SECTIONS = (b".plt", b".plt.sec", b".plt.got")
_STUB_SIZE = 16
_DT_PLTGOT = 3
_HEADERS_AND_NOTES = 1024

_T = TypeVar("_T")


class Place(NamedTuple):
    """The named thing that an address is in."""

    name: str
    start: int


class Module:
    """Its layout and build id come from memory, so they hold whatever has become of its file."""

    generated = False
    """Whether it stands for a JIT's image, and not for a file."""

    def __init__(self, view: View, region: Region, warn: Callable[[str], None]) -> None:
        self._begin(view, warn)
        self.region = region
        self.path = decode(region.path)
        self.name = os.path.basename(self.path)
        self._in_memory = Elf(self._read_mapping)
        layout, arch = self._in_memory.layout, view.machine.arch
        # An emulator maps its guest's programs, in which our traps would mean something else.
        if (layout.word_size, layout.byte_order) != (arch.word_size, arch.byte_order):
            raise BadElfError(f"it is not for {arch.name}")
        self.layout, self.cpu = layout, self._in_memory.machine
        self.segments = [s for s in self._in_memory.segments if s.type == elf.PT_LOAD]
        if not self.segments:
            raise BadElfError("it has nothing to load")
        self.bias = region.start - self.segments[0].address // _PAGE * _PAGE
        self.start = region.start
        self.end = self.bias + max(segment.address + segment.size for segment in self.segments)
        self._holes: list[range] = []
        self.build_id = self._in_memory.build_id(self._read_address)
        self._header = view.read(self.start, _HEADERS_AND_NOTES)

    def _begin(self, view: View, warn: Callable[[str], None]) -> None:
        self._view = view
        self._tell = warn
        self._told: set[str] = set()
        self._file: BinaryIO | None = None
        self._loss: str | None = None
        self.id = 0
        self.ifunc_choices: dict[int, int] = {}
        """By the address of each resolver seen to have run, the address that it returned."""
        self.ifunc_names: dict[int, str] = {}
        """Names for the implementations here, which a stripped library does not give."""

    def close(self) -> None:
        if self._file:
            self._file.close()
        if "debug_files" in self.__dict__:
            self.debug_files.close()

    def look_for_debug_files_again(self) -> None:
        self.debug_files.close()
        del self.debug_files

    def __contains__(self, address: int) -> bool:
        inside = self.start <= address < self.end
        return inside and not (self._holes and any(address in hole for hole in self._holes))

    def find_holes(self, regions: list[Region]) -> None:
        """The loader reserves the gaps between segments, but the kernel gives them to others.

        They are large where files are laid out for bigger pages than those in use, as on aarch64.
        """
        for before, after in pairwise(self.segments):
            start = -(-(self.bias + before.address + before.size) // _PAGE) * _PAGE
            gap = range(start, (self.bias + after.address) // _PAGE * _PAGE)
            if gap and not any(
                r.start <= start < r.end and r.path == self.region.path for r in regions
            ):
                self._holes.append(gap)

    def is_still_mapped(self) -> bool:
        return self._view.read(self.start, _HEADERS_AND_NOTES) == self._header

    @property
    def entry_point(self) -> int | None:
        return self.bias + self._in_memory.entry if self._in_memory.entry else None

    @property
    def code(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.flags & elf.PF_X]

    def segment(self, kind: int) -> Segment | None:
        return next((each for each in self._in_memory.segments if each.type == kind), None)

    def is_thumb(self, address: int) -> bool | None:
        """On Arm, which instruction set the function there is in. None without its symbol."""
        for table in (self.symbols, self.debug_files.symbols):
            if symbol := table.covering(address - self.bias):
                return table.is_thumb(symbol)
        return False if self._stub(address - self.bias) else None

    def has_code_at(self, address: int) -> bool:
        return any(0 <= address - self.bias - s.address < s.size for s in self.code)

    def trap_harm(self, address: int) -> str | None:
        """Why no trap may go there. To be asked before one does."""
        return None

    def still_has(self, address: int) -> bool:
        """Once it is unloaded: whether a trap that was put there may still be in its code."""
        return False

    def may_define(self, name: str) -> bool:
        """False if it is cheap to tell that neither its symbols nor its DWARF have the name."""
        return True

    def may_have_source(self, path: str) -> bool:
        return True

    def has_symbol_text(self, text: bytes) -> bool:
        return self._from_file(lambda image: image is not None and has_text(image, text))

    def is_called(self, name: str) -> bool:
        if name in (self.name, self.path):
            return True
        return self._from_file(lambda image: image and image.soname) == name.encode()

    def needed(self) -> list[str]:
        names = self._from_file(lambda image: image.needed() if image else [])
        return [decode(name) for name in names]

    def dynamic_entries(self) -> dict[int, int]:
        for segment in self._in_memory.segments:
            if segment.type == elf.PT_DYNAMIC:
                table = self._view.read(self.bias + segment.address, min(segment.size, _PAGE))
                return self._in_memory.dynamic_entries(table)
        return {}

    @cached_property
    def symbols(self) -> SymbolTable:
        """Those in its own file or, without that, the ones that it exports."""
        return self._from_file(self._read_symbols)

    @cached_property
    def relocations(self) -> Relocations:
        machine = self._view.machine
        return self._from_file(
            lambda image: read_relocations(
                image, machine.slot_relocations, machine.ifunc_relocation
            )
        )

    @cached_property
    def debug_files(self) -> DebugFiles:
        own = self._from_file(lambda image: image if image and image.named_sections else None)
        home = partial(self._view.home, self.region)
        return DebugFiles(self.region.path, self.build_id, own, home, self._warn, self._loss)

    def owns(self, debug_files: object) -> bool:
        return self.__dict__.get("debug_files") is debug_files

    @property
    def debug(self) -> DebugInfo | None:
        """Read on first use. None may be only for now, during a download: do not keep it."""
        return self.debug_files.info

    @property
    def debug_problem(self) -> str | None:
        """Why `debug` is None, as a sentence for the user."""
        return self.debug_files.problem

    @cached_property
    def eh_frame(self) -> CallFrames | None:
        if not libdw.available():
            return None
        if found := self._from_file(
            lambda image: call_frames.eh_frame_of(image) if image else None
        ):
            return found
        try:
            return call_frames.loaded_eh_frame(self._in_memory, self._read_address)
        except BadElfError:
            return None

    @property
    def debug_frame(self) -> CallFrames | None:
        """For code that `eh_frame` does not cover. It may have to find the debug file."""
        return self.debug_files.debug_frame

    def go_frame(self, address: int) -> GoFrame | None:
        try:
            return self._go.frame_at(address - self.bias) if self._go else None
        except BadElfError as error:
            self._warn(f"{self.path} is used only in part: {error}")
            return None

    @property
    def named_sections(self) -> dict[bytes, elf.Section]:
        """Empty if its file is gone."""
        return self._from_file(lambda image: image.named_sections if image else {})

    def section(self, name: bytes) -> bytes:
        """Empty if its file is gone, or has no such section."""

        def read(image: Elf | None) -> bytes:
            found = image.named_sections.get(name) if image else None
            return image.contents(found) if image and found else b""

        return self._from_file(read)

    def unrelocated(self, address: int, size: int) -> bytes | None:
        """What the file holds for one of the module's own addresses. None without the file."""
        data = self._from_file(lambda image: image.at_address(address, size) if image else None)
        return None if self._loss else data

    def place(self, address: int) -> Place | None:
        if symbol := self.symbols.covering(address - self.bias):
            return Place(names.demangle(symbol.name), self.bias + symbol.address)
        if name := self.ifunc_names.get(address):
            return Place(name, address)
        if stub := self._stub(address - self.bias):
            return stub
        symbol = self.debug_files.symbols.covering(address - self.bias)
        return symbol and Place(names.demangle(symbol.name), self.bias + symbol.address)

    def line_at(self, address: int) -> Line | None:
        debug = self.debug
        return debug.line_at(address - self.bias) if debug else None

    def symbol_at(self, address: int) -> Symbol | None:
        """By one of the module's own addresses."""
        return self.symbols.covering(address) or self.debug_files.symbols.covering(address)

    def _read_symbols(self, image: Elf | None) -> SymbolTable:
        try:
            if mini := files.mini_debug_info(image) if image else None:
                return SymbolTable(image, mini)
        except BadElfError as error:
            self._warn(f"the MiniDebugInfo of {self.path} cannot be read: {error}")
        try:
            if self._go and image and not any(image.of_type(elf.SHT_SYMTAB)):
                return SymbolTable(image, self._go.as_symbols())
        except BadElfError as error:
            self._warn(f"{self.path} is used only in part: {error}")
        return SymbolTable(image)

    @cached_property
    def _go(self) -> GoTable | None:
        image = self._from_file(lambda image: image if image and image.named_sections else None)
        try:
            return go_table(image, self._read_address, self.bias) if image else None
        except BadElfError as error:
            self._warn(f"{self.path} is used only in part: {error}")
            return None

    def _stub(self, address: int) -> Place | None:
        sections = self._from_file(lambda image: image.named_sections if image else {})
        if not sections and self.has_code_at(self.bias + address):
            # Nothing says where the stubs are, but little else starts with such a jump.
            return self._stub_at(address - address % _STUB_SIZE, _STUB_SIZE)
        for section in filter(None, map(sections.get, _STUB_SECTIONS)):
            if 0 <= address - section.address < section.size:
                if self._view.machine.stub_sizes:
                    return self._uneven_stub(address)
                # GNU ld gives the entries of i386 a size of 4.
                size = section.entry_size if section.entry_size > 4 else _STUB_SIZE
                return self._stub_at(address - (address - section.address) % size, size)
        return None

    def _uneven_stub(self, address: int) -> Place | None:
        for size in self._view.machine.stub_sizes:
            for start in range(address & ~3, max(address - size, 0), -4):
                if stub := self._stub_at(start, size):
                    return stub
        return None

    def _stub_at(self, start: int, size: int) -> Place | None:
        machine, entry = self._view.machine, self._read_address(start, size)
        slot = machine.stub_slot(entry, start)
        if machine.stub_offset and (offset := machine.stub_offset(entry)) is not None:
            table = self.dynamic_entries().get(_DT_PLTGOT, 0)
            # glibc's loader relocates the entry, and musl's does not.
            slot = (table - self.bias if table in self else table) + offset
        name = self.relocations.names.get(slot) if slot else None
        return Place(f"{names.demangle(name)}@plt", self.bias + start) if name else None

    def _warn(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell(message)

    def _from_file(self, read: Callable[[Elf | None], _T]) -> _T:
        """A bad file costs the names that this module does not export, and is reported once."""
        while True:
            try:
                return read(self._image)
            except BadElfError as error:
                if self._loss:
                    self._warn(f"{self.path} has no symbols: {error}")
                    self._image = None
                    return read(None)
                self._loss = str(error)
                self._image = DynamicElf(self._in_memory, self._read_address, self.bias)
                self._warn(f"{self.path} is read from memory, with only its exports: {error}")

    @cached_property
    def _image(self) -> Elf | None:
        if self.region.path == VDSO:
            return self._in_memory
        self._file, image = mapped_file(
            self._view, self.region, self._in_memory, self._read_address
        )
        return image if image.sections else DynamicElf(image, image.at_address)

    def _read_address(self, address: int, size: int) -> bytes:
        return self._view.read(self.bias + address, size)

    def _read_mapping(self, offset: int, size: int) -> bytes:
        room = self.region.end - self.region.start - offset
        return self._view.read(self.region.start + offset, min(size, room)) if room > 0 else b""
