""".NET's signals, hooks and vetoes, and its compiled code as breakpoints see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from os.path import dirname
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ncai_server.linux.signals import SignalInfo
from ncai_server.runtimes.coreclr import faults, notices, points
from ncai_server.runtimes.coreclr.announcements import Owners
from ncai_server.runtimes.coreclr.compiled import Compiled
from ncai_server.runtimes.coreclr.course import CoreClrCourse
from ncai_server.runtimes.coreclr.dac import ManagedThread, Tier
from ncai_server.runtimes.coreclr.methods import Loaded, Method
from ncai_server.runtimes.coreclr.territory import Territory
from ncai_server.runtimes.interface import UnreadableError, Version
from ncai_server.runtimes.steering import (
    ENTRY,
    Change,
    Course,
    Found,
    Point,
    Steering,
    Unit,
    Verdict,
    Wanted,
)
from ncai_server.target.view import read_word

if TYPE_CHECKING:
    from ncai_server.runtimes.coreclr.runtime import CoreClr, Look

_SOURCES = (".cs", ".fs", ".fsx", ".vb", ".razor", ".cshtml")
_FRAMEWORK = ("System.", "Microsoft.", "mscorlib.", "netstandard.", "WindowsBase.")
_COMPILER = b"/libclrjit.so"
_MAP_TRUSTED_FOR = 1.0
"""Seconds. An assembly may be unloaded, and a native library take its place."""
_MOST_PLACES_KEPT = 256
_MOST_PROBLEMS = 3
_INLINED = (
    "optimised code may have it inlined, and does not stop there; a debug build or"
    " MethodImplOptions.NoInlining prevents that"
)
_POLLED = "this build of .NET is polled for new code, so the first calls of that may be missed"


class CoreClrSteering(Steering):
    throws_from_faults = True

    def __init__(self, runtime: CoreClr) -> None:
        self._runtime = runtime
        self._course = CoreClrCourse(runtime, self)
        self._owners = Owners(runtime)
        self._homes: WeakKeyDictionary[Loaded, dict[Wanted, points.Homes]] = WeakKeyDictionary()
        self._news: dict[Wanted, bool] = {}
        self._bodiless: dict[Wanted, str] = {}
        """Why the program's own method of that name has no IL."""
        self._territory: Territory | None = None
        self._surveyed = 0.0

    @cached_property
    def notices(self) -> notices.Notices:
        return notices.find(self._runtime.view, self._runtime.module)

    @cached_property
    def _activation(self) -> int:
        return faults.activation(region.path for region in self._runtime.view.regions())

    def generates(self, address: int) -> bool:
        # Reading the memory map would cost more than the rest of a signal or a single step.
        is_recent = monotonic() - self._surveyed < _MAP_TRUSTED_FOR
        if self._territory and is_recent and self._territory.may_have(address):
            return True
        self._territory, self._surveyed = self._runtime.inspect().territory, monotonic()
        return self._territory.may_have(address)

    def course(self) -> Course:
        return self._course

    def judge(self, info: SignalInfo, pc: int, sp: int, inner_pid: int) -> Verdict | None:
        if faults.is_activation(info, self._activation, inner_pid):
            return Verdict.INTERNAL
        if info.number not in faults.HANDLED or info.code <= 0:
            return None
        caller = read_word(self._runtime.view, sp) if pc in self._runtime.module else None
        internal = faults.is_exception(info, pc, caller, self.generates)
        return Verdict.INTERNAL if internal else Verdict.FATAL

    def hint(self, function: str) -> str | None:
        is_bare = function.isidentifier() and function[0].isupper()
        return f"a .NET method needs its class, as in Class.{function}" if is_bare else None

    def urgent_signals(self) -> Collection[int]:
        return (self._activation,)

    def veto(self, pc: int, sp: int, inner_id: int, leaving: bool) -> str | None:
        thread = self._thread(inner_id)
        if self.generates(pc) or (thread and thread.cooperative):
            return (
                "it is running .NET code, whose frames and registers the collector must be able to"
                " find; stop it in a native function"
            )
        if leaving and pc in self._runtime.module:
            return "it is inside .NET, which keeps a record of its state; stop it in your own code"
        return None

    def standing(self, sp: int, inner_id: int) -> Hashable:
        thread = self._thread(inner_id)
        return (thread.cooperative, thread.frame) if thread else (False, 0)

    def understands(self, wanted: Wanted) -> bool:
        if wanted.file is not None:
            return wanted.file.endswith(_SOURCES)
        name = wanted.function or ""
        return "." in name and "::" not in name

    def hooks(self) -> dict[int, Change]:
        return dict.fromkeys(self.notices.compiled, Change.ANNOUNCED)

    def why_pending(self, wanted: Wanted, name: str, known: bool) -> str:
        if known:
            why = f"{name} has no code yet, and gets it at its first call, unless that is inlined"
        elif "(" in (wanted.function or ""):
            return f"{name} has a signature; leave that out, and every overload stops"
        elif wanted in self._bodiless:
            return self._bodiless[wanted]
        elif not any(map(self._is_own, self._homes)):
            why = f"{name} waits for the program's assemblies, which are not loaded yet"
        elif wanted.line is None:
            why = f"no assembly had a body for {name} when it was looked for"
        else:
            why = f"no assembly's portable PDB had code for {name} when it was looked for"
            why = "; ".join([why, *islice(self._pdb_problems(), _MOST_PROBLEMS)])
        return why if self.notices.compiled else f"{why}; {_POLLED}"

    def news(self) -> Mapping[Wanted, bool]:
        news, self._news = self._news, {}
        return news

    def why_blind(self) -> str:
        return "it merges the lines of an optimised assembly, which a debug build prevents"

    def announced(
        self, hook: int, register: Callable[[str], int], places: Sequence[Wanted]
    ) -> int | None:
        site = self.notices.compiled[hook]
        if not places or not (owner := self._owners.of(register(site.method))):
            return None
        module, token = owner
        homes = [self._homes_in(module, wanted) for wanted in places]
        return register(site.code) if any(token in each for each in homes) else None

    def units(self) -> None:
        return None

    def is_intact(self, unit: Unit, current: bool) -> bool:
        if not points.is_there(self._runtime.view, unit):
            return False
        if current:
            look = self._runtime.inspect()
            with suppress(UnreadableError):
                if compiled := look.code.compiled_at(unit.address):
                    return not any(
                        version.address == unit.address and is_superseded
                        for _, version, _, is_superseded in _ranked(look, compiled.method)
                    )
        return True

    def search(self, wanted: Wanted) -> list[Found] | None:
        look = self._runtime.inspect()
        try:
            modules = list(look.methods.modules())
        except UnreadableError:
            # It loads its compiler before it runs any code.
            if any(each.path.endswith(_COMPILER) for each in self._runtime.view.regions()):
                raise
            return None
        methods = [
            look.methods.defined(module, token)
            for module in modules
            for token in self._homes_in(module, wanted)
        ]
        found = [each for method in methods for each in self._find(look, method, wanted)]
        return found if methods else None

    def examine(self, addresses: Sequence[int], wanted: Wanted) -> list[Found]:
        """With the other compilations of their methods, whose ranks have changed."""
        look = self._runtime.inspect()
        methods = {each.method for each in map(look.code.compiled_at, addresses) if each}
        own = (m for m in methods if m.assembly and m.token in self._homes_in(m.module, wanted))
        return [each for method in own for each in self._find(look, method, wanted)]

    def identify(self, address: int) -> tuple[Found, Wanted | None] | None:
        if not (compiled := self._runtime.inspect().code.compiled_at(address)):
            return None
        method, call = compiled.method, compiled.call_at(address)
        unit = points.unit_of(self._runtime.view, compiled)
        found = Found(unit, method.function, [Point(address, call.file, call.line, 0)], 0, False)
        is_recorded = any(each.address == address for each in compiled.mappings())
        offset = ENTRY if address == unit.address else call.offset if is_recorded else None
        if offset is None or not method.assembly:
            return found, None
        return found, Wanted(method.function, signature=method.name.signature, offset=offset)

    def _pdb_problems(self) -> Iterator[str]:
        """Of the assemblies that were searched. The framework comes without PDBs."""
        for module in filter(self._is_own, self._homes):
            if module.assembly and (problem := module.assembly.pdb_problem):
                yield problem

    def _is_own(self, module: Loaded) -> bool:
        """Whether it is the program's. A self-contained one has the framework in its folder."""
        folder = dirname(module.facts.path)
        is_beside = folder in (dirname(self._runtime.module.path), "")
        is_bundled = is_beside and (module.name or "").startswith(_FRAMEWORK)
        return not is_bundled and "/shared/Microsoft." not in folder

    def _thread(self, inner_id: int) -> ManagedThread | None:
        with suppress(UnreadableError):
            threads = self._runtime.inspect().dac.threads()
            return next((each for each in threads if each.os_id == inner_id), None)
        return None

    def _homes_in(self, module: Loaded, wanted: Wanted) -> points.Homes:
        known = self._homes.setdefault(module, {})
        if wanted not in known:
            if len(known) >= _MOST_PLACES_KEPT:
                known.clear()
            known[wanted] = points.homes(module.assembly, wanted) if module.assembly else {}
            if known[wanted]:
                self._news[wanted] = True
            elif module.assembly and self._is_own(module):
                self._news.setdefault(wanted, False)
                if why := points.why_bodiless(module.assembly, wanted):
                    self._bodiless[wanted] = why
        return known[wanted]

    def _find(self, look: Look, method: Method, wanted: Wanted) -> Iterator[Found]:
        assert method.assembly
        assert method.token
        place, is_entry = (
            self._homes_in(method.module, wanted)[method.token],
            points.is_entry(wanted),
        )
        for compiled, version, rank, is_superseded in _ranked(look, method):
            # A call that is under way may yet get to a line of old code, but not to its entry.
            if is_entry and is_superseded:
                continue
            if (found := points.within(compiled, version, wanted, place)) is None:
                continue
            notes = []
            if place and place.line != wanted.line:
                notes.append(f"moved from line {wanted.line} to the statement at line {place.line}")
            if version.tier != Tier.MINIMAL and method.assembly.may_be_inlined(method.token):
                notes.append(_INLINED)
            if not self.notices.compiled:
                notes.append(_POLLED)
            unit = points.unit_of(self._runtime.view, compiled)
            yield Found(unit, method.function, found, rank, is_entry, tuple(notes))


def _ranked(look: Look, method: Method) -> Iterator[tuple[Compiled, Version, int, bool]]:
    """Each compilation, its rank, and whether new calls have left it for good.

    The latest of each instantiation ranks highest: calls go there as soon as it is announced.
    """
    by_desc: dict[int, list[tuple[Compiled, Version]]] = {}
    for compiled, version in look.code.versions(method):
        by_desc.setdefault(compiled.code.method, []).append((compiled, version))
    for desc, versions in by_desc.items():
        # A profiler may go back to IL that it has replaced.
        is_final, is_superseded = look.dac.method(desc).il_versions <= 1, False
        for age, (compiled, version) in enumerate(reversed(versions)):
            yield compiled, version, -age, is_superseded
            is_superseded |= is_final and version.current
