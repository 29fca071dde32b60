"""The code of a sampled process, as it was when the sample in hand was taken.

A sample is unwound some time after that, when the memory map may show another library in the same
place. So this follows perf's own records of mappings, which come in order with the samples.
"""

import mmap
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import BinaryIO

from ncai_server import arch
from ncai_server.arch import machines
from ncai_server.linux import procfs
from ncai_server.linux.procfs import Region
from ncai_server.profiling.images import Images
from ncai_server.profiling.views import ImageView, Running, RunningView, own_vdso
from ncai_server.runtimes import Runtimes
from ncai_server.symbols import elf, files
from ncai_server.symbols.elf import BadElfError, Elf
from ncai_server.target.module import VDSO, Module
from ncai_server.target.modules import Changes, Modules
from ncai_server.unwind.spots import Survey

_MOST_UNLOADED = 64
"""So many are kept, for a program that loads the same plugins again and again."""

_Key = tuple[int, bytes, int]


class Code(Modules):
    """That of one program, until an exec."""

    view: RunningView

    def __init__(
        self, process: Running, warn: Callable[[str], None], cpu_is_known: bool = False
    ) -> None:
        super().__init__(RunningView(process, self._read), count(1), warn)
        self._process = process
        self._runtimes = Runtimes(self, count(1), process.identify)
        self._images = Images(self)
        self._loaded: dict[_Key, Module | None] = {}
        self._files: dict[_Key, tuple[BinaryIO, int]] = {}
        """Each with the time of its last change."""
        self._present: list[Region] | None = None
        self._survey: Survey | None = None
        self._cpu_is_known = cpu_is_known
        self.supported = True

    def __iter__(self) -> Iterator[Module]:
        return iter(dict.fromkeys(filter(None, map(self._loaded.get, map(_key, self.view.code)))))

    def at(self, address: int) -> Module | None:
        region = self._region_at(address)
        return region and (self._loaded.get(_key(region)) or self._images.at(address))

    def file_within(self, start: int, end: int) -> Module | None:
        """Of a file, only the code is known."""
        code = self.view.code
        first = bisect_right(code, start, key=lambda each: each.end)
        last = bisect_left(code, end, key=lambda each: each.start)
        return next(filter(None, map(self._loaded.get, map(_key, code[first:last]))), None)

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            found = self._runtimes
            self._survey = Survey(self.view, self.at, found.inspect, make_listing=found.listing)
        return self._survey

    @property
    def has_runtime(self) -> bool:
        """One whose frames a sample can show, which an interpreter's are not."""
        return any(not runtime.interpreter() for runtime in self._runtimes)

    def look_again(self) -> None:
        """Before newer records: what has been read of a runtime is older than they are."""
        self._survey = self._present = None
        self._images.look_again()

    def read_map(self) -> None:
        """For what was mapped before the first record, or while records were lost."""
        for region in self._regions_now():
            if region.executable:
                self.add(region)

    def add(self, region: Region) -> None:
        code = self.view.code
        first = bisect_right(code, region.start, key=lambda each: each.end)
        last = bisect_left(code, region.end, key=lambda each: each.start)
        pieces = [region]
        if first < last and code[first].start < region.start:
            pieces.insert(0, code[first]._replace(end=region.start))
        if first < last and (after := code[last - 1]).end > region.end:
            offset = after.offset + region.end - after.start
            pieces.append(after._replace(start=region.end, offset=offset))
        code[first:last] = pieces
        self._survey = None
        if region.inode or region.path == VDSO:
            self._load(region)

    def close(self) -> None:
        self._runtimes.close()
        for image in self.generated:
            image.close()
        for key in list(self._loaded):
            self._drop(key)

    def _region_at(self, address: int) -> Region | None:
        code = self.view.code
        index = bisect_right(code, address, key=lambda region: region.start)
        return code[index - 1] if index and address < code[index - 1].end else None

    def _read(self, address: int, size: int) -> bytes:
        """Code comes from its file, which has no debugger's traps in it."""
        region = self._region_at(address)
        module = self._loaded.get(_key(region)) if region else None
        if module and module.has_code_at(address):
            return module.unrelocated(address - module.bias, size) or self._process.read(
                address, size
            )
        return self._process.read(address, size)

    def _load(self, region: Region) -> None:
        key = _key(region)
        if key in self._files and _changed_at(self._files[key][0]) != self._files[key][1]:
            self._drop(key)
        module = self._loaded.pop(key, None)
        if module is None:
            with suppress(BadElfError, OSError):
                module = self._vdso(region) if region.path == VDSO else self._module(region)
            if module:
                self._note(Changes([module], []))
        self._loaded[key] = module
        if len(self._loaded) > len(self.view.code) + _MOST_UNLOADED:
            mapped = set(map(_key, self.view.code))
            self._drop(next(each for each in self._loaded if each not in mapped))

    def _drop(self, key: _Key) -> None:
        if module := self._loaded.pop(key):
            self._note(Changes([], [module]))
            module.close()
        if key in self._files:
            self._files.pop(key)[0].close()

    def _module(self, region: Region) -> Module | None:
        present = next((each for each in self._regions_now() if _is_same(each, region)), None)
        has_memory = present is not None and bool(self._process.read(present.start, 1))
        for file, is_mapped in self.view.files(present or region):
            # Without memory to compare it with, there is no better proof than the inode's number.
            is_likely = not has_memory and is_mapped is None
            if is_mapped or (is_likely and os.fstat(file.fileno()).st_ino == region.inode):
                try:
                    module = self._from_file(present or region, file)
                except BaseException:
                    file.close()
                    raise
                self._files[_key(region)] = file, _changed_at(file)
                return module
            file.close()
        return self._from_memory(present) if present else None

    def _from_file(self, region: Region, file: BinaryIO) -> Module:
        image = Elf(files.reader(file))
        self._note_cpu(image.read(0, machines.IDENTIFYING_BYTES))
        loads = [segment for segment in image.segments if segment.type == elf.PT_LOAD]
        for segment in loads:
            first = _page_of(segment.offset)
            if segment.flags & elf.PF_X and first <= region.offset < segment.offset + segment.size:
                bias = region.start - region.offset + segment.offset - segment.address
                break
        else:
            raise BadElfError("what is mapped is not its code")
        start = bias + _page_of(loads[0].address)
        head = region._replace(start=start, end=bias + loads[0].address + loads[0].size, offset=0)
        view = ImageView(self.view, lambda at, size: image.at_address(at - bias, size), file)
        return Module(view, head, self._warn)

    def _from_memory(self, region: Region) -> Module | None:
        """The module checks any file that it finds against the memory, so that is done now."""
        for head in reversed(self._regions_now()):
            if head.start <= region.start and head.inode == region.inode and not head.offset:
                self._note_cpu(self._process.read(head.start, machines.IDENTIFYING_BYTES))
                module = Module(RunningView(self._process, self._process.read), head, self._warn)
                _ = module.eh_frame, module.symbols
                return module
        return None

    def _vdso(self, region: Region) -> Module:
        is_ours = self._process.machine.arch.name == arch.host().name
        image = own_vdso() if is_ours else b""
        image = image or self._process.read(region.start, region.end - region.start)

        def read(address: int, size: int) -> bytes:
            return image[address - region.start :][:size] if address >= region.start else b""

        return Module(ImageView(self.view, read, None), region, self._warn)

    def _note_cpu(self, header: bytes) -> None:
        """An exec may change it. The program itself is the first thing that an exec maps."""
        if (
            not self._cpu_is_known
            and len(header) == machines.IDENTIFYING_BYTES
            and header.startswith(b"\x7fELF")
        ):
            self._cpu_is_known = True
            machine = machines.for_elf(header)
            self.supported = machine is not None
            self._process.machine = machine or self._process.machine

    def _regions_now(self) -> list[Region]:
        if self._present is None:
            self._process.note_root()
            try:
                self._present = self._process.ask(procfs.regions)
            except OSError:
                self._present = []
        return self._present


def _key(region: Region) -> _Key:
    return region.start - region.offset, region.device, region.inode


def _is_same(present: Region, recorded: Region) -> bool:
    """On overlayfs, perf and /proc may give different devices and inodes for one mapping."""
    return (
        present.start <= recorded.start < present.end
        and present.start - present.offset == recorded.start - recorded.offset
        and (present.inode == recorded.inode or present.path == recorded.path)
    )


def _changed_at(file: BinaryIO) -> int:
    return 0 if file.closed else os.fstat(file.fileno()).st_mtime_ns


def _page_of(address: int) -> int:
    return address - address % mmap.PAGESIZE
