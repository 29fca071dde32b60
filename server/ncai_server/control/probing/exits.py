"""Sees traced calls return, by lasting probes at the places that they return to.

No return address is rewritten, so unwinders and `longjmp` meet nothing of ours. As in `Returns`, a
call is known by its thread and by the sp and address that it returns with, and one that never
returns is forgotten when another takes its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from ncai_server.arch import ir
from ncai_server.control.hooks import Hook
from ncai_server.control.method_choices import EXIT
from ncai_server.control.probing.actions import Action, Run
from ncai_server.control.probing.call_tables import Marks, Routes
from ncai_server.control.probing.moments import Moment, Moments
from ncai_server.control.probing.surroundings import module_of
from ncai_server.control.reports import Report
from ncai_server.control.returns import return_value
from ncai_server.control.thread import Thread
from ncai_server.symbols.dwarf.functions import Function
from ncai_server.target.module import Module
from ncai_server.values.compiling import Locus, nodes
from ncai_server.values.compiling.captures import Capture
from ncai_server.values.compiling.results import result

if TYPE_CHECKING:
    from ncai_server.control.probing.engine import Probing

# A lasting trap saves a traced call one of two stops, but it also stops those that are not traced.
_MOST_IDLE_STOPS = 64
_SHUNNED_FOR = 2.0
_FIXED_FIELDS = 32
"""The bytes of a record's header, thread pointer, sp and time."""

