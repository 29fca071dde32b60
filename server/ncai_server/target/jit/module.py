"""The module that one registered image stands for."""

import os
import posixpath
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TypeVar

from ncai_server.linux.procfs import Region
from ncai_server.symbols import elf, linking, names
from ncai_server.symbols.dwarf import call_frames, libdw, opening
from ncai_server.symbols.dwarf.call_frames import CallFrames
from ncai_server.symbols.dwarf.image import Image
from ncai_server.symbols.elf import BadElfError, Elf, Segment
from ncai_server.symbols.finding import DebugFile
from ncai_server.symbols.relocations import Relocations
from ncai_server.symbols.table import SymbolTable
from ncai_server.target.debug_files import DebugFiles
from ncai_server.target.module import Module
from ncai_server.target.view import View

_T = TypeVar("_T")
_SMALL = 4 << 20
_NEARBY = 24
"""So many bytes on each side of a trap tell its code from whatever has replaced it."""
_WIDEST_RELOCATION = 8


class NoCodeError(BadElfError):
    """Nothing is amiss: LLVM's engines start from an empty module, and register that too."""


class JitModule(Module):
    """It has a copy of its image, since the JIT frees that when it likes. Its bias is 0."""

    generated = True

    def __init__(self, view: View, data: bytes, warn: Callable[[str], None]) -> None:
        """Raises BadElfError."""
        self._begin(view, warn)
        self._data = data
        image = linking.checked(data)
        self.layout, self.cpu = image.layout, image.machine
        self.segments = linking.segments_of(image)
        if not any(each.size and each.flags & elf.SHF_EXECINSTR for each in image.sections):
            raise NoCodeError("it has no code")
        if not (code := self.code):
            raise BadElfError("it gives no address for any code")
        self.bias, self.build_id = 0, None
        self.start, self.end = code[0].address, code[-1].address + code[-1].size
        self.name = f"jit-{self.start:x}"
        # Breakpoints know a module by its path, and other code will come to this address.
        self.path = f"[{self.name}-{zlib.crc32(data):08x}]"
        self.region = Region(self.start, self.end, "r-xp", 0, b"", 0, self.path.encode(), False)
        self.size = len(data)
        self.is_registered: Callable[[], bool] = lambda: True
        self.mapping_harm: Callable[[int], str | None] = lambda address: None
        self._around_traps: dict[int, bytes] = {}

    def close(self) -> None:
        """Caches hold on to modules, and a JIT may go through any number of these."""
        super().close()
        self._data = b""
        for name in ("_image", "symbols", "debug_files", "eh_frame", "_relocated"):
            self.__dict__.pop(name, None)

    def __contains__(self, address: int) -> bool:
        return self._segment_at(address) is not None

    def has_code_at(self, address: int) -> bool:
        segment = self._segment_at(address)
        return bool(segment and segment.flags & elf.PF_X)

    def is_still_mapped(self) -> bool:
        return self.is_registered()

    def may_define(self, name: str) -> bool:
        return any(each.search(self._data) for each in _spellings(name))

    def may_have_source(self, path: str) -> bool:
        return os.fsencode(posixpath.basename(posixpath.normpath(path))) in self._data

    def trap_harm(self, address: int) -> str | None:
        if harm := self.mapping_harm(address):
            return harm
        # LLVM's MCJIT registers code first. On Arm it then rewrites whole instructions.
        if address in self._relocated:
            return "the JIT may yet relocate that instruction"
        if address not in self._around_traps:
            self._around_traps[address] = self._read_around(address)
        return None

    def still_has(self, address: int) -> bool:
        """Whether the code around a trap is still this image's. A JIT may patch a little of it."""
        before, now = self._around_traps.get(address), self._read_around(address)
        if before is None or len(before) != len(now):
            return before is None
        same = [
            old == new
            for at, (old, new) in enumerate(
                zip(before, now, strict=True), self._near(address).start
            )
            if self._relocated.isdisjoint(range(at - _WIDEST_RELOCATION + 1, at + 1))
        ]
        return 2 * sum(same) > len(same) or not same

    @property
    def entry_point(self) -> None:
        return None

    def segment(self, kind: int) -> None:
        return None

    def dynamic_entries(self) -> dict[int, int]:
        return {}

    def is_called(self, name: str) -> bool:
        return name in (self.name, self.path)

    def needed(self) -> list[str]:
        return []

    def go_frame(self, address: int) -> None:
        return None

    def unrelocated(self, address: int, size: int) -> None:
        return None

    @cached_property
    def symbols(self) -> SymbolTable:
        return self._from_file(SymbolTable)

    @cached_property
    def relocations(self) -> Relocations:
        return Relocations({}, {})

    @cached_property
    def debug_files(self) -> DebugFiles:
        kind = _SmallDebugFiles if self.size < _SMALL else DebugFiles
        return kind(self.region.path, None, self._image, lambda: None, self._warn, None)

    @cached_property
    def eh_frame(self) -> CallFrames | None:
        if not libdw.available():
            return None
        return self._from_file(lambda image: call_frames.eh_frame_of(image) if image else None)

    def _segment_at(self, address: int) -> Segment | None:
        index = bisect_right(self.segments, address, key=lambda each: each.address)
        segment = self.segments[index - 1] if index else None
        return segment if segment and address < segment.address + segment.size else None

    def _near(self, address: int) -> range:
        segment = self._segment_at(address)
        if segment is None:
            return range(0)
        end = min(address + _NEARBY, segment.address + segment.size)
        return range(max(address - _NEARBY, segment.address), end)

    def _read_around(self, address: int) -> bytes:
        near = self._near(address)
        return self._view.read(near.start, len(near))

    @cached_property
    def _relocated(self) -> set[int]:
        return linking.relocated_code(linking.in_memory(self._data)) if self._data else set()

    def _stub(self, address: int) -> None:
        return None

    def _from_file(self, read: Callable[[Elf | None], _T]) -> _T:
        try:
            return read(self._image)
        except BadElfError as error:
            self._use_in_part(str(error))
            return read(None)

    @cached_property
    def _image(self) -> Elf | None:
        try:
            image = linking.linked(self._data, self._use_in_part) if self._data else None
            # A symbol table may lie over the headers, which placing its symbols has then spoilt.
            return image if image and image.named_sections else None
        except BadElfError as error:
            self._use_in_part(str(error))
            return None

    def _use_in_part(self, why: str) -> None:
        self._warn(f"the image of {self.name} is used only in part: {why}")


@lru_cache(256)
def _spellings(name: str) -> list[re.Pattern[bytes]]:
    """An image that has the name, plain or mangled, has one of these in it."""
    plain = names.split_parameters(name.partition("@")[0])[0]
    last = names.without_arguments(names.components(plain)[-1]) if plain else ""
    if "operator" in name or not (found := re.match(r"~?(\w+)", last, re.ASCII)):
        return [re.compile(b"")]
    word = found[1].encode()
    # A string may be the tail of another, so only its end is sure to be a boundary.
    return [re.compile(word + rb"\W"), re.compile(b"%d_?%s" % (len(word), word))]


class _SmallDebugFiles(DebugFiles):
    """A thread for each of thousands of images would cost more than reading them does."""

    def _image(self, file: DebugFile) -> Image | None:
        return self._read(file, opening.read_image)
