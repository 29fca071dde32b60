"""HotSpot, as the rest of the server sees a runtime."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.hotspot.census import Census, Records
from ncai_server.runtimes.hotspot.code_cache import Blob, CodeCache
from ncai_server.runtimes.hotspot.compiled import Compiled
from ncai_server.runtimes.hotspot.frames import Frames
from ncai_server.runtimes.hotspot.libraries import Libraries
from ncai_server.runtimes.hotspot.memory import Memory
from ncai_server.runtimes.hotspot.methods import Method, MethodIds, Methods
from ncai_server.runtimes.hotspot.steering import HotSpotSteering
from ncai_server.runtimes.hotspot.tables import Tables, UnsupportedError
from ncai_server.runtimes.hotspot.vm import Vm
from ncai_server.runtimes.interface import (
    Inspection,
    Loader,
    Mapping,
    MethodName,
    Runtime,
    ThreadObject,
    ThreadRole,
    UnreadableError,
    Version,
)
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Shape
from ncai_server.unwind.rules import Rule

# JDK 17 keeps code whose method is gone, in states of its own. Later ones free it at once.
_STATES_WITH_A_METHOD = range(3)


class HotSpot(Runtime):
    name = "hotspot"

    def __init__(self, view: View, module: Module, method_ids: Iterator[int]) -> None:
        self.view = view
        self.module = module
        self.ids = MethodIds(method_ids)
        self._unsupported: str | None = None
        if (cpu := view.machine.arch.name) != "x86_64":
            self._unsupported = f"HotSpot can be read only on x86_64, and this JVM is for {cpu}"
        self.steering = HotSpotSteering(self)
        self.records = Records(module)

    @cached_property
    def tables(self) -> Tables:
        """Other failures are not kept: the VM may only be starting."""
        if self._unsupported is None:
            try:
                return Tables(Memory(self.view), self.module)
            except UnsupportedError as error:
                self._unsupported = error.message
        raise UnsupportedError(self._unsupported)

    def inspect(self) -> "Look":
        return Look(self)


class Look(Inspection):
    runtime: HotSpot

    def __init__(self, runtime: HotSpot) -> None:
        self.runtime = runtime
        self._compiled: dict[Blob, Compiled] = {}

    @cached_property
    def vm(self) -> Vm:
        return Vm(self.runtime.view, self.runtime.tables)

    @cached_property
    def cache(self) -> CodeCache:
        return CodeCache(self.vm)

    @cached_property
    def methods(self) -> Methods:
        return Methods(self.vm, self.runtime.ids)

    @cached_property
    def _frames(self) -> Frames:
        return Frames(self.vm, self.cache, self.methods, self.compiled)

    @cached_property
    def _census(self) -> Census:
        return Census(self.vm, self.runtime.records)

    @cached_property
    def _libraries(self) -> Libraries:
        return Libraries(self.runtime.module, lambda: self.vm)

    def thread_roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        return self._census.roles(kernel_names)

    def thread_object(self, inner_id: int) -> ThreadObject | None:
        return self._census.object_of(inner_id)

    def thread_running(self, id: int) -> int | None:
        return self._census.running(id)

    def module_kind(self, module: Module) -> Literal["jniLibrary", "vmInternal"] | None:
        return self._libraries.kind(module)

    def loader_of(self, module: Module) -> Loader | None:
        return self._libraries.loader_of(module)

    def version(self) -> str:
        return self.vm.text(self.vm.static("Abstract_VM_Version::_s_vm_release"))

    def shape(self, frame: NativeFrame) -> Shape | None:
        try:
            return self._frames.shape(frame)
        except UnreadableError as error:
            return Shape(error.message)

    def rescue(self, frame: NativeFrame) -> Rule | None:
        try:
            return self._frames.rescue(frame)
        except UnreadableError:
            return None

    def require_compiler(self) -> None:
        if not self.vm.flag("UseCompiler"):
            raise RpcError(Code.INTERPRETER_USED, "this JVM only interprets, as under -Xint")

    def find_methods(self, name: str) -> list[MethodName]:
        if "." not in name:
            raise RpcError(Code.ILLEGAL_ARGUMENT, f"{name!r} names no class; write Class.{name}")
        return [method.name for method in self.methods.named(name)]

    def method_name(self, method: int) -> MethodName | None:
        return self.methods.by_id(method).name if method in self.runtime.ids.identities else None

    def versions(self, method: int) -> list[Version]:
        return [compiled.version for compiled in self._own(self.methods.by_id(method))]

    def code_map(self, method: int) -> list[Mapping]:
        wanted = self.methods.by_id(method)
        if not (own := self._own(wanted)):
            raise _not_compiled(wanted)
        return [compiled.mapping(pc_desc) for compiled in own for pc_desc in compiled.pc_descs]

    def locate(self, method: int, offset: int) -> list[int]:
        wanted = self.methods.by_id(method)
        if not -1 <= offset < len(wanted.bytecode):
            raise RpcError(
                Code.INVALID_LOCATION,
                f"{wanted.function} has {len(wanted.bytecode)} bytes, so no offset {offset}",
            )
        places = list(self.places_of(wanted))
        if not places:
            raise _not_compiled(wanted)
        if found := sorted({address for _, address, at in places if at == offset}):
            return found
        recorded = ", ".join(map(str, sorted({at for *_, at in places})[:40]))
        raise RpcError(
            Code.INVALID_LOCATION,
            f"the compiler recorded no address for offset {offset} of {wanted.function},"
            f" only for {recorded}",
        )

    def resolve(self, address: int) -> Mapping | None:
        blob = self.cache.at(address)
        compiled = self.compiled(blob) if blob and blob.is_method else None
        return compiled.mapping_at(address) if compiled and _is_alive(compiled) else None

    def stub_name(self, address: int) -> str | None:
        if address in self.cache.interpreter:
            return "Interpreter"
        blob = self.cache.at(address)
        return blob.name if blob and not blob.is_method else None

    def stub_start(self, address: int) -> int:
        blob = None if address in self.cache.interpreter else self.cache.at(address)
        return (blob.code if blob else self.cache.interpreter).start

    def compiled(self, blob: Blob) -> Compiled:
        if blob not in self._compiled:
            self._compiled[blob] = Compiled(blob, self.methods)
        return self._compiled[blob]

    def all_compiled(self) -> Iterator[Compiled]:
        return self._compiled_among(self.cache.blocks())

    def _compiled_among(self, blobs: Iterator[int]) -> Iterator[Compiled]:
        """Without those that a running VM is installing or freeing at this moment."""
        for address in blobs:
            with suppress(UnreadableError):
                blob = self.cache.blob(address)
                if blob.is_method and _is_alive(compiled := self.compiled(blob)):
                    yield compiled

    def places_of(self, method: Method) -> Iterator[tuple[Compiled, int, int]]:
        """Each recorded address in any copy of it, and the bytecode that it is at there."""
        for compiled in self.all_compiled():
            with suppress(UnreadableError):
                if method.address == compiled.method_address or method.address in compiled.metadata:
                    yield from [
                        (compiled, compiled.blob.code.start + pc_desc.pc_offset, offset)
                        for pc_desc in compiled.pc_descs
                        for address, offset in compiled.scopes(pc_desc)
                        if address == method.address
                    ]

    def _own(self, method: Method) -> list[Compiled]:
        blobs = self.cache.with_word(self.vm.tables.offset("nmethod::_method"), method.address)
        own = (
            each for each in self._compiled_among(blobs) if each.method_address == method.address
        )
        return sorted(own, key=lambda each: each.compilation)


def _is_alive(compiled: Compiled) -> bool:
    return bool(compiled.method_address) and compiled.state in _STATES_WITH_A_METHOD


def _not_compiled(method: Method) -> RpcError:
    return RpcError(Code.NOT_COMPILED, f"{method.function} has no compiled code now")