Describer = Callable[[bytes, int], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Callee:
    entry: int
    module: Module | None
    name: str | None = field(compare=False)
    function: Function | None = field(compare=False)


@dataclass(eq=False, slots=True)
class _Site:
    hook: Hook
    module: Module | None
    callees: set[Callee] = field(default_factory=set)
    """Those that may be entered without a stop. With none, it is a trap while it is awaited."""
    awaited: int = 0
    idle_stops: int = 0


class _Call(NamedTuple):
    site: _Site
    callee: Callee
    fields: dict[str, Any]
    began: Moment


class Exits:
    def __init__(
        self,
        probing: Probing,
        client: int,
        moments: Moments,
        report: Callable[[Thread, dict[str, Any]], Report],
    ) -> None:
        self.probing = probing
        self.client = client
        self.routes, self.marks = Routes(), Marks()
        self._program = probing.program
        self._moments = moments
        self._report = report
        self._sites: dict[int, _Site] = {}
        self._calls: dict[tuple[Thread, int], list[_Call]] = {}
        self._shunned: dict[int, float] = {}
        self._modules: set[Module] = set()
        probing.gauges.append(self._tend)

    def entered_by_trap(
        self, thread: Thread, callee: Callee, to: int, sp: int, fields: dict[str, Any], learn: bool
    ) -> None:
        """With `learn`, its next call from there needs no stop. Raises RpcError."""
        site = self._sites.get(to)
        if site is None:
            hook = self._program.hooks.add(to, self._trapped)
            site = self._sites[to] = _Site(hook, self._program.loader.known.at(to))
            self._modules.update(filter(None, [site.module]))
        self._add(thread, sp, _Call(site, callee, fields, self._moments.of_stop(thread)))
        if learn and callee not in site.callees and self._may_last(to):
            site.callees.add(callee)
            self._modules.update(filter(None, [callee.module]))
            self.probing.wish(to, site.hook, partial(self._action, site))
            self.routes.add(callee.entry, to)

    def entered_by_probe(
        self, thread: Thread, callee: Callee, to: int, sp: int, fields: dict[str, Any], at: Moment
    ) -> None:
        if site := self._sites.get(to):
            self._add(thread, sp, _Call(site, callee, fields, at))

    def returned(
        self, thread: Thread, site: _Site, sp: int, ticks: int | None
    ) -> Iterator[tuple[Callee, dict[str, Any]]]:
        """The calls that end there, with their events' fields. Tail calls end together."""
        calls = self._calls.get((thread, sp))
        if not calls or calls[0].site is not site:
            return
        del self._calls[thread, sp]
        moments = self._moments
        now = moments.of_stop(thread) if ticks is None else moments.of_record(thread, ticks)
        for call in reversed(calls):
            self._release(sp, call)
            duration = now.since(call.began, moments.clock)
            time = moments.at_least(thread, call.began.time + duration)
            yield call.callee, call.fields | {"time": time, "duration": duration}

    def forget(self, thread: Thread | None = None) -> None:
        """The calls of that thread, or of all."""
        for key in [key for key in self._calls if thread in (None, key[0])]:
            for call in self._calls.pop(key):
                self._release(key[1], call)
        for site in list(self._sites.values()):
            self._tidy(site)

    def unlearn(self) -> None:
        """The calls under way will end at traps."""
        for site in list(self._sites.values()):
            self._unlearn(site)

    def modules_changed(self) -> None:
        known = self._program.loader.known
        gone = {each for each in self._modules if known.at(each.start) is not each}
        if not gone:
            return
        self._modules -= gone
        for site in list(self._sites.values()):
            if site.module in gone or any(each.module in gone for each in site.callees):
                self._unlearn(site)
        for key, calls in list(self._calls.items()):
            if calls[0].site.module in gone:
                for call in self._calls.pop(key):
                    self._release(key[1], call)
                self._tidy(calls[0].site)

    def problems(self) -> Iterator[tuple[int, str | None, str]]:
        """The places of return that stop a thread: each with a function's name, and why."""
        for address, site in sorted(self._sites.items()):
            if site.callees:
                problem = self.probing.problem(address)
                why = f"its return is a trap, because {problem}" if problem else None
                if why := why or self.probing.shortfall(address):
                    yield from ((address, each.name, why) for each in site.callees)

    def close(self) -> None:
        """The entries' probes must be gone."""
        self.unlearn()
        self.forget()
        self.routes.close()
        self.marks.close()
        self.probing.gauges.remove(self._tend)
        self.probing.reconsider(())

    def _tend(self) -> None:
        if not self.probing.records.is_draining:
            self.marks.raise_floors()

    def _add(self, thread: Thread, sp: int, new: _Call) -> None:
        kept = []
        for old in self._calls.get((thread, sp), ()):
            if old.site is new.site and old.callee.entry != new.callee.entry:
                kept.append(old)
            else:
                self._release(sp, old)
        self._calls[thread, sp] = [*kept, new]
        new.site.awaited += 1
        self.marks.hold(sp, is_marked=new.began.ticks is not None)

    def _release(self, sp: int, call: _Call) -> None:
        """It patches nothing, as records are also delivered in the midst of that."""
        call.site.awaited -= 1
        self.marks.release(sp)

    def _may_last(self, address: int) -> bool:
        try:
            module_of(self._program, address)
        except ir.UnfitError:
            return False
        return address in self._program.sites and self._shunned.get(address, 0) < monotonic()

    def _unlearn(self, site: _Site) -> None:
        if site.callees:
            # A thread that has found the route must have made its record before the trap goes.
            self.probing.pause()
            for callee in site.callees:
                self.routes.discard(callee.entry, site.hook.address)
            self.probing.withdraw([site.hook.address], site.hook)
            self.probing.drain()
            site.callees, site.idle_stops = set(), 0
        self._tidy(site)

    def _tidy(self, site: _Site) -> None:
        if not (site.awaited or site.callees) and self._sites.get(site.hook.address) is site:
            del self._sites[site.hook.address]
            self._program.hooks.remove(site.hook)

    def _trapped(self, thread: Thread) -> list[Report]:
        self.probing.drain()
        context, reports = thread.task.context, []
        address, site = context.pc, self._sites.get(context.pc)
        if site is None:
            return []
        # A `catch` often ends with a jump to the instruction after the call that threw.
        if context.may_have_returned(self._program.sites):
            for callee, fields in self.returned(thread, site, context.sp, None):
                if callee.function:
                    fields |= return_value(self._program, thread, callee.function)
                else:
                    fields["result"] = context.unsigned_result
                reports.append(self._report(thread, fields))
        if reports or address in self.probing.probes.by_site:
            site.idle_stops = max(site.idle_stops - 1, 0)
        else:
            site.idle_stops += 1
        if site.idle_stops >= _MOST_IDLE_STOPS and site.callees:
            self._shunned[address] = monotonic() + _SHUNNED_FOR
            self._unlearn(site)
        self._tidy(site)
        return reports

    def _action(self, site: _Site) -> Action:
        address = site.hook.address
        locus = Locus(self._program.target, module_of(self._program, address), address)
        marked = self.marks.is_marked(self.probing.board, _sp(locus))
        when = ir.Choice(marked, _may_have_returned(locus), ir.FALSE)
        try:
            return Action(ir.FALSE, when, _Recorder(self, site, locus))
        except ir.UnfitError as error:
            why = f"its return stops the thread, because the result cannot be recorded: {error}"
            return Action(when, shortfall=why)


class _Recorder:
    mark = None
    drops = False

    def __init__(self, exits: Exits, site: _Site, locus: Locus) -> None:
        self._exits = exits
        self._site = site
        self.client = exits.client
        self.fields: list[ir.Field] = [ir.Word(_sp(locus)), ir.Word(ir.Clock())]
        self._offsets: dict[tuple[ir.Field, ...], int] = {}
        self._results: dict[Callee, tuple[Describer | None, int]] = {}
        """Each with its offset. Without debug information, that is of the result register."""
        for callee in site.callees:
            if not (callee.function and callee.module):
                raw = ir.Word(locus.register(locus.target.machine.abi.integer_results[0]))
                self._results[callee] = None, self._include((raw,))
            elif compiled := result(locus, callee.module, callee.function.die):
                capture = Capture(locus.target, compiled)
                self._results[callee] = (
                    capture.describer("returnValue"),
                    self._include((*capture.fields,)),
                )

    def deliver(self, run: Run) -> None:
        site, observer = self._site, self._exits.probing.observer
        words = memoryview(run.data).cast("Q")
        for at in range(0, len(words), run.stride // 8):
            if not site.awaited:
                return
            if (thread := run.thread_of(words[at + 1])) is None:
                continue
            for callee, fields in self._exits.returned(thread, site, words[at + 2], words[at + 3]):
                fields["address"], fields["thread"] = site.hook.address, thread.id
                describe, offset = self._results.get(callee, (None, 0))
                if describe:
                    fields["returnValue"] = describe(run.data, 8 * at + offset)
                elif offset:
                    fields["result"] = words[at + offset // 8]
                observer.report_recorded(EXIT, self.client, fields)

    def dropped(self, count: int) -> None:
        raise AssertionError("it waits for room")

    def _include(self, fields: tuple[ir.Field, ...]) -> int:
        if fields not in self._offsets:
            self._offsets[fields] = _FIXED_FIELDS + sum(each.size for each in self.fields[2:])
            self.fields += fields
        return self._offsets[fields]


def _sp(locus: Locus) -> ir.Node:
    return locus.register(locus.target.machine.frames.sp)


def _may_have_returned(locus: Locus) -> ir.Node:
    """As `Context.may_have_returned`."""
    abi = locus.target.machine.frames
    if abi.link is None:
        used: ir.Node = ir.Load(nodes.add(_sp(locus), abi.just_called.saved[abi.pc]), 8, False)
    else:
        used = locus.register(abi.link)
    bits = min(abi.signed_above, default=64)
    differing = nodes.extend(ir.Binary("xor", used, ir.Const(locus.address)), bits, signed=False)
    return ir.Binary("eq", differing, ir.FALSE)
