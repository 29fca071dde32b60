"""Records the entries of traced functions, and so begins the wait for their returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ncai_server.arch import ir
from ncai_server.arch.machine import Flow
from ncai_server.control import placement
from ncai_server.control.method_choices import ENTRY, EXIT, Choice
from ncai_server.control.probing.actions import Action, Run, UncompiledError
from ncai_server.control.probing.exits import Callee, Describer, Exits
from ncai_server.control.probing.moments import Moments
from ncai_server.control.probing.surroundings import function_at, module_of
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.thread import Thread
from ncai_server.stacks.positions import positions_of
from ncai_server.target.module import Module
from ncai_server.unwind.spots import spot_in_module
from ncai_server.values import compiling
from ncai_server.values.compiling import Compiled, Locus
from ncai_server.values.compiling.captures import Capture

if TYPE_CHECKING:
    from ncai_server.control.probing.engine import Probing


class ProbedCalls:
    """What one client's choice of calls has of probes, in one program."""

    def __init__(
        self, probing: Probing, client: int, report: Callable[[Thread, dict[str, Any]], Report]
    ) -> None:
        self.probing = probing
        self.moments = Moments(probing.clock)
        self.exits = Exits(probing, client, self.moments, report)
        self._sites: WeakKeyDictionary[Module, dict[int, int]] = WeakKeyDictionary()

    def site_for_arguments(self, entry: int) -> int:
        """After the prologue, if only a call leads there. Otherwise the entry."""
        program = self.probing.program
        modules = program.loader.known
        body, module = placement.after_prologue(modules, entry), modules.at(entry)
        if body == entry or module is None:
            return entry
        sites = self._sites.setdefault(module, {})
        if entry not in sites:
            sites[entry] = body if _is_reached_once(program, module, entry, body) else entry
        return sites[entry]

    def callee(self, entry: int) -> Callee:
        program = self.probing.program
        module = program.loader.known.at(entry)
        if module is None:
            return Callee(entry, None, None, None)
        position = positions_of(spot_in_module(program.view, module, entry, False))[-1]
        return Callee(entry, module, position.name, position.function)

    def action(self, choices: Mapping[str, Choice], site: int, entry: int) -> Action:
        if not choices:
            return Action(ir.FALSE)
        program, choice = self.probing.program, choices.get(ENTRY) or choices[EXIT]
        module = module_of(program, site)
        reads_arguments = any(each.reads_arguments for each in choices.values())
        if reads_arguments and site != placement.after_prologue(program.loader.known, entry):
            raise ir.UnfitError("a loop may start where its arguments can first be read")
        # An inlined call may start at the same instruction, and has other names.
        inlined = len(positions_of(spot_in_module(program.view, module, site, False))) - 1
        locus = Locus(program.target, module, site, inlined)
        condition = choice.trigger.parsed_condition
        try:
            when = compiling.condition(condition, locus) if condition else ir.TRUE
        except ir.UnfitError as error:
            raise UncompiledError(f"the condition cannot be compiled: {error}") from None
        try:
            recorder = _Recorder(self, choices, self.callee(entry), locus)
        except ir.UnfitError as error:
            why = f"its values cannot be recorded: {error}"
            if condition is None:
                raise UncompiledError(why) from None
            return Action(when, shortfall=f"each chosen call stops its thread, because {why}")
        if EXIT in choices:
            # The first call from each place traps, so that its return can be prepared for.
            board = self.probing.board
            known = self.exits.routes.has(board, entry, compiling.return_address(locus))
            recorder.mark = self.exits.marks.mark(board, compiling.frame_address(locus))
            ready = ir.Choice(known, ir.TRUE, ir.Doubt())
            when = ir.Choice(when, ready, ir.FALSE) if condition else ready
        return Action(ir.FALSE, when, recorder)

    def forget(self, thread: Thread) -> None:
        self.exits.forget(thread)
        self.moments.forget(thread)


class _Recorder:
    drops = False

    def __init__(
        self, calls: ProbedCalls, choices: Mapping[str, Choice], callee: Callee, locus: Locus
    ) -> None:
        self._calls = calls
        self._callee = callee
        self._locus = locus
        self._reports, self._awaits = ENTRY in choices, EXIT in choices
        self._named = {"function": name} if (name := locus.position.name) is not None else {}
        self.client = calls.exits.client
        self.mark: ir.Node | None = None
        words = (compiling.frame_address(locus), compiling.return_address(locus), ir.Clock())
        self.fields: list[ir.Field] = [ir.Word(each) for each in words]
        self._lists: dict[str, list[tuple[Describer, int]]] = {}
        choice = choices.get(ENTRY)
        if choice and choice.variables and locus.position.function:
            self._include("variables", compiling.arguments(locus))
        if choice and (wanted := choice.trigger.parsed_collect):
            self._include("collected", [(e.text, compiling.operand(e, locus)) for e in wanted])

    def deliver(self, run: Run) -> None:
        calls, data, observer = self._calls, run.data, self._calls.probing.observer
        words = memoryview(data).cast("Q")
        for at in range(0, len(words), run.stride // 8):
            pointer, frame_address, return_address, ticks = words[at + 1 : at + 5]
            if (thread := run.thread_of(pointer)) is None:
                self.dropped(self._reports + self._awaits)
                continue
            now = calls.moments.of_record(thread, ticks)
            identity = {**self._named, "frameAddress": frame_address}
            if self._awaits:
                calls.exits.entered_by_probe(
                    thread, self._callee, return_address, frame_address, identity, now
                )
            if self._reports:
                fields: dict[str, Any] = {
                    **identity,
                    "time": now.time,
                    "returnAddress": return_address,
                    "address": self._locus.address,
                    "thread": thread.id,
                }
                for key, members in self._lists.items():
                    fields[key] = [describe(data, 8 * at + offset) for describe, offset in members]
                observer.report_recorded(ENTRY, self.client, fields)

    def dropped(self, count: int) -> None:
        lost = Report("lost", None, fields={"count": count}, owners={self.client})
        self._calls.probing.observer.report(lost)

    def _include(self, key: str, values: list[tuple[str, Compiled]]) -> None:
        self._lists[key] = []
        for name, compiled in values:
            capture = Capture(self._locus.target, compiled)
            # A record starts with its header and the thread pointer.
            offset = 16 + sum(each.size for each in self.fields)
            self._lists[key].append((capture.describer(name), offset))
            self.fields += capture.fields


def _is_reached_once(program: Program, module: Module, entry: int, body: int) -> bool:
    """Whether nothing after the prologue can lead back to its end."""
    function = function_at(module, entry)
    if function is None or body not in function:
        return False
    # An optimiser may have made the first statement a case of a jump table.
    has_tables = bool(module.debug and module.debug.is_optimised_at(entry - module.bias))
    code = program.sites.read(body, function.stop - body)
    return not any(
        has_tables if each.target is None else entry < each.target <= body
        for each in program.space.machine.disassemble(code, body, "intel")
        if each.flow is Flow.JUMP
    )
