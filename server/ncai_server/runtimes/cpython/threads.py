"""Which threads are Python's, and what `threading` calls them."""

from contextlib import suppress
from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.cpython.code import sendable
from ncai_server.runtimes.cpython.layout import Layout
from ncai_server.runtimes.cpython.objects import Objects
from ncai_server.runtimes.cpython.states import State, States
from ncai_server.runtimes.interface import BusyError, ThreadObject, ThreadRole, UnreadableError

_LONGEST_NAME = 1024
# In glibc's `struct pthread` the id is followed by the head of the robust list, which has a
# constant in it. That tells it from another library's.
_TID = {"x86_64": 0x2D0, "aarch64": 0xD0}
_TID_TO_CONSTANT, _CONSTANT = 24, -32


class Threads:
    def __init__(self, objects: Objects, layout: Layout, states: States, met: set[int]) -> None:
        """`met` has the idents that the session has been told."""
        self._objects = objects
        self._memory = objects.memory
        self._at = layout
        self._states = states
        self._met = met
        self._registries: dict[int, dict[int, int]] = {}

    def roles(self, kernel_names: dict[int, str]) -> dict[int, ThreadRole]:
        roles = {}
        for inner_id in kernel_names.keys() & self._by_id.keys():
            try:
                found = self._object(inner_id)
            except UnreadableError as error:
                roles[inner_id] = ThreadRole("managed", BusyError(error.message))
            else:
                name = found.name if found else kernel_names[inner_id]
                roles[inner_id] = ThreadRole("managed", name)
        return roles

    def object_of(self, inner_id: int) -> ThreadObject | None:
        if found := self._object(inner_id):
            self._met.add(found.id)
        return found

    def running(self, ident: int) -> int | None:
        for inner_id, states in self._by_id.items():
            if any(state.ident == ident for state in states):
                return inner_id
        if ident in self._met:
            raise RpcError(Code.THREAD_NOT_ALIVE, f"Python's thread {ident} has ended")
        return None

    def inner_id(self, state: State) -> int:
        """Zero if it is not known."""
        # 3.10 does not record it, and early releases of 3.11 keep the parent's after a fork.
        if self._at.minor <= 11:
            with suppress(UnreadableError):
                field = state.ident + _TID[self._memory.view.machine.arch.name]
                if self._objects.signed(field + _TID_TO_CONSTANT) == _CONSTANT:
                    return self._memory.int32(field)
        if not self._at.native_thread_id:
            with suppress(UnreadableError):
                thread = self._registry(state.interpreter).get(state.ident)
                if thread and (number := self._objects.attribute(thread, "_native_id")):
                    return self._objects.integer(number)
        return state.native_id

    @cached_property
    def _by_id(self) -> dict[int, list[State]]:
        found: dict[int, list[State]] = {}
        for state in self._states.all:
            found.setdefault(self.inner_id(state), []).append(state)
        if self._states.problem:
            raise self._states.problem
        return found

    def _object(self, inner_id: int) -> ThreadObject | None:
        objects = self._objects
        for state in self._by_id.get(inner_id, ()):
            thread = self._registry(state.interpreter).get(state.ident)
            if thread and (name := objects.attribute(thread, "_name")):
                return ThreadObject(
                    thread, state.ident, sendable(objects.text(name, _LONGEST_NAME))
                )
        return None

    def _registry(self, interpreter: int) -> dict[int, int]:
        """`threading._active`. It is empty if the program has not imported that."""
        if interpreter not in self._registries:
            objects, modules = self._objects, self._memory.word(interpreter + self._at.modules)
            module = modules and objects.item(modules, "threading")
            active = module and objects.attribute(module, "_active")
            # Shutting down sets a module's globals to None.
            threads = (
                objects.items(active) if active and objects.type_name(active) == "dict" else ()
            )
            self._registries[interpreter] = {objects.integer(key): each for key, each in threads}
        return self._registries[interpreter]
