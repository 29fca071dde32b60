"""Frames of the VM's own code: interpreted and compiled methods, and the stubs between them.

Every step is checked against the VM's records, so a frame that cannot be trusted ends the stack
with a reason and never gets a name.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ncai_server.runtimes.hotspot import threads, x86_64
from ncai_server.runtimes.hotspot.code_cache import Blob, CodeCache
from ncai_server.runtimes.hotspot.compiled import Compiled
from ncai_server.runtimes.hotspot.continuations import Continuations
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.methods import Method, Methods
from ncai_server.runtimes.hotspot.points import described_by
from ncai_server.runtimes.hotspot.threads import Anchor
from ncai_server.runtimes.hotspot.vm import WORD, Vm
from ncai_server.runtimes.hotspot.x86_64 import Caller
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.unwind.frames import NativeFrame, Walk
from ncai_server.unwind.generated import Call, Shape
from ncai_server.unwind.rules import Rule, leading_to

_REBUILD_FRAMES = ("DeoptimizationBlob", "UncommonTrapBlob")
_UNWINDERS = re.compile(r"exception|rethrow|StubRoutines \((1|initial)", re.IGNORECASE)
_UPCALL_DATA = "UpcallStub::_frame_data_offset"
_DEOPTIMISING = "the JVM is replacing a compiled frame with interpreted ones"


@dataclass(slots=True)
class _Progress:
    """What one walk has learnt."""

    thread: int | None = None
    """The `JavaThread`."""
    anchors: list[Anchor] = field(default_factory=list)
    """The thread's, then those that its calls into Java have put aside."""


