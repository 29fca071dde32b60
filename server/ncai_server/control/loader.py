"""Keeps the list of modules current."""

import mmap
from collections.abc import Callable
from functools import partial

from ncai_server.control.hooks import Hook, Hooks
from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread
from ncai_server.patching.sites import Sites
from ncai_server.target.module import Module
from ncai_server.target.modules import Changes, Modules


class Loader:
    """The loader's hook is a trap, so it is set only once something must hear of a change at once.

    Until then the memory map is read again for each question. The same goes for the hooks and
    the lists of JITs, which are not even looked for until a question may be about their code.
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
        self._jit_hooks: dict[tuple[int, Module], Hook] = {}
        self.wanted = False

    @property
    def known(self) -> Modules:
        """As last seen."""
        return self._modules

    def current(self) -> Modules:
        if not self._hook:
            self.refresh(None)
        return self._modules

    def complete(self) -> Modules:
        """With the images of JITs."""
        self.current()
        self._read_jits()
        return self._modules

    def module_at(self, address: int) -> Module | None:
        module = self._modules.at(address)
        if module and (self._hook or module.generated or module.is_still_mapped()):
            return module
        if module := self.current().at(address):
            return module
        return self._modules.at(address) if self._read_jits() else None

    def watch(self) -> None:
        self.wanted = True
        if not self._hook and (address := self.current().loader_hook()):
            self._hook = self._hooks.add(address, self._on_hook)
            self.refresh(None)

    def guarded(self) -> Modules:
        """For placing traps: a JIT that frees their code from now on is heard."""
        if self.current().find_jits():
            self.watch()
        self._read_jits()
        return self._modules

    def refresh(self, thread: Thread | None) -> list[Report]:
        changes = self._modules.refresh()
        for module in changes.unloaded:
            self._sites.forget(module.start, module.end + -module.end % mmap.PAGESIZE)
        if self.wanted and (jit := self._modules.find_jits()):
            self._hook_jits(jit.announcers)
            jit.follow()
            jit.read_lists()
        return self._publish(changes, thread)

    def _read_jits(self) -> bool:
        """Returns whether there are any."""
        if jit := self._modules.find_jits():
            jit.read_lists()
            self._publish(Changes([], []), None)
        return jit is not None

    def _hook_jits(self, announcers: dict[int, Module]) -> None:
        for key in self._jit_hooks.keys() - announcers.items():
            self._hooks.remove(self._jit_hooks.pop(key))
        for key in announcers.items() - self._jit_hooks.keys():
            self._jit_hooks[key] = self._hooks.add(key[0], partial(self._on_jit_hook, key[0]))

    def _on_jit_hook(self, address: int, thread: Thread) -> list[Report]:
        assert self._modules.jit
        self._modules.jit.announce(address)
        return self._publish(Changes([], []), thread)

    def _publish(self, files: Changes, thread: Thread | None) -> list[Report]:
        """Those changes, and any that JITs have made."""
        images = self._modules.jit_changes()
        for module in images.unloaded:
            for code in module.code:
                self._sites.evict(code.address, code.address + code.size, module.still_has)
            module.close()
        changes = Changes(files.loaded + images.loaded, files.unloaded + images.unloaded)
        return self._changed(changes, thread) if changes.loaded or changes.unloaded else []

    def _on_hook(self, thread: Thread) -> list[Report]:
        return [] if self._modules.loader_is_busy() else self.refresh(thread)
