"""The frames of a mounted virtual thread that are not on its carrier's stack.

A virtual thread that yields has its frames frozen into chunks, which are objects in the Java heap.
When it runs again only the top few are thawed. The last of those returns to a stub, the return
barrier, which thaws more. So the whole stack is: the thawed frames, the barrier, the chunks'
frames, then `Continuation.enterSpecial` and the rest of the carrier's.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.hotspot import x86_64
from ncai_server.runtimes.hotspot.code_cache import Blob, CodeCache
from ncai_server.runtimes.hotspot.compiled import Compiled
from ncai_server.runtimes.hotspot.heap import Heap, Instance, JavaObject
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.methods import Methods
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.unwind.frames import NativeFrame, Walk
from ncai_server.unwind.generated import Call, Shape
from ncai_server.unwind.rules import leading_to

_CONTINUATION = "jdk.internal.vm.Continuation"
_CHUNK = "jdk.internal.vm.StackChunk"
_STUBS = "StubRoutines (continuation"
_BARRIER = "continuation return barrier"
_MOVING = "the JVM is moving a virtual thread's frames between its stack and the heap"
_FROZEN = "the virtual thread's outer frames are in the heap, of which a sample has no copy"
_UNKNOWN = "this version of HotSpot is not supported: it enters continuations in another way"
_MOST_LINKS = 1 << 16

# `mov rsp, [r15 + offset]`. The tables have neither the barrier's address nor that offset, at which
# a `JavaThread` points to its innermost `enterSpecial` frame; the barrier starts with both.
_TO_ENTRY = b"\x49\x8b\xa7"
# `mov rax, [r15 + offset]; mov [rsp + link], rax`, by which such a frame points to the next.
_SAVES_OUTER = b"\x49\x8b\x87%b\x48\x89(?:\x04\\$|\x44\\$(.))"
_CALL = re.compile(b"(?=\xe8(....))", re.DOTALL)
_LOCALS_SLOT = -56
_PREEMPTED = 0x40


class _Chunk(NamedTuple):
    """A copy, since the collector may move the chunk while its thread is suspended."""

    start: int
    data: bytes
    """From the two words under the top frame, which are its frame pointer and its pc."""

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def word(self, address: int) -> int:
        at = address - self.start
        if not 0 <= at <= len(self.data) - WORD:
            raise torn("a frozen frame reaches outside its chunk")
        return int.from_bytes(self.data[at : at + WORD], "little", signed=True)


class _Place(NamedTuple):
    pc: int
    sp: int
    fp: int | None
    calls: tuple[Call, ...] = ()
    """Empty for the frame after the last frozen one."""


class Continuations:
    def __init__(
        self, vm: Vm, cache: CodeCache, methods: Methods, compiled: Callable[[Blob], Compiled]
    ) -> None:
        self._vm = vm
        self._cache = cache
        self._methods = methods
        self._compiled = compiled
        self._walks: dict[Walk, tuple[_Place, Iterator[_Place]]] = {}
        """For those that are among frozen frames: the next one, and the ones after it."""

    def is_barrier(self, pc: int) -> bool:
        blob = self._cache.at(pc)
        return bool(blob and blob.name.startswith(_STUBS)) and self._vm.read(pc, 3) == _TO_ENTRY

    def shape(
        self, frame: NativeFrame, blob: Blob, thread: Callable[[], int | None]
    ) -> Shape | None:
        """None for a frame that needs no help. `thread` gives the `JavaThread`."""
        if waiting := self._walks.pop(frame.walk, None):
            return self._leading_on(frame, waiting[1], None, waiting[0].calls)
        if not blob.name.startswith(_STUBS):
            return None
        if not self.is_barrier(frame.spot.pc):
            return Shape(_MOVING, blob.name)
        if frame.walk.survey.sample:
            return Shape(_FROZEN, _BARRIER)
        return self._leading_on(frame, self._beyond(frame, blob, thread()), _BARRIER, ())

    def _leading_on(
        self, frame: NativeFrame, rest: Iterator[_Place], name: str | None, calls: tuple[Call, ...]
    ) -> Shape:
        try:
            caller = next(rest)
        except UnreadableError as error:
            return Shape(error.message, name, calls)
        if caller.calls:
            self._walks[frame.walk] = caller, rest
        return Shape(leading_to(frame.walk.abi, frame.sp, *caller[:3]), name, calls)

    def _beyond(self, barrier: NativeFrame, stubs: Blob, thread: int | None) -> Iterator[_Place]:
        if thread is None:
            raise torn("a continuation is on the stack of a thread that the JVM does not list")
        heap = self._heap
        code = self._enter_special(heap.steadily(lambda: self._class_of_continuations(thread)))
        entry, depth = self._entry(barrier, thread, code)
        # The VM makes the entry its last Java frame before it freezes any. From then on, frames
        # that are still on the stack may be in the chunk too.
        anchor = thread + self._vm.tables.offset("JavaThread::_anchor")
        if heap.live.get(anchor, "JavaFrameAnchor::_last_Java_sp") == entry:
            raise UnreadableError(_MOVING)
        for chunk in heap.steadily(lambda: self._chunks(thread, depth)):
            yield from self._frozen(chunk)
        yield _Place(self._after_thaw(code, stubs), entry, entry + code.frame_size - 2 * WORD)

    @cached_property
    def _heap(self) -> Heap:
        return Heap(self._vm)

    def _entry(self, barrier: NativeFrame, thread: int, code: Blob) -> tuple[int, int]:
        """The sp of the nearest `enterSpecial` frame, and how many more there are beyond it."""
        live, offset = self._heap.live, self._vm.read(barrier.spot.pc + len(_TO_ENTRY), 4)
        saves = re.search(_SAVES_OUTER % re.escape(offset), self._bytes_of(code), re.DOTALL)
        if saves is None:
            raise UnreadableError(_UNKNOWN)
        link = saves[1][0] if saves[1] else 0
        entries = [live.unsigned(thread + int.from_bytes(offset, "little"))]
        while entries[-1] and (outer := live.unsigned(entries[-1] + link)):
            if outer <= entries[-1]:
                raise torn("the thread's continuations are out of order")
            entries.append(outer)
        ahead = [entry for entry in entries if entry >= barrier.sp]
        if not ahead:
            raise UnreadableError(_MOVING)
        return ahead[0], len(ahead) - 1

    def _innermost(self, thread: int) -> JavaObject:
        """An `enterSpecial` frame points to its continuation too, but a concurrent collector may
        have left that pointer stale, with nothing to show it."""
        carrier = self._heap.behind(thread + self._vm.tables.offset("JavaThread::_threadObj"))
        innermost = carrier.as_a("java.lang.Thread").object("cont") if carrier else None
        if innermost is None or not innermost.is_a(_CONTINUATION):
            raise UnreadableError(_MOVING)
        return innermost

    def _class_of_continuations(self, thread: int) -> int:
        return self._heap.lineage(self._innermost(thread).klass)[_CONTINUATION]

    def _chunks(self, thread: int, depth: int) -> list[_Chunk]:
        """Those that hold frames, newest first, of the continuation that is inside so many."""
        nested = _parents(self._innermost(thread).as_a(_CONTINUATION), _CONTINUATION)
        if depth >= len(nested):
            raise UnreadableError(_MOVING)
        tail = nested[-1 - depth].object("tail")
        # The frames follow the fields, and the low bits of that size are flags.
        fields_size = self._vm.get(tail.klass, "Klass::_layout_helper") & -WORD if tail else 0
        chunks = []
        for chunk in _parents(tail.as_a(_CHUNK) if tail else None, _CHUNK):
            # A thread that the VM has preempted runs a little further on the frames that it froze.
            if chunk.number("flags") & _PREEMPTED:
                raise UnreadableError(_MOVING)
            sp = chunk.number("sp")
            if chunk.has("bottom"):
                bottom = chunk.number("bottom")
            else:
                bottom = chunk.number("size") - chunk.number("argsize")
            if sp < bottom:
                start = chunk.address + fields_size + WORD * (sp - 2)
                data = self._heap.live.read(start, WORD * (bottom - sp + 2))
                chunks.append(_Chunk(start, data))
        return chunks

    def _frozen(self, chunk: _Chunk) -> Iterator[_Place]:
        """As on a stack, but an interpreted frame's pointers into it are distances, in words."""
        link, sp = chunk.start, chunk.start + 2 * WORD
        while True:
            pc = chunk.word(link + WORD)
            if pc in self._cache.interpreter:
                fp = link + WORD * chunk.word(link)
                place = _Place(pc, sp, fp, self._interpreted(chunk, fp))
                is_last = fp + WORD * (chunk.word(fp + _LOCALS_SLOT) + 1) >= chunk.end
                following = fp, fp + WORD * chunk.word(fp + x86_64.SENDER_SP_SLOT)
            else:
                blob = self._cache.at(pc - 1)
                compiled = self._compiled(blob) if blob and blob.is_method else None
                original = compiled.original_pc(pc, sp) if compiled else 0
                if not (compiled and compiled.pc_desc_at(original)):
                    raise torn(f"a frozen frame returns to {pc:#x}, where no method has called")
                place = _Place(pc, sp, None, compiled.calls_at(original))
                top = sp + compiled.blob.frame_size
                is_last, following = top >= chunk.end - 2 * WORD, (top - 2 * WORD, top)
            if following[0] <= link:
                raise torn("the frozen frames are out of order")
            yield place
            if is_last:
                return
            link, sp = following

    def _interpreted(self, chunk: _Chunk, fp: int) -> tuple[Call, ...]:
        method = self._methods.at(chunk.word(fp + x86_64.METHOD_SLOT))
        pointer = chunk.word(fp + x86_64.BYTECODE_SLOT)
        if pointer not in method.bytecode:
            raise torn(f"a frozen frame of {method.function} is outside its bytecode")
        return (method.call(pointer - method.bytecode.start),)

    def _enter_special(self, klass: int) -> Blob:
        for method in self._methods.of_class(klass):
            if method.function == f"{_CONTINUATION}.enterSpecial":
                return self._cache.blob(self._vm.get(method.address, "Method::_code"))
        raise UnreadableError(_UNKNOWN)

    def _after_thaw(self, code: Blob, stubs: Blob) -> int:
        """Where the last frame will return: after the call that thawed the first."""
        for call in _CALL.finditer(self._bytes_of(code)):
            after = code.code.start + call.end(1)
            if after + int.from_bytes(call[1], "little", signed=True) in stubs.code:
                return after
        raise UnreadableError(_UNKNOWN)

    def _bytes_of(self, blob: Blob) -> bytes:
        return self._vm.read(blob.code.start, len(blob.code))


def _parents(first: Instance | None, type: str) -> list[Instance]:
    chain: list[Instance] = []
    while first:
        if len(chain) == _MOST_LINKS:
            raise torn(f"a chain of {type} has no end")
        chain.append(first)
        first = first.instance("parent", type)
    return chain
