"""What values need of the program that they are in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

from ncai_protocol.errors import Code, RpcError
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.operations import Ops
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.unwind import expressions
from ncai_server.values.c_types import builtins_of
from ncai_server.values.catalogue import Catalogue

if TYPE_CHECKING:
    from ncai_server.runtimes import Runtime
    from ncai_server.values.call_sites import Calls
    from ncai_server.values.locations import Site
    from ncai_server.values.names import Names
    from ncai_server.values.python import Python

Writer = Callable[[int, bytes], None]

_MOST_PLACES = 4096


class Loading(Protocol):
    """Knows whether the list of modules may have changed, and brings it up to date."""

    def current(self) -> Modules: ...
    def complete(self) -> Modules: ...
    def module_at(self, address: int) -> Module | None: ...


class NoValue(RpcError):
    """The value cannot be known here. `why` is for a variable's `unavailable`."""

    def __init__(self, why: str) -> None:
        super().__init__(Code.NOT_AVAILABLE, f"the value is not available: {why}")
        self.why = why


class Unreadable(RpcError):
    def __init__(self, address: int, loss: str | None = None) -> None:
        super().__init__(Code.INVALID_ADDRESS, f"address {address:#x} {loss or 'is not mapped'}")
        self.why = self.message


UNKNOWABLE = (NoValue, Unreadable)
"""What reading a value can raise through no fault of the reader's."""


def reason(error: RpcError) -> str:
    """For a variable's `unavailable`."""
    return error.why if isinstance(error, UNKNOWABLE) else error.message


class Target:
    """Without a `writer`, as for a core file, nothing can be assigned."""

    def __init__(
        self, modules: Modules, writer: Writer | None = None, loading: Loading | None = None
    ) -> None:
        self.modules = modules
        self.machine = modules.view.machine
        self.word_size = self.machine.arch.word_size
        self.byte_order = self.machine.arch.byte_order
        self.address_mask = (1 << 8 * self.word_size) - 1
        self.builtins = builtins_of(self.machine)
        self.read_some = modules.view.read
        """As many of the bytes as are mapped."""
        if untagged := self.machine.untagged:
            self.read_some = lambda address, size: modules.view.read(untagged(address), size)
        self.loss_at: Callable[[int], str | None] = lambda address: None
        """What became of memory that the program had, and that cannot be read."""
        self.runtimes: Iterable[Runtime] = ()
        self._python: tuple[object, Python | None] = (None, None)
        self._writer = writer
        self._loading = loading
        self._loaded = modules.in_search_order
        self._generation = modules.generation
        self.catalogue = Catalogue(modules)
        # What other modules here have worked out, which holds while the same code is loaded.
        self.names: dict[tuple[int | None, Die | None], Names] = {}
        self.sites: dict[tuple[Module, int | None], Site] = {}
        self.calls: dict[Die, Calls] = {}
        self.blocks: dict[Module, Callable[[int], int]] = {}

    @property
    def python(self) -> Python | None:
        """What reads Python objects, if the program has an interpreter."""
        loaded = self.modules.in_search_order
        if self._python[0] is not loaded:
            found, reader = [each for each in self.runtimes if each.name == "cpython"], None
            if found:
                # Imported late, so that a tracer pays only for the runtimes that it meets.
                from ncai_server.values.python import Python

                reader = Python(self, found)
            self._python = loaded, reader
        return self._python[1]

    def one_look(self) -> AbstractContextManager[None]:
        """For describing many values: what they share, such as classes, is read only once."""
        return python.one_look() if (python := self.python) else nullcontext()

    def check_caches(self, outdated: bool = False) -> None:
        loaded = self.modules.in_search_order
        changed = loaded is not self._loaded and loaded != self._loaded
        changed |= self._generation != self.modules.generation
        if outdated or changed or len(self.names) > _MOST_PLACES:
            for names in self.names.values():
                names.meanings.clear()
                names.types.clear()
            for cache in (self.names, self.sites, self.calls, self.blocks):
                cache.clear()
            self.catalogue.forget_unloaded()
        self._loaded, self._generation = loaded, self.modules.generation

    def refresh(self) -> None:
        if self._loading:
            (self._loading.complete if self.modules.jit else self._loading.current)()
            self.check_caches()

    def finds_a_jit(self) -> bool:
        """For a name that nothing has: whether there are now further modules to search."""
        if self._loading is None or self.modules.jit or not self.modules.find_jits():
            return False
        self.refresh()
        return True

    def is_loaded(self, module: Module) -> bool:
        return self._loading is None or self._loading.module_at(module.start) is module

    def member_address(self, ops: Ops, address: int) -> int:
        """Runs the expression that finds a virtual base in the object at that address."""
        try:
            return expressions.compute(ops, _Reading(self), address)
        except expressions.Unavailable as error:
            raise NoValue(str(error)) from None

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise self.unreadable(address + len(data))
        return data

    def unreadable(self, address: int) -> Unreadable:
        return Unreadable(address, self.loss_at(address))

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.word_size), self.byte_order)

    def write(self, address: int, data: bytes) -> None:
        if self._writer is None:
            raise RpcError(Code.ACCESS_DENIED, "this target is read-only")
        self._writer(self.machine.bare(address), data)


class _Reading(expressions.Context):
    def __init__(self, target: Target) -> None:
        self._target = target
        self.arch = target.machine.arch

    def read(self, address: int, size: int) -> bytes:
        return self._target.read_some(address, size)
