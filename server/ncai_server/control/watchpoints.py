"""Clients' watchpoints, on the CPU's debug registers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import DebugRegisters, Slot
from ncai_server.control.reports import Policy, Report
from ncai_server.control.slots import Slots
from ncai_server.control.thread import Thread
from ncai_server.control.triggers import Trigger
from ncai_server.patching.sites import Sites, unmapped
from ncai_server.values.scope import Scope
from ncai_server.values.value import Value

_READS_ARE_INEXACT = (
    "the CPU cannot watch reads alone, so an access counts as a read if the value is unchanged: "
    "a write of the same value is reported, and a read just after another's write may not be"
)
_COVER_IS_WIDER = (
    "the debug registers cover more than this range, so only writes that change it are reported"
)


@dataclass(frozen=True, slots=True)
class Request:
    owner: int
    address: int
    size: int
    mode: str
    policy: Policy
    expression: str | None
    trigger: Trigger
    ignore: int = 0


@dataclass(eq=False, slots=True)
class Watchpoint:
    id: int
    request: Request
    slots: list[Slot]
    value: bytes
    inexact: str | None
    """Why hits are filtered by value."""
    hits: int = 0
    cleared: bool = False
    typed: Value | None = None
    """What its expression named."""
    home: tuple[Thread, int] | None = None
    """For a local variable, its thread and the address of its frame."""


class Access(Report):
    def __init__(
        self, thread: Thread, watchpoint: Watchpoint, old: bytes, failure: str | None
    ) -> None:
        request, typed = watchpoint.request, watchpoint.typed
        fields: dict[str, Any] = {"watchpoint": watchpoint.id, "dataAddress": request.address}
        for name, data in (("new", watchpoint.value), ("old", old))[
            : 1 if request.mode == "read" else 2
        ]:
            fields[name] = data
            if typed:
                fields[f"{name}Value"] = Value.of_bytes(typed.target, typed.type, data)
        if failure:
            fields["message"] = failure
        policy = Policy.ALL if failure else request.policy
        super().__init__("watchpoint", thread, policy, fields, {request.owner})
        self._watchpoint = watchpoint

    def stands(self) -> bool:
        return not self._watchpoint.cleared

    def commit(self) -> None:
        self._watchpoint.hits += "message" not in self.fields


class Watchpoints:
    def __init__(
        self, sites: Sites, slots: Slots, registers: DebugRegisters, ids: Iterator[int]
    ) -> None:
        self._sites = sites
        self._slots = slots
        self._registers = registers
        self._ids = ids
        self._all: dict[int, Watchpoint] = {}

    def __iter__(self) -> Iterator[Watchpoint]:
        return iter(list(self._all.values()))

    def find(self, number: int) -> Watchpoint:
        if number not in self._all:
            raise RpcError(Code.NOT_FOUND, f"there is no watchpoint {number}")
        return self._all[number]

    def set(self, request: Request) -> Watchpoint:
        for other in self._all.values():
            if other.request == request:
                message = f"watchpoint {other.id} is set with the same parameters"
                raise RpcError(Code.DUPLICATE, message, watchpoint=other.id)
        if not self._sites.read(request.address, 1):
            raise unmapped(request.address)
        slots = self._cover(request, exact=True)
        inexact = None
        if request.mode == "read" and not self._slots.watch_reads_alone:
            inexact = _READS_ARE_INEXACT
        if request.mode == "write" and not self._slots.fit(slots):
            slots, inexact = self._cover(request, exact=False), _COVER_IS_WIDER
        watchpoint = Watchpoint(0, request, slots, b"", inexact)
        self._slots.claim(slots, watchpoint)
        watchpoint.value = self._sites.read(request.address, request.size)
        if len(watchpoint.value) < request.size:
            self._slots.release(watchpoint)
            raise unmapped(request.address + len(watchpoint.value))
        watchpoint.id = next(self._ids)
        self._all[watchpoint.id] = watchpoint
        return watchpoint

    def clear(self, watchpoint: Watchpoint) -> None:
        watchpoint.cleared = True
        del self._all[watchpoint.id]
        self._slots.release(watchpoint)

    def reread(self) -> None:
        """After a write that no debug register sees."""
        for watchpoint in self._all.values():
            watchpoint.value = self._sites.read(watchpoint.request.address, watchpoint.request.size)

    def hit(
        self, thread: Thread, fired: tuple[Slot, ...], scope: Callable[[Watchpoint], Scope]
    ) -> list[Report]:
        reports: list[Report] = []
        for watchpoint in self._all.values():
            if any(slot in fired for slot in watchpoint.slots):
                request, old = watchpoint.request, watchpoint.value
                watchpoint.value = self._sites.read(request.address, request.size)
                changed = watchpoint.value != old
                if watchpoint.inexact and changed != (request.mode == "write"):
                    continue
                if verdict := not request.trigger.condition or request.trigger.holds(
                    scope(watchpoint)
                ):
                    failure = verdict if isinstance(verdict, str) else None
                    if failure is None and watchpoint.hits < request.ignore:
                        watchpoint.hits += 1
                    else:
                        reports.append(Access(thread, watchpoint, old, failure))
        return reports

    def _cover(self, request: Request, exact: bool) -> list[Slot]:
        kind: Literal["write", "access", "read"] = "write" if request.mode == "write" else "access"
        if request.mode == "read" and self._slots.watch_reads_alone:
            kind = "read"
        ranges = self._registers.cover(request.address, request.size, exact)
        # One too many is enough to be refused, however large the range.
        return [Slot(*each, kind) for each in islice(ranges, self._registers.count + 1)]
