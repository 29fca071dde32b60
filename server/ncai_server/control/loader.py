"""Keeps the list of modules current."""

import mmap
from collections.abc import Callable

from ncai_server.control.hooks import Hook, Hooks
from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread
from ncai_server.patching.sites import Sites
from ncai_server.target.module import Module
from ncai_server.target.modules import Changes, Modules


class Loader:
    """The loader's hook is a trap, so it is set only once something must hear of a change at once.

    Until then the memory map is read again for each question.
    """

    def __init__(
        self,
        modules: Modules,
        sites: Sites,
        hooks: Hooks,
        changed: Callable[[Changes, Thread | None], list[Report]],
    ) -> None:
        self._modules = modules
        self._sites = sites
        self._hooks = hooks
        self._changed = changed
        self._hook: Hook | None = None
        self.wanted = False

    @property
    def known(self) -> Modules:
        """As last seen."""
        return self._modules

    def current(self) -> Modules:
        if not self._hook:
            self.refresh(None)
        return self._modules

    def module_at(self, address: int) -> Module | None:
        module = self._modules.at(address)
        if self._hook or (module and module.is_still_mapped()):
            return module
        return self.current().at(address)

    def watch(self) -> None:
        self.wanted = True
        if not self._hook and (address := self.current().loader_hook()):
            self._hook = self._hooks.add(address, self._on_hook)
            self.refresh(None)

    def refresh(self, thread: Thread | None) -> list[Report]:
        changes = self._modules.refresh()
        for module in changes.unloaded:
            self._sites.forget(module.start, module.end + -module.end % mmap.PAGESIZE)
        return self._changed(changes, thread) if changes.loaded or changes.unloaded else []

    def _on_hook(self, thread: Thread) -> list[Report]:
        return [] if self._modules.loader_is_busy() else self.refresh(thread)
