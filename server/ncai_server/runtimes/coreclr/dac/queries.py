"""The questions that can be put to the library, and the checks on its answers.

Slots and layouts are those of sospriv.idl, xclrdata.idl and dacprivate.h, which are frozen.
"""

import struct
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from ncai_server.runtimes.coreclr.dac import il_maps, methods, objects
from ncai_server.runtimes.coreclr.dac.answers import (
    Code,
    IlRange,
    ManagedModule,
    ManagedThread,
    ManagedType,
    Method,
    NativeVersion,
    Tier,
)
from ncai_server.runtimes.coreclr.dac.asking import Asking, TornError, check, damaged
from ncai_server.runtimes.coreclr.dac.connection import Interface, number
from ncai_server.target.module import Module
from ncai_server.target.view import View

_SOS = Interface.SOS
# ISOSDacInterface
_THREAD_STORE, _DOMAINS, _ASSEMBLIES, _MODULES_OF_ASSEMBLY, _THREAD_DATA = 3, 5, 9, 15, 17
_METHOD_NAME, _FRAME_NAME, _HEAP_DATA = 22, 43, 46
_TIERED_VERSIONS = 3  # ISOSDacInterface5
_REJIT_DATA, _MODIFIED_IL = 4, 5  # ISOSDacInterface7
_METHOD_DEFINITION = 25  # IXCLRDataModule
_INSTANCES = 4  # IXCLRDataMethodDefinition

_WORD = struct.Struct("<Q")
_THREADS = struct.Struct("<I20xQQ16x")
_THREAD = struct.Struct("<IIII32xQ40xQ")
_VERSION = struct.Struct("<QI4xQ")
_REJIT = struct.Struct("<Q16x")
_REJIT_IL, _PROFILER_IL = struct.Struct("<8xQQ"), struct.Struct("<8xQI4x")
_HEAP = struct.Struct("<4xI8x")
_MOST_THREADS, _MOST_VERSIONS = 50_000, 256
_NO_FRAME = (1 << 64) - 1

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _again_if_torn(
    question: "Callable[Concatenate[Dac, _P], _T]",
) -> "Callable[Concatenate[Dac, _P], _T]":
    """While other threads run, a page that has been kept may not agree with one that is new."""

    @wraps(question)
    def ask(self: "Dac", /, *arguments: _P.args, **named: _P.kwargs) -> _T:
        try:
            return question(self, *arguments, **named)
        except TornError:
            self._asking.forget()
        return question(self, *arguments, **named)

    return ask


def _has_one_il(method: Method) -> bool:
    return method.il_versions <= 1 and not method.rejit


