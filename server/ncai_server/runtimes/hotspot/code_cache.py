"""The code cache: heaps of blobs, each a compiled method, a stub or the interpreter."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm

_FREE = 0xFF
_MOST_HEAPS = 16
_AT_ONCE = 1 << 18


class Blob:
    def __init__(self, vm: Vm, address: int) -> None:
        self.vm = vm
        self.address = address
        self.name = vm.text(vm.get(address, "CodeBlob::_name"))
        self.is_method = self.name in ("nmethod", "native nmethod")
        self.frame_size = WORD * vm.get(address, "CodeBlob::_frame_size")
        if vm.tables.has("CodeBlob::_code_begin"):
            start, end = (vm.get(address, f"CodeBlob::_code_{side}") for side in ("begin", "end"))
        else:
            start = address + vm.get(address, "CodeBlob::_code_offset")
            end = address + vm.get(address, "CodeBlob::_data_offset")
        if not address < start <= end <= address + vm.get(address, "CodeBlob::_size"):
            raise torn(f"there is no blob of code at {address:#x}")
        self.code = range(start, end)


class Codelet(NamedTuple):
    """A piece of the interpreter."""

    code: range
    description: str


class _Heap(NamedTuple):
    memory: range
    segment_map: int
    shift: int


class CodeCache:
    def __init__(self, vm: Vm) -> None:
        self._vm = vm
        self._blobs: dict[int, Blob] = {}
        self._header = vm.tables.size("HeapBlock")

    def at(self, pc: int) -> Blob | None:
        heap = next((heap for heap in self._heaps if pc in heap.memory), None)
        if heap is None:
            return None
        # Each segment's byte says how far to go back, towards the one that starts its block.
        index = pc - heap.memory.start >> heap.shift
        while back := self._vm.read(heap.segment_map + index, 1)[0]:
            if back == _FREE or back > index:
                return None
            index -= back
        blob = self._blob_in(heap.memory.start + (index << heap.shift))
        return blob if blob and pc in blob.code else None

    def blocks(self) -> Iterator[int]:
        """The address of each blob. In a VM that runs, one may be half written."""
        vm = self._vm
        for heap in self._heaps:
            starts = vm.read(heap.segment_map, len(heap.memory) >> heap.shift)
            index = starts.find(0)
            while index >= 0:
                block = heap.memory.start + (index << heap.shift)
                if vm.get(block, "HeapBlock::Header::_used"):
                    yield block + self._header
                index = starts.find(0, index + 1)

    def with_word(self, offset: int, word: int) -> Iterator[int]:
        """The blobs that hold it at that offset. A search of the bytes beats a visit to each."""
        vm, wanted = self._vm, word.to_bytes(WORD, sys.byteorder)
        for heap in self._heaps:
            for start in heap.memory[::_AT_ONCE]:
                data = vm.read(start, min(_AT_ONCE, heap.memory.stop - start))
                for found in re.finditer(re.escape(wanted), data):
                    block = start + found.start() - offset - self._header
                    index, within = divmod(block - heap.memory.start, 1 << heap.shift)
                    is_first = index >= 0 and vm.read(heap.segment_map + index, 1) == b"\0"
                    if is_first and not within and vm.get(block, "HeapBlock::Header::_used"):
                        yield block + self._header

    def blob(self, address: int) -> Blob:
        if address not in self._blobs:
            self._blobs[address] = Blob(self._vm, address)
        return self._blobs[address]

    @cached_property
    def interpreter(self) -> range:
        queue = self._vm.static("AbstractInterpreter::_code")
        if not queue:
            return range(0)
        start = self._vm.get(queue, "StubQueue::_stub_buffer")
        return range(start, start + self._vm.get(queue, "StubQueue::_queue_end"))

    def codelet_at(self, pc: int) -> Codelet:
        vm, start = self._vm, self.interpreter.start
        while (size := vm.get(start, "InterpreterCodelet::_size")) > 0:
            if pc < start + size:
                description = vm.get(start, "InterpreterCodelet::_description")
                return Codelet(range(start, start + size), vm.text(description))
            start += size
        raise torn(f"the interpreter has no code at {pc:#x}")

    def _blob_in(self, block: int) -> Blob | None:
        used = self._vm.get(block, "HeapBlock::Header::_used")
        return self.blob(block + self._header) if used else None

    @cached_property
    def _heaps(self) -> list[_Heap]:
        vm, array = self._vm, self._vm.static("CodeCache::_heaps")
        count = min(vm.get(array, "GrowableArrayBase::_len"), _MOST_HEAPS) if array else 0
        heaps = []
        for heap in vm.words(vm.get(array, "GrowableArray<int>::_data"), count) if count else ():
            memory, segments = (
                heap + vm.tables.offset(f"CodeHeap::_{s}") for s in ("memory", "segmap")
            )
            committed = range(
                vm.get(memory, "VirtualSpace::_low"), vm.get(memory, "VirtualSpace::_high")
            )
            shift = vm.get(heap, "CodeHeap::_log2_segment_size")
            heaps.append(_Heap(committed, vm.get(segments, "VirtualSpace::_low"), shift))
        return heaps
