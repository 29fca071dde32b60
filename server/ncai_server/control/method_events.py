"""`methodEntry` and `methodExit`: the calls of chosen functions, with their values and times."""

from collections.abc import Collection
from functools import partial
from time import monotonic
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import placement
from ncai_server.control.breakpoints import Breakpoints
from ncai_server.control.method_choices import ENTRY, EXIT, METHOD_KINDS, Choice
from ncai_server.control.method_taps import MakeReport, Tap
from ncai_server.control.probe_policy import ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.returns import Returns, return_value
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.whereabouts import chain_of, real_caller
from ncai_server.control.thread import Thread
from ncai_server.stacks import Frame
from ncai_server.target.lookup import Caller
from ncai_server.values.scope import Scope


class MethodEvents:
    def __init__(self, breakpoints: Breakpoints, probes: ProbePolicy, report: MakeReport) -> None:
        self._breakpoints = breakpoints
        self._probes = probes
        self._report = report
        self._taps: dict[tuple[int, str], Tap] = {}

    def move_in(self, program: Program, returns: Returns) -> None:
        self._program, self._returns = program, returns
        for tap in self._taps.values():
            tap.move_in(program)

    def choose(self, client: int, kind: str, choice: Choice | None, call: Caller | None) -> None:
        """Its sites are traps until `equip`."""
        old = self._taps.get((client, kind))
        if choice == (old.choices[kind] if old else None):
            return
        new = self._tap_for(client, choice, call) if choice else None
        for tap in filter(None, (old, new)):
            tap.withdraw()
        if new and choice:
            self._taps[client, kind], new.choices[kind] = new, choice
        else:
            del self._taps[client, kind]
        if old and old is not new:
            del old.choices[kind]
            if not old.choices:
                self._remove(old)
        if kind == EXIT:
            self._returns.cancel(lambda _, purpose: purpose[:2] == (kind, client))
            if old and old.probed:
                old.probed.exits.unlearn()
                old.probed.exits.forget()

    def equip(self, client: int, suspending: Collection[str]) -> None:
        """Puts probes where they can serve. Those kinds suspend, and so need traps."""
        for tap in {self._taps[client, k] for k in METHOD_KINDS if (client, k) in self._taps}:
            asked = {"trap" if k in suspending else c.mechanism for k, c in tap.choices.items()}
            mechanism = next(each for each in ("trap", "probe", "auto") if each in asked)
            if mechanism != "trap" and self._probes.refusal(self._program, mechanism):
                mechanism = "trap"
            if mechanism == tap.mechanism:
                continue
            tap.withdraw()
            tap.mechanism = mechanism
            tap.entries.clear()
            if tap.probed and not tap.wants_probes:
                tap.probed.exits.unlearn()
            for breakpoint in tap.breakpoints.values():
                self._breakpoints.rig(breakpoint, tap)

    def forget(self, thread: Thread) -> None:
        for tap in self._taps.values():
            if tap.probed:
                tap.probed.forget(thread)

    def shortfalls(self, client: int, kind: str) -> dict[str, list[Any]]:
        """The chosen names that have no calls to see, or calls that cannot be seen or that stop."""
        tap = self._taps[client, kind]
        self._breakpoints.apply_probes()
        found: dict[str, list[Any]] = {}
        for function, breakpoint in tap.breakpoints.items():
            name, placed = function or tap.choices[kind].module, breakpoint.placement
            if name and not (placed.locations or placed.resolvers):
                found.setdefault("pending", []).append(name)
            if name and placed.skipped_inlines:
                found.setdefault("inlined", []).append(name)
        for address, name, why in tap.traps():
            named = {"function": name} if name else {}
            found.setdefault("traps", []).append({"address": address, **named, "reason": why})
        return found

    def _tap_for(self, client: int, choice: Choice, call: Caller | None) -> Tap:
        for kind in METHOD_KINDS:
            tap = self._taps.get((client, kind))
            if tap and tap.choices[kind].calls == choice.calls:
                return tap
        tap = Tap(client, self._program, self._probes, self._report)
        try:
            for function in choice.functions or (None,):
                tap.breakpoints[function] = self._breakpoints.set_internal(
                    function, choice.module, partial(self._entered, tap, function), call
                )
        except BaseException:
            self._remove(tap)
            raise
        return tap

    def _remove(self, tap: Tap) -> None:
        for breakpoint in tap.breakpoints.values():
            self._breakpoints.clear(breakpoint)
        while tap.prologues:
            self._program.hooks.remove(tap.prologues.popitem()[1])

    def _entered(self, tap: Tap, function: str | None, thread: Thread) -> list[Report]:
        site = thread.task.context.pc
        if tap.owner_of(site) is not tap.breakpoints.get(function):
            return []
        if tap.probed:
            tap.probed.probing.drain()
        entry = tap.entries.get(site, site)
        if tap.reads_arguments and site == entry:
            body = placement.after_prologue(self._program.loader.known, entry)
            if body != entry and (cfa := stack_of(self._program, thread).top.cfa):
                self._await_body(tap, thread, entry, body, cfa)
                return []
        return self._begun(tap, thread, entry)

    def _await_body(self, tap: Tap, thread: Thread, entry: int, body: int, cfa: int) -> None:
        """A lasting trap at `body` would save a stop, but a loop may start there."""
        hooks = self._program.hooks

        def reached(arrived: Thread) -> list[Report]:
            if arrived is not thread or stack_of(self._program, thread).top.cfa != cfa:
                return []
            hooks.remove(tap.prologues.pop((thread, cfa)))
            if body in tap.entries:
                # The function's own site has moved here meanwhile.
                return []
            return self._begun(tap, thread, entry)

        for owner, frame in list(tap.prologues):
            if not owner.alive or (owner is thread and frame == cfa):
                hooks.remove(tap.prologues.pop((owner, frame)))
        tap.prologues[thread, cfa] = hooks.add(body, reached)

    def _begun(self, tap: Tap, thread: Thread, entry: int) -> list[Report]:
        if not tap.choices:
            return []
        now, stack = monotonic(), stack_of(self._program, thread)
        if tap.probed:
            now = tap.probed.moments.at_least(thread, now)
        fields = identify(stack.top)
        choice = tap.choices.get(ENTRY) or tap.choices[EXIT]
        scope = None
        if choice.reads_arguments:
            # An inlined call may start at the same instruction, and has other names.
            scope = Scope(self._program.target, next(each for each in stack if not each.inlined))
            if not (verdict := choice.trigger.holds(scope)):
                return []
            if isinstance(verdict, str):
                fields["message"] = verdict
        caller = real_caller(stack.top)
        reports: list[Report] = []
        if EXIT in tap.choices and caller and "frameAddress" in fields:
            try:
                self._await_exit(tap, thread, entry, caller, fields)
            except RpcError as error:
                # What starts a thread or the program has no return address to put a trap on.
                if error.code is Code.NO_HARDWARE_SLOT:
                    text = f"the return of {stack.top.name} will go unreported: {error.message}"
                    lost = Report("debugOutput", thread, fields={"message": text})
                    lost.owners = {tap.client}
                    reports.append(lost)
        if ENTRY not in tap.choices:
            return reports
        fields = fields | {"time": now} | (_values(choice, scope) if scope else {})
        if caller:
            fields["returnAddress"] = caller.pc
        return [*reports, self._report(ENTRY, thread, {tap.client}, fields)]

    def _await_exit(
        self, tap: Tap, thread: Thread, entry: int, caller: Frame, fields: dict[str, Any]
    ) -> None:
        if probed := tap.probed:
            probed.exits.entered_by_trap(
                thread, probed.callee(entry), caller.pc, caller.sp, fields, tap.wants_probes
            )
            return
        client = tap.client
        function = chain_of(stack_of(self._program, thread).top)[0].function
        began = thread.task.ran

        def returned(thread: Thread) -> list[Report]:
            context = thread.task.context
            # A `catch` often ends with a jump to the instruction after the call that threw.
            if context.sp == caller.sp and not context.may_have_returned(self._program.sites):
                return []
            outcome: dict[str, Any] = {"time": monotonic(), "duration": thread.task.ran - began}
            if function:
                outcome |= return_value(self._program, thread, function)
            else:
                outcome["result"] = context.unsigned_result
            return [self._report(EXIT, thread, {client}, fields | outcome)]

        self._returns.add(thread, caller.pc, caller.sp, (EXIT, client, entry), returned)


def identify(frame: Frame) -> dict[str, Any]:
    fields = {"function": chain_of(frame)[0].name, "frameAddress": frame.cfa}
    return {name: value for name, value in fields.items() if value is not None}


def _values(choice: Choice, scope: Scope) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if choice.variables and not scope.problem:
        arguments = (each for each in scope.variables() if each.scope == "argument")
        fields["variables"] = [(each.name, each.value) for each in arguments]
    if choice.trigger.collect:
        fields["collected"] = choice.trigger.collected(scope)
    return fields
