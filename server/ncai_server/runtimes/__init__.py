"""Managed runtimes, read from outside. Nothing here changes a target or runs code in it."""

from collections.abc import Iterator

from ncai_server.runtimes.interface import Inspection, Runtime
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules

__all__ = ["Inspection", "Runtime", "Runtimes"]


class Runtimes:
    """Those among a program's modules, as last seen."""

    def __init__(self, modules: Modules, method_ids: Iterator[int]) -> None:
        self._modules = modules
        self._method_ids = method_ids
        self._known: dict[Module, Runtime | None] = {}

    def __iter__(self) -> Iterator[Runtime]:
        known = self._known
        self._known = {m: known[m] if m in known else self._recognise(m) for m in self._modules}
        return filter(None, self._known.values())

    def inspect(self) -> list[Inspection]:
        return [runtime.inspect() for runtime in self]

    def _recognise(self, module: Module) -> Runtime | None:
        # Imported late, so that a tracer pays only for the runtimes that it meets.
        if module.name.startswith("libjvm.so"):
            from ncai_server.runtimes.hotspot.runtime import HotSpot

            return HotSpot(self._modules.view, module, self._method_ids)
        return None
