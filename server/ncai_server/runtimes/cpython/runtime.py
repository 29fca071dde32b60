"""CPython, as the rest of the server sees a runtime."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.cpython import NOT_IN_PYTHON
from ncai_server.runtimes.cpython.code import CodeIds, Codes
from ncai_server.runtimes.cpython.layout import Layout, UnsupportedError
from ncai_server.runtimes.cpython.objects import Build, Objects
from ncai_server.runtimes.cpython.release import Release, read_release
from ncai_server.runtimes.cpython.runs import Runs
from ncai_server.runtimes.cpython.stacks import Experience, Stacks
from ncai_server.runtimes.cpython.states import States
from ncai_server.runtimes.cpython.threads import Threads
from ncai_server.runtimes.interface import (
    Inspection,
    MethodName,
    Runtime,
    ThreadObject,
    ThreadRole,
    UnreadableError,
    Version,
)
from ncai_server.runtimes.memory import Memory
from ncai_server.runtimes.steering import Steering
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.generated import Call


class _Steering(Steering):
    def hint(self, function: str) -> str:
        return NOT_IN_PYTHON


class CPython(Runtime):
    name = "cpython"

    def __init__(self, view: View, module: Module, address: int, method_ids: Iterator[int]) -> None:
        self.view = view
        self.module = module
        self.address = address
        """Of `_PyRuntime`."""
        self.steering = _Steering()
        self.ids = CodeIds(method_ids)
        self.experience = Experience()
        self.idents: set[int] = set()
        self._unsupported: str | None = None

    @cached_property
    def release(self) -> Release:
        """Other failures are not kept: it may only be starting."""
        if self._unsupported is None:
            try:
                return read_release(self.view, self.module, self.address)
            except UnsupportedError as error:
                self._unsupported = error.message
        raise UnsupportedError(self._unsupported)

    @property
    def build(self) -> Build:
        """Raises UnreadableError."""
        return self.release.build

    def inspect(self) -> "Look":
        return Look(self)

    def interpreter(self) -> "Look":
        return Look(self)


class Look(Inspection):
    runtime: CPython

    def __init__(self, runtime: CPython) -> None:
        self.runtime = runtime
        self._unreadable: str | None = None

    @cached_property
    def objects(self) -> Objects:
        return Objects(Memory(self.runtime.view, "CPython"), self._release.build)

    @property
    def _release(self) -> Release:
        """Looking for it takes too long to be done again for each frame."""
        if self._unreadable is None:
            try:
                return self.runtime.release
            except UnreadableError as error:
                self._unreadable = error.message
        raise UnreadableError(self._unreadable)

    @property
    def _layout(self) -> Layout:
        return self._release.layout

    @cached_property
    def _states(self) -> States:
        return States(self.runtime.view, self.runtime.address, self._layout)

    @cached_property
    def _codes(self) -> Codes:
        return Codes(self.objects, self._layout, self.runtime.ids)

    @cached_property
    def _threads(self) -> Threads:
        return Threads(self.objects, self._layout, self._states, self.runtime.idents)

    @cached_property
    def _stacks(self) -> Stacks:
        runtime, runs = self.runtime, Runs(self.objects.memory, self._layout)
        return Stacks(
            runtime.view, runtime.module, self._states, runs, self._codes, runtime.experience
        )

    def calls_in(self, frame: NativeFrame) -> Iterator[Call]:
        return self._stacks.calls_in(frame)

    def calls_from(self, frame: NativeFrame) -> Iterator[Call]:
        return self._stacks.calls_from(frame)

    def version(self) -> str:
        return self._release.name

    def thread_roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        return self._threads.roles(kernel_names)

    def gil_holders(self) -> dict[int, range]:
        return {self._threads.inner_id(gil.holder): gil.wait for gil in self._states.held_gils()}

    def thread_object(self, inner_id: int) -> ThreadObject | None:
        return self._threads.object_of(inner_id)

    def thread_running(self, id: int) -> int | None:
        return self._threads.running(id)

    def find_methods(self, name: str) -> list[MethodName]:
        from ncai_server.runtimes.cpython.functions import Functions  # Stacks do not need it.

        functions, found = Functions(self.objects, self._layout), {}
        for interpreter in self._states.interpreters:
            for code in functions.code_named(interpreter, name):
                with suppress(UnreadableError):
                    found[code] = self._codes.name(self._codes.identify(code))
        return list(found.values())

    def method_name(self, method: int) -> MethodName | None:
        return self._codes.name_by_id(method) if method in self.runtime.ids.identities else None

    def versions(self, method: int) -> list[Version]:
        return []

    def code_map(self, method: int) -> NoReturn:
        self.require_compiler()

    def locate(self, method: int, offset: int) -> NoReturn:
        self.require_compiler()

    def require_compiler(self) -> NoReturn:
        raise RpcError(
            Code.INTERPRETER_USED, "CPython interprets its functions, so they have no addresses"
        )
