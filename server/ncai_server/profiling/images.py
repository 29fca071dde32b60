"""What a sampled process's JITs have registered. Nothing stops it, so no change is ever heard."""

from time import monotonic

from ncai_server.target.module import Module
from ncai_server.target.modules import Modules

_REST = 10
"""Reading a long list may take a tenth of the time."""


class Images:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._is_stale = True
        self._rests_until = 0.0

    def look_again(self) -> None:
        self._is_stale = monotonic() >= self._rests_until

    def at(self, address: int) -> Module | None:
        """For code that is in no file."""
        jit = self._modules.find_jits()
        found = jit.at(address) if jit else None
        if found or not (jit and self._is_stale):
            return found
        start = monotonic()
        jit.read_lists()
        for module in jit.changes().unloaded:
            module.close()
        self._is_stale, self._rests_until = False, start + _REST * (monotonic() - start)
        return jit.at(address)
