"""HotSpot's hooks and vetoes, and its compiled code as breakpoints see it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from signal import SIGBUS
from typing import TYPE_CHECKING

from ncai_server.linux.signals import SignalInfo
from ncai_server.runtimes.hotspot import faults, points
from ncai_server.runtimes.hotspot.compiled import Compiled
from ncai_server.runtimes.hotspot.methods import Method
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.runtimes.steering import (
    ENTRY,
    Change,
    Found,
    Point,
    Steering,
    Stretch,
    Unit,
    Verdict,
    Wanted,
)
from ncai_server.symbols.table import FUNC

if TYPE_CHECKING:
    from ncai_server.runtimes.hotspot.runtime import HotSpot, Look

_SOURCES = (".java", ".kt", ".kts", ".scala", ".groovy", ".clj")
# A method is committed once its tables are written, and before any thread can enter it.
_COMMIT = b"_ZN9CodeCache6commitEP8CodeBlob"
_FREE = b"_ZN9CodeCache4freeEP8CodeBlob"
_RETIRE = b"make_not_entrant"
_RETIRE_PREFIXES = (b"_ZN7nmethod16make_not_entrantE", b"_ZN7nmethod26make_not_entrant_or_zombieE")
_IN_USE = 0
"""Code that is being installed has a lower state, and retired code a higher one."""


class HotSpotSteering(Steering):
    def __init__(self, runtime: HotSpot) -> None:
        self._runtime = runtime

    def generates(self, address: int) -> bool:
        return self._generates(self._runtime.inspect(), address)

    def stretch(self, address: int) -> Stretch:
        look = self._runtime.inspect()
        with suppress(UnreadableError):
            if address in look.cache.interpreter:
                return Stretch(look.cache.interpreter)
            if (blob := look.cache.at(address)) and blob.is_method:
                compiled, start = look.compiled(blob), blob.code.start
                records = frozenset(start + each.pc_offset for each in compiled.pc_descs)
                return Stretch(range(start, compiled.stubs_start), records)
        return Stretch()

    def judge(self, info: SignalInfo, pc: int, sp: int, inner_pid: int) -> Verdict | None:
        if info.number in faults.SENT:
            return Verdict.INTERNAL if info.sender == inner_pid else None
        if info.number not in faults.HANDLED or info.code <= 0:
            return None
        look, code = self._runtime.inspect(), faults.code_at(self._runtime.view, pc)
        generated = self._generates(look, pc)
        if (generated or pc in self._runtime.module) and faults.is_safe_fetch(info, code):
            return Verdict.INTERNAL
        if generated and faults.is_poll(info, code):
            return Verdict.INTERNAL
        try:
            if generated and (blob := look.cache.at(pc)):
                internal = faults.is_check(look.vm, info, blob, pc, sp)
            else:
                # Unsafe copies memory in the VM, or in libc on its behalf.
                internal = info.number == SIGBUS and faults.state_of(look.vm, sp) == "vm"
        except UnreadableError:
            internal = generated
        return Verdict.INTERNAL if internal else Verdict.FATAL

    def veto(self, pc: int, sp: int, inner_id: int, leaving: bool) -> str | None:
        look, state = self._runtime.inspect(), None
        with suppress(UnreadableError):
            state = faults.state_of(look.vm, sp)
        if state == "Java" or self._generates(look, pc):
            return (
                "it is running Java code, whose frames and registers the JVM must be able to find;"
                " stop it in a JNI function"
            )
        if leaving and state == "vm":
            return "it is inside the JVM, which keeps a record of its state; stop it in JNI code"
        return None

    def standing(self, sp: int, inner_id: int) -> Hashable:
        with suppress(UnreadableError):
            vm = self._runtime.inspect().vm
            if thread := faults.thread_on(vm, sp):
                anchor = thread + vm.tables.offset("JavaThread::_anchor")
                return faults.state_of(vm, sp), vm.get(anchor, "JavaFrameAnchor::_last_Java_sp")
        return None

    def understands(self, wanted: Wanted) -> bool:
        if wanted.file is not None:
            return wanted.file.endswith(_SOURCES)
        name = wanted.function or ""
        return "." in name and "::" not in name and "@" not in name

    def hooks(self) -> dict[int, Change]:
        module = self._runtime.module
        for table in (module.symbols, module.debug_files.symbols):
            commit, free = table.named(_COMMIT), table.named(_FREE)
            retire = [
                symbol
                for symbol in table.mentioning(_RETIRE)
                if symbol.type == FUNC
                and symbol.name.startswith(_RETIRE_PREFIXES)
                and b".cold" not in symbol.name
            ]
            if commit and free and retire:
                discards = {module.bias + each.address: Change.DISCARDED for each in free + retire}
                return {module.bias + commit[0].address: Change.INSTALLED} | discards
        return {}

    def units(self) -> set[Unit]:
        look = self._runtime.inspect()
        current = (c for c in _compiled(look, look.cache.blocks()) if c.state == _IN_USE)
        return {Unit(each.blob.address, each.compilation) for each in current}

    def is_intact(self, unit: Unit, current: bool) -> bool:
        look = self._runtime.inspect()
        with suppress(UnreadableError):
            for each in _compiled(look, [unit.address]):
                # Freed memory keeps its contents, but the code cache no longer leads to it.
                there = look.cache.at(each.blob.code.start) is each.blob
                in_use = each.state <= _IN_USE or not current
                return there and each.compilation == unit.number and in_use
        return False

    def search(self, wanted: Wanted) -> list[Found] | None:
        look = self._runtime.inspect()
        methods = {m.address: m for m in _candidates(look, wanted) if points.is_named(m, wanted)}
        if not methods:
            return None
        look.require_compiler()
        found = []
        for compiled in _compiled(look, look.cache.blocks()):
            with suppress(UnreadableError):
                if compiled.state <= _IN_USE:
                    own = methods.keys() & {compiled.method_address, *compiled.metadata}
                    within = [methods[address] for address in sorted(own)]
                    found.append(points.find(look.cache, compiled, within, wanted))
        return [each for each in found if each]

    def examine(self, addresses: Sequence[int], wanted: Wanted) -> list[Found]:
        look, found = self._runtime.inspect(), []
        for compiled in _compiled(look, addresses):
            with suppress(UnreadableError):
                within = [m for m in _mentioned(look, compiled) if points.is_named(m, wanted)]
                found.append(points.find(look.cache, compiled, within, wanted))
        return [each for each in found if each]

    def identify(self, address: int) -> tuple[Found, Wanted | None] | None:
        look = self._runtime.inspect()
        blob = look.cache.at(address)
        if not blob or not blob.is_method:
            return None
        compiled = look.compiled(blob)
        method, offset = compiled.method, None
        if pc_desc := compiled.pc_desc_at(address):
            innermost, offset = next(compiled.scopes(pc_desc))
            method = look.methods.at(innermost)
        elif address in (blob.code.start, points.verified_entry(blob)):
            offset = ENTRY
        line = None if offset is None else method.line_at(max(offset, 0))
        found = points.found_in(compiled, [Point(address, method.file if line else None, line, 0)])
        if offset is None:
            return found, None
        return found, Wanted(method.function, signature=method.signature, offset=offset)

    def _generates(self, look: Look, address: int) -> bool:
        try:
            low, high = (look.vm.static(f"CodeCache::_{side}_bound") for side in ("low", "high"))
        except UnreadableError:
            # Of a VM that we cannot read, any code that comes from no file may be its own.
            regions = self._runtime.view.regions()
            return any(r.start <= address < r.end and r.executable and not r.path for r in regions)
        return low <= address < high


def _compiled(look: Look, addresses: Iterable[int]) -> Iterator[Compiled]:
    for address in addresses:
        with suppress(UnreadableError):
            if (blob := look.cache.blob(address)).is_method:
                yield look.compiled(blob)


def _mentioned(look: Look, compiled: Compiled) -> Iterator[Method]:
    """Its own method and all that are inlined. The table has classes too, which are no methods."""
    for address in dict.fromkeys((compiled.method_address, *compiled.metadata)):
        with suppress(UnreadableError):
            yield look.methods.at(address)


def _candidates(look: Look, wanted: Wanted) -> Iterator[Method]:
    if wanted.function is not None:
        yield from look.methods.named(wanted.function)
        return
    vm, ending = look.vm, (wanted.file or "").rpartition("/")[2]
    slots = vm.tables.size("ConstantPool")
    for klass in look.methods.classes:
        with suppress(UnreadableError):
            pool = vm.get(klass, "InstanceKlass::_constants")
            index = vm.get(pool, "ConstantPool::_source_file_name_index")
            if index and vm.symbol(vm.words(pool + slots + 8 * index, 1)[0]) == ending:
                yield from look.methods.of_class(klass)
