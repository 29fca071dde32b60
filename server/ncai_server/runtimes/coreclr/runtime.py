"""CoreCLR, as the rest of the server sees a runtime."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal

from ncai_protocol import errors
from ncai_protocol.errors import RpcError
from ncai_server.runtimes.coreclr.census import Census
from ncai_server.runtimes.coreclr.code import Code
from ncai_server.runtimes.coreclr.compiled import Compiled
from ncai_server.runtimes.coreclr.dac import Dac
from ncai_server.runtimes.coreclr.frames import Frames
from ncai_server.runtimes.coreclr.instrumentation import Instrumentation, Layout
from ncai_server.runtimes.coreclr.metadata import BadMetadataError
from ncai_server.runtimes.coreclr.methods import Method, Methods, Records
from ncai_server.runtimes.coreclr.release import release_of
from ncai_server.runtimes.coreclr.steering import CoreClrSteering
from ncai_server.runtimes.coreclr.territory import Territory
from ncai_server.runtimes.coreclr.transitions import Transitions
from ncai_server.runtimes.interface import (
    Inspection,
    InstrumentedOffset,
    Mapping,
    MethodName,
    Runtime,
    ThreadObject,
    ThreadRole,
    UnreadableError,
    Version,
)
from ncai_server.runtimes.memory import Memory
from ncai_server.runtimes.steering import ENTRY
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Shape
from ncai_server.unwind.rules import Rule

_OWN_LIBRARIES = ("libcoreclr", "libclr", "libhostfxr", "libhostpolicy", "libmscor", "libSystem.")
_MOST_LISTED = 40


class CoreClr(Runtime):
    name = "coreclr"

    def __init__(self, view: View, module: Module, method_ids: Iterator[int]) -> None:
        self.view = view
        self.module = module
        self.dac = Dac(view, module)
        self.records = Records(method_ids)
        self.thread_ids: set[int] = set()
        self.map_layout = Layout()
        self.steering = CoreClrSteering(self)

    @cached_property
    def release(self) -> str | UnreadableError:
        return release_of(self.view, self.module)

    def inspect(self) -> "Look":
        return Look(self)

    def close(self) -> None:
        self.dac.close()


class Look(Inspection):
    runtime: CoreClr

    def __init__(self, runtime: CoreClr) -> None:
        self.runtime = runtime

    @cached_property
    def dac(self) -> Dac:
        """The library itself starts at the first question."""
        if isinstance(release := self.runtime.release, UnreadableError):
            raise UnreadableError(release.message)
        self.runtime.dac.flush()
        return self.runtime.dac

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.runtime.view, ".NET")

    @cached_property
    def methods(self) -> Methods:
        return Methods(self.runtime.view, self.dac, self.runtime.records)

    @cached_property
    def code(self) -> Code:
        return Code(self.territory, self.dac, self.methods, self._instrumentation)

    @cached_property
    def _instrumentation(self) -> Instrumentation:
        return Instrumentation(self.memory, self.dac, self.runtime.map_layout)

    @cached_property
    def territory(self) -> Territory:
        return Territory(self.memory)

    @cached_property
    def _frames(self) -> Frames:
        return Frames(self.runtime.module, self.code, Transitions(self.dac, self.code))

    @cached_property
    def _census(self) -> Census:
        return Census(self.memory, self.dac, self.runtime.thread_ids)

    def version(self) -> str:
        self.dac.start()
        return str(self.runtime.release)

    def shape(self, frame: NativeFrame) -> Shape | None:
        spot = frame.spot
        try:
            if spot.module:
                return (
                    self._frames.correction(frame) if spot.module is self.runtime.module else None
                )
            return self._frames.shape(frame) if self.territory.may_have(spot.lookup_pc) else None
        except UnreadableError as error:
            frame.walk.problem = frame.walk.problem or error.message
            return None

    def rescue(self, frame: NativeFrame) -> Rule | None:
        try:
            return self._frames.rescue(frame)
        except UnreadableError:
            return None

    def find_methods(self, name: str) -> list[MethodName]:
        if "." not in name:
            raise RpcError(
                errors.Code.ILLEGAL_ARGUMENT, f"{name!r} names no class; write Class.{name}"
            )
        return [method.name for method in self.methods.named(name)]

    def method_name(self, method: int) -> MethodName | None:
        return self.methods.by_id(method).name if method in self.runtime.records.methods else None

    def versions(self, method: int) -> list[Version]:
        return [version for _, version in self.code.versions(self.methods.by_id(method))]

    def code_map(self, method: int) -> list[Mapping]:
        compilations = self._compilations(self.methods.by_id(method))
        return [mapping for compiled in compilations for mapping in compiled.mappings()]

    def locate(self, method: int, offset: int) -> list[int]:
        wanted = self.methods.by_id(method)
        if (size := wanted.il_size) is not None and offset >= size:
            raise RpcError(
                errors.Code.INVALID_LOCATION,
                f"{wanted.function} has {size} bytes of IL, so no offset {offset}",
            )
        compilations = self._compilations(wanted)
        if offset == ENTRY:
            return sorted(compiled.code.start for compiled in compilations)
        places = [(m.address, m.scopes[0].offset) for c in compilations for m in c.starts()]
        if found := sorted({address for address, at in places if at == offset}):
            return found
        if all(each.rewriting and not each.rewriting.entries for each in compilations):
            raise RpcError(
                errors.Code.INVALID_LOCATION,
                f"a profiler has rewritten {wanted.function} and left no map to its original"
                " offsets; runtime.codeMap lists the instrumented ones",
            )
        recorded = sorted({at for _, at in places if at is not None})[:_MOST_LISTED]
        raise RpcError(
            errors.Code.INVALID_LOCATION,
            f"the compiler recorded no address for offset {offset} of {wanted.function},"
            + (f" only for {', '.join(map(str, recorded))}" if recorded else " nor for any other"),
        )

    def instrumentation_map(self, method: int) -> list[InstrumentedOffset]:
        return self._instrumentation.map_in_force(self.methods.by_id(method))

    def resolve(self, address: int) -> Mapping | None:
        compiled = self.code.compiled_at(address) if self.territory.may_have(address) else None
        return compiled.mapping_at(address) if compiled else None

    def stub_name(self, address: int) -> str | None:
        return self.code.stub_name(address) if self.territory.may_have(address) else None

    def stub_start(self, address: int) -> int:
        with suppress(UnreadableError):
            if function := self.code.function_at(address):
                return function.code.start
        return address

    def thread_roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        return self._census.roles(kernel_names)

    def thread_object(self, inner_id: int) -> ThreadObject | None:
        return self._census.object_of(inner_id)

    def thread_running(self, id: int) -> int | None:
        return self._census.running(id)

    def source_files(self) -> Iterator[str]:
        for module in self.methods.modules():
            with suppress(BadMetadataError):
                yield from (
                    module.assembly.pdb.files() if module.assembly and module.assembly.pdb else ()
                )

    def module_kind(self, module: Module) -> Literal["vmInternal"] | None:
        """A self-contained program has its own libraries in the runtime's folder."""
        is_beside = os.path.dirname(module.path) == os.path.dirname(self.runtime.module.path)
        is_own = is_beside and module.name.startswith(_OWN_LIBRARIES)
        return "vmInternal" if is_own or module.name == "libhostfxr.so" else None

    def _compilations(self, method: Method) -> list[Compiled]:
        if found := [compiled for compiled, _ in self.code.versions(method)]:
            return found
        why = method.assembly.why_no_il(method.token) if method.assembly and method.token else None
        raise RpcError(
            errors.Code.NOT_COMPILED,
            why or f"{method.function} has no code: it has not been called yet",
        )