class Dac:
    """Any question may raise UnreadableError. The sandbox is started by the first."""

    def __init__(self, view: View, module: Module) -> None:
        self._asking = Asking(view, module)
        self._il_maps = il_maps.IlMaps(self._asking)
        self._objects = objects.Objects(self._asking, view)

    def start(self) -> None:
        """Does the slow part now, ahead of a pause."""
        self._asking.start()

    def flush(self) -> None:
        """The target has run since the last question. This costs nothing until the next."""
        self._asking.flush()

    def close(self) -> None:
        self._asking.close()

    def code_at(self, address: int) -> Code | None:
        """None if no method's code is there."""
        return methods.code_at(self._asking, address)

    def stub_target(self, address: int) -> int | None:
        """The MethodDesc whose entry stub (precode) starts there."""
        return methods.stub_target(self._asking, address)

    def stub_name(self, address: int) -> str | None:
        """Of a stub or a helper, in the library's words. For a method's code it is the method's."""
        return methods.stub_name(self._asking, address)

    @_again_if_torn
    def method(self, method: int) -> Method:
        return methods.method_at(self._asking, method)

    @_again_if_torn
    def rejit_at(self, code: Code) -> int:
        """The id of the IL that it was compiled from."""
        if _has_one_il(self.method(code.method)):
            return 0
        return methods.method_at(self._asking, code.method, code.start).rejit

    def replaced_il(self, method: int) -> tuple[int, int]:
        """The address of the IL that overrides its assembly's, or 0; and the ReJIT in force."""
        what = f"the IL of the method at {method:#x}"
        il, rejit = self._asking.record(what, _PROFILER_IL, Interface.SOS7, _MODIFIED_IL, method)
        return il, rejit

    def rejit_record(self, method: int, rejit: int) -> tuple[int, int]:
        """The addresses of that ReJIT's IL and of its ILCodeVersionNode."""
        what, subject = f"ReJIT {rejit} of the method at {method:#x}", Interface.SOS7
        il, node = self._asking.record(what, _REJIT_IL, subject, _REJIT_DATA, method, rejit)
        return il, node

    @_again_if_torn
    def method_name(self, method: int) -> str:
        """With instantiation and parameters. After each flush it reads the module's metadata."""
        self.method(method)
        name = self._asking.text(_METHOD_NAME, method)
        if not name or name.endswith("!Unknown"):
            raise damaged(f"the method at {method:#x} has no name")
        return name

    def method_of_token(self, module: int, token: int) -> int | None:
        """None until its type is loaded. If it is generic, see `instantiations`."""
        return methods.from_token(self._asking, module, token)

    def type_of_token(self, module: int, token: int) -> int | None:
        return methods.from_token(self._asking, module, token)

    @_again_if_torn
    def instantiations(self, module: int, token: int) -> list[int]:
        """The MethodDescs that have code: one for each instantiation that does not share it."""
        asking, found = self._asking, {}
        with asking.object(_SOS, methods.GET_MODULE, module) as owner:
            if not owner or not methods.from_token(self._asking, module, token):
                return []
            with asking.object(owner, _METHOD_DEFINITION, token) as definition:
                if not definition:
                    return []
                with asking.objects(definition, _INSTANCES, 0) as instances:
                    for instance in instances:
                        if code := self.code_at(il_maps.entry_of(asking, instance)):
                            found[code.method] = self.method(code.method)
        return [at for at, each in found.items() if (each.module, each.token) == (module, token)]

    @_again_if_torn
    def versions(self, method: int) -> list[NativeVersion]:
        """Those that have code."""
        facts, found = self.method(method), []
        for rejit in self._il_versions(facts):
            out, count = bytearray(_VERSION.size * _MOST_VERSIONS), bytearray(4)
            arguments = (method, rejit, out, _MOST_VERSIONS, count)
            result = self._asking.call(Interface.SOS5, _TIERED_VERSIONS, *arguments)
            check(result, f"the versions of the method at {method:#x}")
            for address, tier, node in _VERSION.iter_unpack(out[: number(count) * _VERSION.size]):
                if address:
                    known = Tier(tier) if tier < len(Tier) else Tier.UNKNOWN
                    found.append(NativeVersion(address, known, rejit, address == facts.code, node))
        return found

    @_again_if_torn
    def il_map(self, address: int) -> list[IlRange]:
        """Of the very version that is there, by address. Empty if it has none, as a stub has."""
        code = self.code_at(address)
        return self._il_maps.of(code) if code else []

    @_again_if_torn
    def modules(self) -> list[int]:
        rows = self._asking.rows
        return [
            module
            for (domain,) in rows("the list of domains", _WORD, _SOS, _DOMAINS)[:1]
            for (assembly,) in rows("the list of assemblies", _WORD, _SOS, _ASSEMBLIES, domain)
            for (module,) in rows("an assembly", _WORD, _SOS, _MODULES_OF_ASSEMBLY, assembly)[:1]
        ]

    @_again_if_torn
    def module(self, module: int) -> ManagedModule:
        return methods.module_at(self._asking, module)

    @_again_if_torn
    def threads(self) -> list[ManagedThread]:
        record = self._asking.record
        _, at, finalizer = record("the list of threads", _THREADS, _SOS, _THREAD_STORE)
        found: dict[int, ManagedThread] = {}
        while at:
            if at in found or len(found) >= _MOST_THREADS:
                raise damaged("the list of threads has no end")
            id, os_id, state, cooperative, frame, following = record(
                f"the thread at {at:#x}", _THREAD, _SOS, _THREAD_DATA, at
            )
            # One that has ended may have 0xBAADF00D.
            os_id = os_id if os_id < 1 << 31 else 0
            frame = 0 if frame == _NO_FRAME else frame
            found[at] = ManagedThread(
                at, os_id, id, state, bool(cooperative), frame, at == finalizer
            )
            at = following
        return list(found.values())

    def thread_object(self, thread: int) -> int | None:
        """Its System.Threading.Thread, which the runtime makes only when the program asks."""
        return self._objects.of_thread(thread)

    def frame_name(self, frame: int) -> str | None:
        """The class of one of the runtime's Frame records, such as InlinedCallFrame."""
        return self._asking.text(_FRAME_NAME, self._objects.word(frame)) or None

    def heap_is_readable(self) -> bool:
        """False while a collection may be moving objects."""
        return bool(self._asking.record("the heap", _HEAP, _SOS, _HEAP_DATA)[0])

    def type(self, method_table: int) -> ManagedType:
        return self._objects.type(method_table)

    def type_of(self, instance: int) -> int:
        return self._objects.type_of(instance)

    def type_name(self, method_table: int) -> str:
        return self._objects.type_name(method_table)

    def field_offset(self, method_table: int, name: str) -> int | None:
        """From the address of an instance of that class. Inherited fields count."""
        return self._objects.field_offset(method_table, name)

    def string(self, instance: int) -> str:
        """A System.String, cut short if it is very long."""
        return self._objects.string(instance)

    def _il_versions(self, method: Method) -> list[int]:
        if _has_one_il(method):
            return [0]
        out, count = bytearray(_REJIT.size * _MOST_VERSIONS), bytearray(4)
        arguments = (method.address, 0, bytearray(152), _MOST_VERSIONS, out, count)
        check(self._asking.call(_SOS, methods.METHOD_DATA, *arguments), "a method's versions")
        reverted = (each for (each,) in _REJIT.iter_unpack(out[: number(count) * _REJIT.size]))
        return sorted({0, method.rejit, *reverted})
