"""Managed runtimes, read from outside. Nothing here changes a target or runs code in it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ncai_server.runtimes.interface import Inspection, Runtime
from ncai_server.symbols.elf import PF_W
from ncai_server.target.identity import Identity
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.unwind.generated import Interpreter, Listing

if TYPE_CHECKING:
    from ncai_server.runtimes.perf_maps.file import PerfMap

__all__ = ["Inspection", "Runtime", "Runtimes"]

_PT_INTERP = 3
_RUNTIME_DATA = 64 << 10
"""CPython or .NET may be linked into any file, but has more initialised data than this."""


class Runtimes:
    """Those among a program's modules, as last seen."""

    def __init__(
        self, modules: Modules, method_ids: Iterator[int], identify: Callable[[], Identity]
    ) -> None:
        self._identify = identify
        self._perf_map: PerfMap | None = None
        self._modules = modules
        self._method_ids = method_ids
        self._known: dict[Module, Runtime | None] = {}
        self._searched: list[Module] | None = None
        self._present: list[Runtime] = []

    def __iter__(self) -> Iterator[Runtime]:
        # Every step asks, and a program may have hundreds of modules.
        if self._searched is not self._modules.in_search_order:
            present = {module: self._in(module) for module in self._modules}
            for module, runtime in self._known.items():
                if runtime and module not in present:
                    runtime.close()
            self._known, self._searched = present, self._modules.in_search_order
            self._present = list(filter(None, present.values()))
        return iter(self._present)

    def inspect(self) -> list[Inspection]:
        return [runtime.inspect() for runtime in self]

    def interpreters(self, module: Module | None) -> list[Interpreter]:
        """The one in that module, or all."""
        runtimes = self if module is None else filter(None, [self._in(module)])
        return [found for runtime in runtimes if (found := runtime.interpreter())]

    def listing(self) -> Listing:
        """As of now, for code that is in no module and that no runtime names."""
        from ncai_server.runtimes.labels import Labels
        from ncai_server.runtimes.perf_maps.file import PerfMap

        if self._perf_map is None:
            self._perf_map = PerfMap(self._identify)
        self._perf_map.refresh()
        return Labels(self._modules, self._perf_map)

    def close(self) -> None:
        if self._perf_map:
            self._perf_map.close()
        for runtime in filter(None, self._known.values()):
            runtime.close()
        self._known, self._searched = {}, None

    def _in(self, module: Module) -> Runtime | None:
        if module not in self._known:
            self._known[module] = self._recognise(module)
        return self._known[module]

    def _recognise(self, module: Module) -> Runtime | None:
        # Imported late, so that a tracer pays only for the runtimes that it meets.
        if module.name.startswith("libjvm.so"):
            from ncai_server.runtimes.hotspot.runtime import HotSpot

            return HotSpot(self._modules.view, module, self._method_ids)
        data = sum(each.file_size for each in module.segments if each.flags & PF_W)
        if module.name == "libcoreclr.so" or (data >= _RUNTIME_DATA and _is_single_file(module)):
            from ncai_server.runtimes.coreclr.runtime import CoreClr

            return CoreClr(self._modules.view, module, self._method_ids)
        if data >= _RUNTIME_DATA:
            from ncai_server.runtimes.cpython import state_in

            if address := state_in(module):
                from ncai_server.runtimes.cpython.runtime import CPython

                return CPython(self._modules.view, module, address, self._method_ids)
        return None


def _is_single_file(module: Module) -> bool:
    """A self-contained .NET program that is published as one file has the runtime linked in."""
    is_python = b".PyRuntime" in module.named_sections  # Its first dump should not wait for this.
    is_program = module.segment(_PT_INTERP) is not None
    return is_program and not is_python and bool(module.symbols.exported(b"DotNetRuntimeInfo"))
