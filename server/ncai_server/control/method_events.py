"""`methodEntry` and `methodExit`: the calls of chosen functions, with their values and times."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import placement
from ncai_server.control.breakpoints import Breakpoint, Breakpoints
from ncai_server.control.hooks import Hook
from ncai_server.control.program import Program
from ncai_server.control.reports import Report
from ncai_server.control.returns import Returns, return_value
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.whereabouts import chain_of, real_caller
from ncai_server.control.thread import Thread
from ncai_server.control.triggers import Trigger
from ncai_server.stacks import Frame
from ncai_server.target.lookup import Caller
from ncai_server.values.scope import Scope

MakeReport = Callable[[str, Thread, set[int] | None, dict[str, Any]], Report]
"""Takes a kind, a thread, the only clients that it is for, and fields."""

ENTRY, EXIT = METHOD_KINDS = ("methodEntry", "methodExit")


@dataclass(frozen=True, slots=True)
class Choice:
    """The calls that a client wants to hear of; without functions, all those of the module."""

    functions: tuple[str, ...]
    module: str | None
    trigger: Trigger = field(default_factory=Trigger)
    variables: bool = False

    @property
    def calls(self) -> object:
        """Equal for choices that differ only in what they say of each call."""
        return self.functions, self.module, self.trigger.condition

    @property
    def reads_arguments(self) -> bool:
        return bool(self.variables or self.trigger.condition or self.trigger.collect)


@dataclass(eq=False, slots=True)
class _Tap:
    """One set of traps. Both kinds share it where they can, so that they agree on a condition."""

    client: int
    breakpoints: dict[str | None, Breakpoint] = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)
    prologues: dict[tuple[Thread, int], Hook] = field(default_factory=dict)
    """The calls that have yet to store their arguments, by thread and frame address."""


class MethodEvents:
    def __init__(self, breakpoints: Breakpoints, report: MakeReport) -> None:
        self._breakpoints = breakpoints
        self._report = report
        self._taps: dict[tuple[int, str], _Tap] = {}

    def move_in(self, program: Program, returns: Returns) -> None:
        self._program, self._returns = program, returns
        for tap in self._taps.values():
            tap.prologues.clear()

    def choose(self, client: int, kind: str, choice: Choice | None, call: Caller | None) -> None:
        old = self._taps.get((client, kind))
        if choice == (old.choices[kind] if old else None):
            return
        new = self._tap_for(client, choice, call) if choice else None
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

    def shortfalls(self, client: int, kind: str) -> dict[str, list[str]]:
        """The chosen names that have no calls to see, and those with calls that cannot be seen."""
        tap = self._taps[client, kind]
        found: dict[str, list[str]] = {}
        for function, breakpoint in tap.breakpoints.items():
            name, placed = function or tap.choices[kind].module, breakpoint.placement
            if name and not (placed.locations or placed.resolvers):
                found.setdefault("pending", []).append(name)
            if name and placed.skipped_inlines:
                found.setdefault("inlined", []).append(name)
        return found

    def _tap_for(self, client: int, choice: Choice, call: Caller | None) -> _Tap:
        for kind in METHOD_KINDS:
            tap = self._taps.get((client, kind))
            if tap and tap.choices[kind].calls == choice.calls:
                return tap
        tap = _Tap(client)
        try:
            for function in choice.functions or (None,):
                tap.breakpoints[function] = self._breakpoints.set_internal(
                    function, choice.module, partial(self._entered, tap, function), call
                )
        except BaseException:
            self._remove(tap)
            raise
        return tap

    def _remove(self, tap: _Tap) -> None:
        for breakpoint in tap.breakpoints.values():
            self._breakpoints.clear(breakpoint)
        while tap.prologues:
            self._program.hooks.remove(tap.prologues.popitem()[1])

    def _entered(self, tap: _Tap, function: str | None, thread: Thread) -> list[Report]:
        entry = thread.task.context.pc
        # Two of the names may be aliases.
        if function != next((n for n, each in tap.breakpoints.items() if entry in each.armed), ""):
            return []
        if any(choice.reads_arguments for choice in tap.choices.values()):
            body = placement.after_prologue(self._program.loader.known, entry)
            if body != entry and (cfa := stack_of(self._program, thread).top.cfa):
                self._await_body(tap, thread, entry, body, cfa)
                return []
        return self._begun(tap, thread, entry)

    def _await_body(self, tap: _Tap, thread: Thread, entry: int, body: int, cfa: int) -> None:
        """A lasting trap at `body` would save a stop, but a loop may start there."""
        hooks = self._program.hooks

        def reached(arrived: Thread) -> list[Report]:
            if arrived is not thread or stack_of(self._program, thread).top.cfa != cfa:
                return []
            hooks.remove(tap.prologues.pop((thread, cfa)))
            return self._begun(tap, thread, entry)

        for owner, frame in list(tap.prologues):
            if not owner.alive or (owner is thread and frame == cfa):
                hooks.remove(tap.prologues.pop((owner, frame)))
        tap.prologues[thread, cfa] = hooks.add(body, reached)

    def _begun(self, tap: _Tap, thread: Thread, entry: int) -> list[Report]:
        if not tap.choices:
            return []
        now, stack = monotonic(), stack_of(self._program, thread)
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
                self._await_exit(tap.client, thread, entry, caller, fields)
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
        self, client: int, thread: Thread, entry: int, caller: Frame, fields: dict[str, Any]
    ) -> None:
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