class Frames:
    def __init__(
        self, vm: Vm, cache: CodeCache, methods: Methods, compiled: Callable[[Blob], Compiled]
    ) -> None:
        self._vm = vm
        self._cache = cache
        self._methods = methods
        self._compiled = compiled
        self._continuations = Continuations(vm, cache, methods, compiled)
        self._walks: dict[Walk, _Progress] = {}

    def shape(self, frame: NativeFrame) -> Shape | None:
        pc = frame.spot.pc
        blob = self._cache.at(frame.spot.lookup_pc)
        if blob is None:
            return None
        self._vm.lay_over(frame.walk.survey.sample)
        if shape := self._continuations.shape(frame, blob, lambda: self._progress(frame).thread):
            return shape
        anchor = self._anchor_for(frame, blob)
        if pc in self._cache.interpreter:
            return self._interpreted(frame, anchor)
        if blob.is_method:
            return self._method(frame, self._compiled(blob), anchor)
        if frame.spot.in_call and pc == self._call_stub_return:
            return Shape(self._out_of_call_stub(frame), "call_stub")
        return Shape(self._out_of_stub(frame, blob, anchor), blob.name)

    def rescue(self, frame: NativeFrame) -> Rule | None:
        ahead = [anchor for anchor in self._progress(frame).anchors if anchor.sp > frame.sp]
        if not ahead or not self._cache.at(ahead[0].pc):
            return None
        return leading_to(frame.walk.abi, frame.sp, *ahead[0], guess="runtime")

    def _interpreted(self, frame: NativeFrame, anchor: Anchor | None) -> Shape:
        vm, fp = self._vm, anchor.fp if anchor and anchor.fp else frame.fp
        # An anchor is set only in a whole frame, and a Java callee returns only to one.
        is_whole = anchor or (frame.callee and frame.callee.shape and frame.spot.in_call)
        gone = None if is_whole else x86_64.out_of_exit(frame, self._cache.interpreter)
        if gone is not None:
            return Shape(self._first_plausible(frame, gone), "Interpreter: leaving a method")
        if not frame.spot.in_call:
            codelet = self._cache.codelet_at(frame.spot.pc)
            name = f"Interpreter: {codelet.description}"
            is_entry = "method entry" in codelet.description
            if is_entry and (caller := x86_64.out_of_entry(frame, codelet.code)):
                return Shape(self._first_plausible(frame, [caller]), name)
            if is_entry and fp and frame.sp > fp + x86_64.BYTECODE_SLOT:
                pushed = frame.sp <= fp + x86_64.SENDER_SP_SLOT
                sp = vm.word(fp + x86_64.SENDER_SP_SLOT) if pushed else frame.word(x86_64.SENDER_SP)
                caller = Caller(vm.word(fp + x86_64.RETURN_SLOT), sp, vm.word(fp))
                return Shape(self._first_plausible(frame, [caller]), name)
        if frame.callee and frame.callee.shape and frame.callee.shape.name in _REBUILD_FRAMES:
            # The new frames are bare, and hold whatever the stack held, until the VM fills them.
            return Shape(_DEOPTIMISING, "Interpreter")
        method, pointer = self._activation(fp, frame.sp)
        live = None if frame.spot.in_call else frame.word(x86_64.BYTECODE_POINTER)
        if live is not None and live in method.bytecode:
            pointer = live
        call = method.call(None if method.is_native else pointer - method.bytecode.start)
        assert fp is not None
        abi = frame.walk.abi
        saved = {abi.pc: -WORD, abi.fp: -2 * WORD, abi.sp: x86_64.SENDER_SP_SLOT - 2 * WORD}
        rule = Rule(abi.sp, fp + 2 * WORD - frame.sp, saved, complete=False)
        return Shape(rule, calls=(call,))

    def _activation(self, fp: int | None, sp: int) -> tuple[Method, int]:
        """The method of an interpreted frame, and the bytecode that it last recorded."""
        if not fp or fp + x86_64.BYTECODE_SLOT < sp:
            raise torn("an interpreted frame has no frame pointer")
        method = self._methods.at(self._vm.word(fp + x86_64.METHOD_SLOT))
        pointer = self._vm.word(fp + x86_64.BYTECODE_SLOT)
        if pointer not in ((0, method.bytecode.start) if method.is_native else method.bytecode):
            raise torn(f"the interpreted frame at {fp:#x} is outside its method's bytecode")
        return method, pointer

    def _method(self, frame: NativeFrame, compiled: Compiled, anchor: Anchor | None) -> Shape:
        blob, in_call = compiled.blob, frame.spot.in_call
        pc = compiled.original_pc(frame.spot.pc, frame.sp) if in_call else frame.spot.pc
        if pc - in_call not in blob.code:
            raise torn(f"the deoptimised frame at {frame.sp:#x} has lost its address")
        if pc >= compiled.stubs_start and not in_call:
            return self._method_stub(frame, compiled)
        calls: tuple[Call, ...] = compiled.calls_at(pc if in_call else described_by(compiled, pc))
        if anchor or (in_call and (compiled.pc_desc_at(pc) or self._is_entered(frame, compiled))):
            return Shape(self._whole(frame, anchor.sp if anchor else frame.sp, blob), calls=calls)

        def is_recorded(address: int) -> bool:
            return compiled.pc_desc_at(address) is not None

        caller = x86_64.out_of_method(frame, blob.code, blob.frame_size, is_recorded)
        return Shape(self._first_plausible(frame, [caller] if caller else []), calls=calls)

    def _method_stub(self, frame: NativeFrame, compiled: Compiled) -> Shape:
        """After a method's code come stubs that it calls, then handlers that run in its frame."""
        pc, blob, name = frame.spot.pc, compiled.blob, f"stub of {compiled.method.function}"
        if pc < compiled.handlers_start:
            callers = x86_64.out_of_stub(frame, blob.code, False)
            return Shape(self._first_plausible(frame, callers), name)
        if pc == compiled.handlers_start:
            left = frame.word(x86_64.THROWING_PC) or 0
        else:
            left = compiled.original_pc(pc, frame.sp)
        if not compiled.pc_desc_at(left):
            return Shape(_DEOPTIMISING, name)
        return Shape(self._whole(frame, frame.sp, blob), calls=compiled.calls_at(left))

    def _is_entered(self, frame: NativeFrame, compiled: Compiled) -> bool:
        """Whether it is glue that has called a Java method, and so has its whole frame."""
        return compiled.is_native and bool(frame.callee and frame.callee.shape)

    def _whole(self, frame: NativeFrame, sp: int, blob: Blob) -> Rule:
        abi = frame.walk.abi
        saved = {abi.pc: -WORD, abi.fp: -2 * WORD}
        return Rule(abi.sp, sp + blob.frame_size - frame.sp, saved, complete=False)

    def _out_of_call_stub(self, frame: NativeFrame) -> Rule:
        vm, abi = self._vm, frame.walk.abi
        if not frame.fp or frame.fp < frame.sp:
            raise torn("the stub that called into Java has no frame pointer")
        slot = WORD * vm.tables.constant("frame::entry_frame_call_wrapper_offset")
        wrapper = vm.word(frame.fp + slot)
        if anchor := threads.anchor_at(vm, wrapper + vm.tables.offset("JavaCallWrapper::_anchor")):
            self._progress(frame).anchors.append(anchor)
        saves = {dwarf: offset - 2 * WORD for dwarf, offset in x86_64.CALL_STUB_SAVES.items()}
        return Rule(abi.chained.base, abi.chained.offset, {**abi.chained.saved, **saves})

    def _out_of_stub(self, frame: NativeFrame, blob: Blob, anchor: Anchor | None) -> Rule | str:
        if blob.name in _REBUILD_FRAMES and not anchor:
            return _DEOPTIMISING
        if anchor and blob.frame_size > 0:
            return self._whole(frame, anchor.sp, blob)

        if frame.spot.in_call and blob.name.startswith("upcall_stub"):
            self._note_upcall(frame, blob)

        def guesses() -> Iterator[Caller]:
            if _UNWINDERS.search(blob.name):
                slot = self._vm.tables.offset("JavaThread::_exception_pc")
                yield from x86_64.out_of_unwinder(frame, blob.code, slot)
            yield from x86_64.out_of_stub(frame, blob.code, blob.name == "I2C/C2I adapters")
            # An unrolled cipher or digest is too long to follow, and keeps a frame pointer.
            if blob.name.startswith("StubRoutines") and frame.fp and frame.fp >= frame.sp:
                with suppress(UnreadableError):
                    fp, pc = self._vm.words(frame.fp, 2)
                    if pc not in self._cache.interpreter and pc != self._call_stub_return:
                        yield Caller(pc, frame.fp + 2 * WORD, fp)

        return self._first_plausible(frame, guesses())

    def _note_upcall(self, frame: NativeFrame, blob: Blob) -> None:
        """Like the call stub, it puts the thread's anchor aside. JDK 21 does not say where."""
        vm = self._vm
        if vm.tables.has("UpcallStub::FrameData::jfa") and frame.callee and frame.callee.shape:
            data = frame.sp + vm.int32(blob.address + vm.tables.offset(_UPCALL_DATA))
            if anchor := threads.anchor_at(
                vm, data + vm.tables.offset("UpcallStub::FrameData::jfa")
            ):
                self._progress(frame).anchors.append(anchor)

    def _first_plausible(self, frame: NativeFrame, callers: Iterable[Caller]) -> Rule | str:
        for caller in callers:
            with suppress(UnreadableError):
                if sp := self._check(frame, caller):
                    return leading_to(frame.walk.abi, frame.sp, caller.pc, sp, caller.fp)
        return f"the JVM's code at {frame.spot.pc:#x} is between two frames"

    def _check(self, frame: NativeFrame, caller: Caller) -> int | None:
        """The caller's stack pointer, if it can be a caller."""
        pc, sp, fp = caller
        if pc in self._cache.interpreter:
            self._activation(fp, frame.sp)
            return sp if sp and fp and frame.sp <= sp < fp else frame.sp
        if pc == self._call_stub_return:
            return sp if sp and fp and frame.sp <= sp < fp else frame.sp
        if self._continuations.is_barrier(pc):
            return sp if sp and sp >= frame.sp else frame.sp
        if sp is None or sp < frame.sp or not frame.walk.survey.returning_to(pc):
            return None
        if (blob := self._cache.at(pc - 1)) and blob.is_method:
            compiled = self._compiled(blob)
            if compiled.pc_desc_at(compiled.original_pc(pc, sp)):
                return sp
        return sp if frame.walk.abi.follows_call(self._vm.view.read, pc) else None

    def _anchor_for(self, frame: NativeFrame, blob: Blob) -> Anchor | None:
        """Stubs realign the stack before they call out, so only this says where a frame ends."""
        if not frame.spot.in_call or (frame.callee and frame.callee.shape):
            return None
        for anchor in self._progress(frame).anchors:
            if anchor.sp >= frame.sp:
                return anchor if anchor.pc in blob.code else None
        return None

    def _progress(self, frame: NativeFrame) -> _Progress:
        if frame.walk.survey.sample:
            # The thread's own anchor is that of a later moment.
            return self._walks.setdefault(frame.walk, _Progress())
        if frame.walk not in self._walks:
            vm, progress = self._vm, _Progress()
            # By its stack, which needs no translation of ids between PID namespaces.
            index = bisect_right(self._stacks, frame.sp, key=lambda each: each[0].start) - 1
            if index < 0 or frame.sp not in self._stacks[index][0]:
                return progress
            progress.thread = self._stacks[index][1]
            anchor = threads.anchor_at(
                vm, progress.thread + vm.tables.offset("JavaThread::_anchor")
            )
            progress.anchors = [anchor] if anchor else []
            self._walks[frame.walk] = progress
        return self._walks[frame.walk]

    @cached_property
    def _stacks(self) -> list[tuple[range, int]]:
        vm = self._vm
        stacks = [(threads.stack_of(vm, each), each) for each in threads.java_threads(vm).values()]
        return sorted(stacks, key=lambda each: each[0].start)

    @cached_property
    def _call_stub_return(self) -> int:
        return self._vm.static("StubRoutines::_call_stub_return_address")
