"""Clients' breakpoints. Each resolves to addresses again when modules come and go."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import placement
from ncai_server.control.hooks import Hook
from ncai_server.control.placement import Anchor, Placement
from ncai_server.control.program import Program
from ncai_server.control.reports import Policy, Report, strongest
from ncai_server.control.slots import execution_slot
from ncai_server.control.thread import Thread
from ncai_server.target.lookup import Caller, Definition


@dataclass(frozen=True, slots=True)
class Request:
    """What a breakpoint was set with."""

    owner: int
    address: int | None
    function: str | None
    module: str | None
    ignore: int
    thread: Thread | None
    temporary: bool
    policy: Policy
    mechanism: str


@dataclass(eq=False, slots=True)
class Breakpoint:
    id: int
    request: Request
    anchor: Anchor | None
    ignores_left: int
    enabled: bool = True
    hits: int = 0
    placement: Placement = field(default_factory=Placement)
    armed: dict[int, str] = field(default_factory=dict)
    resolver_hooks: list[Hook] = field(default_factory=list)

    def changed(self, change: str) -> Report:
        fields = {"breakpoint": self.id, "change": change, "addresses": [*self.placement.locations]}
        if self.placement.message:
            fields["message"] = self.placement.message
        return Report("breakpointChanged", None, fields=fields)


class Hit(Report):
    def __init__(self, thread: Thread, matches: list[Breakpoint], table: "Breakpoints") -> None:
        super().__init__("breakpoint", thread)
        self._matches = matches
        self._table = table

    def stands(self) -> bool:
        self._matches = [match for match in self._matches if match.enabled]
        self.policy = strongest([match.request.policy for match in self._matches])
        return bool(self._matches)

    def commit(self) -> None:
        self.fields["breakpoints"] = [match.id for match in self._matches]
        self.owners = {match.request.owner for match in self._matches}
        for match in self._matches:
            match.hits += 1
            if match.request.temporary:
                self._table.clear(match)


class Breakpoints:
    def __init__(
        self, program: Program, ids: Iterator[int], moved: Callable[[Breakpoint], None]
    ) -> None:
        self._program = program
        self._ids = ids
        self._moved = moved
        self._all: dict[int, Breakpoint] = {}
        self._at: dict[int, list[Breakpoint]] = {}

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
        modules = self._program.loader.current()
        anchor = None if request.address is None else placement.anchor(modules, request.address)
        breakpoint = Breakpoint(0, request, anchor, request.ignore)
        breakpoint.placement = self._place(breakpoint, call)
        try:
            self._arm(breakpoint)
            self._program.loader.watch()
        except BaseException:
            self.clear(breakpoint)
            raise
        breakpoint.id = next(self._ids)
        self._all[breakpoint.id] = breakpoint
        return breakpoint

    def enable(self, breakpoint: Breakpoint, enabled: bool) -> None:
        before, breakpoint.enabled = breakpoint.enabled, enabled
        try:
            self._arm(breakpoint)
        except BaseException:
            breakpoint.enabled = before
            self._arm(breakpoint)
            raise

    def clear(self, breakpoint: Breakpoint) -> None:
        self._all.pop(breakpoint.id, None)
        self.enable(breakpoint, False)

    def inherit(self, parent: "Breakpoints") -> None:
        """Takes copies, under the same ids, of all that are not for one of the parent's threads."""
        for original in parent:
            if original.request.thread is None:
                copy = replace(original, hits=0, armed={}, resolver_hooks=[])
                self._all[copy.id] = copy
        if self._all:
            self._program.loader.watch()
        self.resolve_again()

    def move_out(self) -> None:
        """Lets go of the program that an exec has replaced."""
        for breakpoint in self:
            placed = bool(breakpoint.placement.locations)
            breakpoint.placement = Placement(message="pending: the process runs another program")
            self._arm(breakpoint)
            if placed:
                self._moved(breakpoint)

    def move_in(self, program: Program) -> None:
        self._program = program

    def resolve_again(self) -> None:
        for breakpoint in self:
            before = breakpoint.placement
            try:
                # An address outside any module stays as it is: nothing says what became of it.
                if breakpoint.anchor or breakpoint.request.function:
                    breakpoint.placement = self._place(breakpoint, None)
                self._arm(breakpoint)
            except RpcError as error:
                breakpoint.placement = Placement(dict(breakpoint.armed), message=error.message)
            after = breakpoint.placement
            if (after.locations, after.message) != (before.locations, before.message):
                self._moved(breakpoint)

    def hit(self, thread: Thread, address: int) -> list[Report]:
        matches = []
        for breakpoint in self._at.get(address, ()):
            if breakpoint.request.thread not in (None, thread):
                continue
            if breakpoint.ignores_left:
                breakpoint.ignores_left -= 1
                breakpoint.hits += 1
            else:
                matches.append(breakpoint)
        return [Hit(thread, matches, self)] if matches else []

    def _place(self, breakpoint: Breakpoint, call: Caller | None) -> Placement:
        request, modules = breakpoint.request, self._program.loader.known
        if request.function is not None:
            return placement.on_function(
                modules, request.function, request.module, request.mechanism, call
            )
        assert request.address is not None
        if breakpoint.id and breakpoint.anchor:
            return placement.at_anchor(modules, breakpoint.anchor, request.mechanism)
        return placement.at_address(modules, request.address, request.mechanism)

    def _arm(self, breakpoint: Breakpoint) -> None:
        """Makes the target match the breakpoint's placement."""
        wanted = breakpoint.placement if breakpoint.enabled else Placement()
        for address, mechanism in list(breakpoint.armed.items()):
            if wanted.locations.get(address) != mechanism:
                self._program.sites.release(address, breakpoint)
                self._program.slots.release((breakpoint, address))
                del breakpoint.armed[address]
                self._at[address].remove(breakpoint)
                if not self._at[address]:
                    del self._at[address]
        for address, mechanism in wanted.locations.items():
            if mechanism == "trap":
                # Again for an armed one too: its module may have gone, and another come.
                self._program.sites.claim(address, breakpoint)
            elif address not in breakpoint.armed:
                self._program.slots.claim([execution_slot(address)], (breakpoint, address))
            if address not in breakpoint.armed:
                breakpoint.armed[address] = mechanism
                self._at.setdefault(address, []).append(breakpoint)
        while breakpoint.resolver_hooks:
            self._program.hooks.remove(breakpoint.resolver_hooks.pop())
        for resolver in wanted.resolvers:
            self._await_choice(breakpoint, resolver)

    def _await_choice(self, breakpoint: Breakpoint, resolver: Definition) -> None:
        def chosen(thread: Thread) -> list[Report]:
            resolver.module.ifunc_choices[resolver.address] = thread.task.context.result
            self.resolve_again()
            return []

        def entered(thread: Thread) -> list[Report]:
            breakpoint.resolver_hooks.append(self._program.hooks.add_return(thread, chosen))
            return []

        breakpoint.resolver_hooks.append(self._program.hooks.add(resolver.address, entered))
