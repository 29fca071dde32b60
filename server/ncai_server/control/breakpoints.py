"""Clients' breakpoints. Each resolves to addresses again when modules come and go."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import jit_code, placement, probed
from ncai_server.control.compiled_code import NO_TRAPS, CompiledCode
from ncai_server.control.hooks import Action
from ncai_server.control.intents import Breakpoint, Request, Rigging
from ncai_server.control.placement import Placement
from ncai_server.control.places import Place
from ncai_server.control.probe_policy import ProbePolicy
from ncai_server.control.program import Program
from ncai_server.control.reports import Policy, Report, strongest
from ncai_server.control.scopes import scope_of
from ncai_server.control.slots import execution_slot
from ncai_server.control.thread import Thread
from ncai_server.target.lookup import Caller, Definition
from ncai_server.target.modules import Changes
from ncai_server.values.quick import QuickCondition
from ncai_server.values.scope import Scope

__all__ = ["Breakpoint", "Breakpoints", "Request"]


class Hit(Report):
    """`failures` are the breakpoints whose condition could not be evaluated, and why."""

    def __init__(
        self,
        thread: Thread,
        matches: list[Breakpoint],
        failures: dict[Breakpoint, str],
        table: "Breakpoints",
    ) -> None:
        super().__init__("breakpoint", thread)
        self._matches = matches
        self._failures = failures
        self._table = table

    def stands(self) -> bool:
        self._matches = [match for match in self._matches if match.enabled]
        self.policy = strongest(
            [
                Policy.ALL if each in self._failures else each.request.policy
                for each in self._matches
            ]
        )
        return bool(self._matches)

    def commit(self) -> None:
        self.fields["breakpoints"] = [match.id for match in self._matches]
        self.owners = {match.request.owner for match in self._matches}
        for match in self._matches:
            if match in self._failures:
                self.fields["message"] = self._failures[match]
                continue
            if match.request.trigger.collect:
                scope = scope_of(self._table.program, self.thread)
                self.fields.setdefault("collected", []).extend(
                    match.request.trigger.collected(scope)
                )
            self._table.count(match)


class Breakpoints:
    def __init__(
        self,
        program: Program,
        ids: Iterator[int],
        moved: Callable[[Breakpoint], None],
        probes: ProbePolicy,
    ) -> None:
        self._probes = probes
        self._ids = ids
        self._moved = moved
        self._all: dict[int, Breakpoint] = {}
        self._internal: list[Breakpoint] = []
        self._at: dict[int, list[Breakpoint]] = {}
        self.move_in(program)

    def __iter__(self) -> Iterator[Breakpoint]:
        return iter(list(self._all.values()))

    def find(self, number: int) -> Breakpoint:
        if number not in self._all:
            raise RpcError(Code.NOT_FOUND, f"there is no breakpoint {number}")
        return self._all[number]

    def set(self, request: Request, call: Caller) -> Breakpoint:
        for other in self._all.values():
            if other.request == request:
                message = f"breakpoint {other.id} is set with the same parameters"
                raise RpcError(Code.DUPLICATE, message, breakpoint=other.id)
        if request.mechanism == "probe":
            probed.require_possible(self._probes, self.program)
        breakpoint = self._install(request, call)
        breakpoint.id = next(self._ids)
        self._all[breakpoint.id] = breakpoint
        try:
            probed.wish(self._probes, self.program, breakpoint)
            self.apply_probes()
            if request.mechanism == "probe":
                probed.require_fit(self.program, breakpoint)
        except BaseException:
            self.clear(breakpoint)
            raise
        return breakpoint

    def revise(self, breakpoint: Breakpoint, request: Request, ignore: int | None) -> None:
        probed.withdraw(self.program, breakpoint)
        breakpoint.request = request
        if ignore is not None:
            breakpoint.ignores_left = ignore
        probed.wish(self._probes, self.program, breakpoint)

    def apply_probes(self) -> None:
        """So that a reply can say what each place has. It is otherwise done before threads run."""
        if self.program.probing:
            self.program.probing.apply()

    def set_internal(
        self, function: str | None, module: str | None, action: Action, call: Caller | None
    ) -> Breakpoint:
        """At the first instruction of a function or, without one, of each in the module."""
        breakpoint = self._install(
            Request(0, Place(function=function, module=module, entry=True)), call
        )
        breakpoint.action = action
        self._internal.append(breakpoint)
        return breakpoint

    def rig(self, breakpoint: Breakpoint, rigging: Rigging) -> None:
        breakpoint.rigging = rigging
        self._arm(breakpoint)

    def _install(self, request: Request, call: Caller | None) -> Breakpoint:
        modules, address = self.program.loader.guarded(), request.place.address
        anchor = None if address is None else placement.anchor(modules, address)
        breakpoint = Breakpoint(0, request, anchor, request.ignore)
        try:
            self._place(breakpoint, call, again=False)
            self.program.loader.watch()
        except BaseException:
            self.clear(breakpoint)
            raise
        return breakpoint

    def _place(self, breakpoint: Breakpoint, call: Caller | None, again: bool) -> None:
        """Finds it and arms it. Go has dotted names too, so a module's function comes first."""
        modules, request = self.program.loader.known, breakpoint.request
        place, found = request.place, None
        mechanism = "trap" if request.mechanism == "probe" else request.mechanism
        if breakpoint.anchor and again:
            found = placement.at_anchor(modules, breakpoint.anchor, mechanism)
        elif breakpoint.anchor or place.function is not None:
            found = place.find(modules, mechanism, call)
        is_native = breakpoint.anchor or (found and (found.locations or found.resolvers))
        if not is_native and self.compiled.follow(breakpoint, place, mechanism):
            self.compiled.enable(breakpoint, breakpoint.enabled)
            found = self.compiled.placement(breakpoint)
        elif place.address is not None and not found and self.program.is_generated(place.address):
            if mechanism == "trap":
                message = f"cannot put a trap at {place.address:#x}: {NO_TRAPS}"
                raise RpcError(Code.INVALID_LOCATION, message)
            found = place.find(modules, "hardware", call)
        else:
            self.compiled.drop(breakpoint)
        found = found or place.find(modules, mechanism, call)
        if place.function and not (is_native or found.locations):
            # It stays pending: a library that is loaded later may have the name.
            hints = (each.steering.hint(place.function) for each in self.program.runtimes)
            found.message = "; ".join(dict.fromkeys(filter(None, (found.message, *hints))))
        self._settle(breakpoint, found)

    def _settle(self, breakpoint: Breakpoint, after: Placement) -> None:
        before, breakpoint.placement = breakpoint.placement, after
        self._arm(breakpoint)
        same = before.locations == after.locations and before.unarmed == after.unarmed
        if breakpoint.id in self._all and not (same and before.message == after.message):
            self._moved(breakpoint)

    def _recompiled(self) -> None:
        for breakpoint in self:
            if breakpoint in self.compiled:
                self._settle(breakpoint, self.compiled.placement(breakpoint))

    def enable(self, breakpoint: Breakpoint, enabled: bool) -> None:
        self.compiled.enable(breakpoint, enabled)
        before, breakpoint.enabled = breakpoint.enabled, enabled
        try:
            self._arm(breakpoint)
        except BaseException:
            breakpoint.enabled = before
            self._arm(breakpoint)
            raise

    def clear(self, breakpoint: Breakpoint) -> None:
        self._all.pop(breakpoint.id, None)
        if breakpoint in self._internal:
            self._internal.remove(breakpoint)
        self.compiled.drop(breakpoint)
        self.enable(breakpoint, False)

    def clear_all(self) -> None:
        for breakpoint in (*self, *self._internal):
            self.clear(breakpoint)

    def count(self, breakpoint: Breakpoint) -> None:
        breakpoint.hits += 1
        if breakpoint.request.temporary:
            self.clear(breakpoint)

    def inherit(self, parent: "Breakpoints") -> None:
        """Takes copies, under the same ids, of all that are not for one of the parent's threads."""
        for original in parent:
            if original.request.thread is None:
                copy = replace(
                    original, hits=0, armed={}, resolver_hooks=[], inlines={}, counter=None
                )
                self._all[copy.id] = copy
        if self._all:
            self.program.loader.watch()
        self.resolve_again()

    def move_out(self) -> None:
        """Lets go of the program that an exec has replaced."""
        for breakpoint in (*self, *self._internal):
            placed = breakpoint.id and breakpoint.placement.locations
            self.compiled.drop(breakpoint)
            breakpoint.placement = Placement(message="pending: the process runs another program")
            self._arm(breakpoint)
            if placed:
                self._moved(breakpoint)

    def move_in(self, program: Program) -> None:
        self.program = program
        self.compiled = CompiledCode(program, self._recompiled)

    def resolve_again(self, images: Changes | None = None) -> None:
        """`images` are a JIT's, if nothing else has changed."""
        modules = self.program.loader.known
        for breakpoint in (*self, *self._internal):
            if images and not jit_code.concerns(modules, images, breakpoint):
                continue
            before, address = breakpoint.placement, breakpoint.request.place.address
            try:
                # An address outside any module stays as it is: nothing says what became of it.
                if breakpoint.anchor or address is None or before.followed:
                    self._place(breakpoint, None, again=True)
                else:
                    self._arm(breakpoint)
            except RpcError as error:
                kept = {at: how for at, how in breakpoint.armed.items() if modules.at(at)}
                breakpoint.placement = before
                self._settle(breakpoint, Placement(kept, message=error.message))

    def hit(self, thread: Thread, address: int) -> list[Report]:
        reports: list[Report] = []
        matches: list[Breakpoint] = []
        failures: dict[Breakpoint, str] = {}
        for breakpoint in tuple(self._at.get(address, ())):
            request, trigger = breakpoint.request, breakpoint.request.trigger
            if breakpoint.action:
                reports += breakpoint.action(thread)
                continue
            if request.thread is not None and request.thread is not thread:
                continue
            if breakpoint.placement.followed and not self.compiled.confirms(breakpoint, address):
                continue
            verdict = not trigger.condition or trigger.holds(
                self._scope(breakpoint, thread, address)
            )
            if isinstance(verdict, str):
                failures[breakpoint] = verdict
            elif not verdict or breakpoint.ignores():
                continue
            elif trigger.log is not None:
                text = trigger.rendered(self._scope(breakpoint, thread, address))
                fields = {"message": text, "breakpoint": breakpoint.id}
                reports.append(Report("debugOutput", thread, fields=fields, owners={request.owner}))
                if request.policy is Policy.NONE and not trigger.collect:
                    self.count(breakpoint)
                    continue
            matches.append(breakpoint)
        if matches:
            if hidden := min(match.inlined_at(self.program, address) for match in matches):
                thread.hidden_inlines, thread.stack = hidden, None
            reports.append(Hit(thread, matches, failures, self))
        return reports

    def quick_conditions(self, thread: Thread, address: int) -> list[QuickCondition] | None:
        """If the site has nothing but conditional breakpoints for any thread, their conditions."""
        here = self._at.get(address, ())
        if len(here) != self.program.sites.claims(address) or not self.program.loader.known.at(
            address
        ):
            return None
        conditions = []
        for each in here:
            general = each.request.thread is None and each.armed[address] == "trap"
            quick = general and each.request.trigger.quick(self._scope(each, thread, address))
            if not quick:
                return None
            conditions.append(quick)
        return conditions

    def _scope(self, breakpoint: Breakpoint, thread: Thread, address: int) -> Scope:
        return scope_of(self.program, thread, breakpoint.inlined_at(self.program, address))

    def _arm(self, breakpoint: Breakpoint) -> None:
        """Makes the target match the breakpoint's placement."""
        breakpoint.inlines = dict(breakpoint.placement.inlines)
        wanted = breakpoint.placement if breakpoint.enabled else Placement()
        if breakpoint.rigging:
            wanted = replace(wanted, locations=breakpoint.rigging.sites(wanted.locations))
        for address, mechanism in list(breakpoint.armed.items()):
            if wanted.locations.get(address) != mechanism:
                self.program.sites.release(address, breakpoint)
                self.program.slots.release((breakpoint, address))
                if mechanism == "hardware":
                    self.program.sites.disturb(address)
                del breakpoint.armed[address]
                self._at[address].remove(breakpoint)
                if not self._at[address]:
                    del self._at[address]
        for address, mechanism in wanted.locations.items():
            if mechanism == "trap":
                # Again for an armed one too: its module may have gone, and another come.
                self.program.sites.claim(address, breakpoint)
            elif address not in breakpoint.armed and not wanted.followed:
                self.program.sites.disturb(address)
                self.program.slots.claim([execution_slot(address)], (breakpoint, address))
            if address not in breakpoint.armed:
                breakpoint.armed[address] = mechanism
                self._at.setdefault(address, []).append(breakpoint)
        probed.wish(self._probes, self.program, breakpoint)
        if breakpoint.rigging:
            breakpoint.rigging.armed(breakpoint)
        while breakpoint.resolver_hooks:
            self.program.hooks.remove(breakpoint.resolver_hooks.pop())
        for resolver in wanted.resolvers:
            self._await_choice(breakpoint, resolver)

    def _await_choice(self, breakpoint: Breakpoint, resolver: Definition) -> None:
        def chosen(thread: Thread) -> list[Report]:
            resolver.module.ifunc_choices[resolver.address] = thread.task.context.unsigned_result
            self.resolve_again()
            return []

        def entered(thread: Thread) -> list[Report]:
            breakpoint.resolver_hooks.append(self.program.hooks.add_return(thread, chosen))
            return []

        breakpoint.resolver_hooks.append(self.program.hooks.add(resolver.address, entered))
