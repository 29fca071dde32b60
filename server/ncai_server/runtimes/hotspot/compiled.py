"""A compiled method, and its map from addresses to the bytecodes of all that it has inlined."""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ncai_server.runtimes.hotspot.code_cache import Blob
from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.methods import Method, Methods
from ncai_server.runtimes.hotspot.vm import WORD
from ncai_server.runtimes.interface import Mapping, Version
from ncai_server.unwind.generated import Call

_ORDINARY_ENTRY = -1
_IN_USE = 0
_DEEPEST = 512


class PcDesc(NamedTuple):
    """The VM's record for one address, usually where a call returns."""

    pc_offset: int
    scope_offset: int
    object_offset: int
    flags: int


_PC_DESC = struct.Struct("4i")


class Compiled:
    """An `nmethod`. JDK 22 to 24 moved its tables out of the code cache, one at a time."""

    def __init__(self, blob: Blob, methods: Methods) -> None:
        self.blob = blob
        self._vm = blob.vm
        self._methods = methods
        self._calls: dict[int, tuple[Call, ...]] = {}
        self.method_address = self._get("method")
        self.compilation = self._get("compile_id")
        self.state = self._get("state")

    @property
    def method(self) -> Method:
        return self._methods.at(self.method_address)

    @property
    def version(self) -> Version:
        code, entry = self.blob.code, self._get("entry_bci")
        return Version(
            *(code.start, len(code), self.compilation, self._get("comp_level")),
            current=self.state == _IN_USE,
            entry_offset=None if entry == _ORDINARY_ENTRY else entry,
        )

    @property
    def is_native(self) -> bool:
        """A wrapper around a JNI function, or glue that the VM wrote. It has no scopes."""
        return self.blob.name == "native nmethod"

    @property
    def stubs_start(self) -> int:
        """The code from here on runs with no frame of its own, or deals with the frame's end."""
        return self.blob.address + self._get("stub_offset")

    @property
    def handlers_start(self) -> int:
        """That for exceptions is the first. A native wrapper has none."""
        if self.is_native:
            return self.blob.code.stop
        return self.blob.address + self._get("exception_offset")

    def original_pc(self, pc: int, sp: int) -> int:
        """A frame that awaits deoptimisation returns to a handler, and holds its real address."""
        if pc in self._deoptimisation_handlers:
            return self._vm.word(sp + self._get("orig_pc_offset"))
        return pc

    @cached_property
    def pc_descs(self) -> list[PcDesc]:
        """In order of address, without the sentinels and the ones that have no scope."""
        if self.is_native:
            return []
        vm, size = self._vm, len(self.blob.code)
        if vm.tables.size("PcDesc") != _PC_DESC.size:
            raise torn("a PcDesc is not four numbers")
        start = self._immutable + self._get("scopes_pcs_offset")
        last = "scopes_data_offset" if self._has("immutable_data") else "dependencies_offset"
        length = self._immutable + self._get(last) - start
        rows = _PC_DESC.iter_unpack(vm.read(start, length - length % _PC_DESC.size))
        return [PcDesc(*row) for row in rows if row[1] and 0 <= row[0] <= size]

    def pc_desc_at(self, pc: int) -> PcDesc | None:
        found = self.pc_desc_near(pc)
        return found if found and found.pc_offset == pc - self.blob.code.start else None

    def pc_desc_near(self, pc: int) -> PcDesc | None:
        """A record describes the code that leads up to it."""
        index = bisect_left(self.pc_descs, (pc - self.blob.code.start,))
        return self.pc_descs[index] if index < len(self.pc_descs) else None

    def scopes(self, pc_desc: PcDesc) -> Iterator[tuple[int, int]]:
        """Innermost first, each method's address and bytecode index. -1 is its entry."""
        offset, metadata = pc_desc.scope_offset, self.metadata
        for _ in range(_DEEPEST):
            stream = self._vm.numbers(self._scope_data, offset)
            offset, index = stream.unsigned(), stream.unsigned()
            if not 0 < index <= len(metadata):
                break
            yield metadata[index - 1], stream.unsigned() - 1
            if not offset:
                if metadata[index - 1] == self.method_address:
                    return
                break
        raise torn(f"the scopes of compilation {self.compilation} do not lead to its method")

    def calls_at(self, pc: int) -> tuple[Call, ...]:
        if pc not in self._calls:
            self._calls[pc] = tuple(self.mapping_at(pc).scopes)
        return self._calls[pc]

    def mapping_at(self, pc: int) -> Mapping:
        if pc_desc := self.pc_desc_near(pc):
            return self.mapping(pc_desc, pc_desc.pc_offset == pc - self.blob.code.start)
        return Mapping(
            pc, self.compilation, [self.method.call(None, self.is_native)], self.is_native
        )

    def mapping(self, pc_desc: PcDesc, exact: bool = True) -> Mapping:
        constants = self._vm.tables.constants

        def flag(name: str) -> bool:
            return bool(pc_desc.flags & constants.get(f"PcDesc::PCDESC_{name}", 0))

        calls: list[Call] = []
        for address, offset in self.scopes(pc_desc):
            method = self._methods.at(address)
            if offset >= max(len(method.bytecode), 1):
                raise torn(f"{method.function} has no bytecode {offset}")
            again = flag("reexecute") and not calls
            calls.append(method.call(None if method.is_native else offset, exact, again))
        return Mapping(
            *(self.blob.code.start + pc_desc.pc_offset, self.compilation, calls, exact),
            *(pc_desc.scope_offset, pc_desc.object_offset),
            method_handle_call=flag("is_method_handle_invoke"),
            returns_object=flag("return_oop"),
        )

    @cached_property
    def metadata(self) -> tuple[int, ...]:
        """The classes and methods that it refers to, every inlined one among them."""
        vm, address = self._vm, self.blob.address
        if self._has("mutable_data"):
            data = self._get("mutable_data")
            start, end = data + self._get("relocation_size"), data + self._get("mutable_data_size")
        elif self._has("immutable_data"):
            start = address + self._get("data_offset") + self._get("metadata_offset")
            end = address + self._get("size")
        else:
            start, end = address + self._get("metadata_offset"), self._get("scopes_data_begin")
        return vm.words(start, max(end - start, 0) // WORD)

    @cached_property
    def _scope_data(self) -> bytes:
        if self._has("immutable_data"):
            start = self._immutable + self._get("scopes_data_offset")
            end = self._immutable + self._get("immutable_data_size")
        else:
            start, end = (
                self._get("scopes_data_begin"),
                self._immutable + self._get("scopes_pcs_offset"),
            )
        return self._vm.read(start, end - start)

    @property
    def _immutable(self) -> int:
        return self._get("immutable_data") if self._has("immutable_data") else self.blob.address

    @cached_property
    def _deoptimisation_handlers(self) -> list[int]:
        kinds = ("deopt_handler", "deopt_mh_handler")
        return [self._get(f"{kind}_begin") for kind in kinds if self._has(f"{kind}_begin")] or [
            self.blob.address + self._get(f"{kind}_offset")
            for kind in kinds
            if self._has(f"{kind}_offset")
        ]

    def _get(self, field: str) -> int:
        return self._vm.get(self.blob.address, f"nmethod::_{field}")

    def _has(self, field: str) -> bool:
        return self._vm.tables.has(f"nmethod::_{field}")
