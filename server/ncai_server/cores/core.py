"""A process in a core file, with all that the layers above read it through."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count

from ncai_server.cores.file import CoreFile
from ncai_server.cores.files import Places
from ncai_server.cores.layout import Layout
from ncai_server.cores.memory import Memory
from ncai_server.cores.notes import read_notes
from ncai_server.cores.threads import CoreThread
from ncai_server.cores.view import CoreView
from ncai_server.runtimes import Runtimes
from ncai_server.stacks import Stack
from ncai_server.target.identity import Identity
from ncai_server.target.module import Module
from ncai_server.target.modules import Modules
from ncai_server.text import decode
from ncai_server.unwind.spots import Survey
from ncai_server.values.target import Target

_MOST_PROBLEMS = 100


class Loaded:
    """Modules that never change."""

    def __init__(self, modules: Modules) -> None:
        self.known = modules
        self._is_complete = False

    def current(self) -> Modules:
        return self.known

    def complete(self) -> Modules:
        if not self._is_complete and (jit := self.known.find_jits()):
            jit.read_lists()
            self.known.jit_changes()
        self._is_complete = True
        return self.known

    def module_at(self, address: int) -> Module | None:
        return self.known.at(address) or self.complete().at(address)


class Core:
    def __init__(
        self,
        path: bytes,
        executable: bytes | None,
        sysroot: bytes | None,
        warn: Callable[[str], None],
        opened: ExitStack,
    ) -> None:
        self._tell = warn
        self.file = file = CoreFile(path, opened)
        self.notes = notes = read_notes(file)
        self.places = Places(file, executable, sysroot)
        self.memory = Memory(file)
        self.layout = Layout(self.memory, notes, self.places)
        self.view = CoreView(self.memory, self.layout, self.places)
        modules = Modules(self.view, count(1), self._warn)
        modules.refresh()
        opened.callback(modules.close)
        self.loader = Loaded(modules)
        self.runtimes = Runtimes(modules, count(1), self._identify)
        opened.callback(self.runtimes.close)
        self.target = Target(modules, loading=self.loader)
        self.target.runtimes = self.runtimes
        self.target.loss_at = self.memory.loss_at
        self.threads: dict[int, CoreThread] = {}
        for each in notes.threads:
            # QEMU's debug stub knows no ids, and gcore then writes zeros.
            each.id = each.id or len(self.threads) + 1
            self.threads.setdefault(each.id, CoreThread(file, each))
        self.pid = notes.pid or next(iter(self.threads), 1)
        self.truncated = file.size < file.full_size
        self.survey = self._new_survey()

    def stack_of(self, thread: CoreThread) -> Stack:
        thread.stack = thread.stack or Stack(self.survey, thread, 0)
        return thread.stack

    def forget_stacks(self) -> None:
        self.survey = self._new_survey()
        for thread in self.threads.values():
            thread.stack = None

    def problems(self) -> list[str]:
        """What is missing, or could not be checked, as sentences for the user."""
        found = self._losses()
        mapped = self.layout.files.items()
        runs = {region.start for region in self.view.regions() if region.executable}
        modules = [
            file for at, file in mapped if file.is_module or (at.start in runs and file.loads)
        ]
        modules = list(dict.fromkeys((*self.layout.unplaced, *modules)))
        for file in modules:
            if file.problem:
                remedy = "executable" if file is self.layout.program else "sysroot"
                found.append(f"{file.problem}; give the right `{remedy}`")
        unverified = [file for file in modules if file.home and not file.is_verified]
        for is_known, check in ((True, "only their layout was"), (False, "only their CPU was")):
            if paths := [decode(file.path) for file in unverified if file.is_module == is_known]:
                found.append(
                    f"the core has no build id for these files, so {check} checked: "
                    + ", ".join(paths[:_MOST_PROBLEMS])
                )
        if len(found) > _MOST_PROBLEMS:
            found[_MOST_PROBLEMS:] = [f"there are {len(found) - _MOST_PROBLEMS} more problems"]
        return found

    def _new_survey(self) -> Survey:
        runtimes = self.runtimes
        return Survey(
            self.view,
            self.loader.module_at,
            runtimes.inspect,
            runtimes.interpreters,
            runtimes.listing,
        )

    def _identify(self) -> Identity:
        author, claimed = self.file.status.st_uid, self.notes.uid
        # Whoever wrote the core chose its notes, and must not get another user's files by them.
        users = frozenset({0, author, claimed if author in (0, os.geteuid()) else author})
        return Identity(self.places.roots[0], self.pid, users, dumped=self.file.status.st_mtime)

    def _warn(self, message: str) -> None:
        """A module's lack of a file is among the `problems` already."""
        files = (file for file in set(self.layout.files.values()) if file.is_module)
        if not any(message.startswith(f"{decode(f.path)} ") and f.problem for f in files):
            self._tell(message)

    def _losses(self) -> list[str]:
        file, found = self.file, []
        if self.truncated:
            cut = [load for load in self.memory.loads if load.dumped]
            cut = [load for load in cut if load.offset + load.dumped > file.size]
            text = f"the core is truncated: it has {file.size:,} of {file.full_size:,} bytes"
            if cut:
                first = cut[0].start + max(0, file.size - cut[0].offset)
                text += f", and lacks the memory from {first:#x} on"
            found.append(text)
        if not self.threads:
            found.append("the core has no notes on its threads, so no registers, stacks or pid")
        elif file.lacks_notes:
            found.append("the core's notes break off, so some threads may be missing")
        return found
