"""The methods that a core answers in a way of its own. The rest are shared with live sessions."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.registers import GENERAL
from ncai_server.cores.threads import CoreThread
from ncai_server.stacks import Stack
from ncai_server.tracer import frames, managed
from ncai_server.tracer.cores.blocking import CoreBlocking
from ncai_server.tracer.handlers import stack
from ncai_server.tracer.members import default_policy
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query
from ncai_server.tracer.waits import Event, Match, Wait

if TYPE_CHECKING:
    from ncai_server.tracer.cores.session import CoreSession

_WIDEST_NUMBER = 8

Handler = Callable[["CoreSession", Query], Result | None]

CORE_HANDLERS: dict[str, Handler] = {
    "breakpoint.list": lambda session, query: {"breakpoints": []},
    "watchpoint.list": lambda session, query: {"watchpoints": []},
    "syscall.list": lambda session, query: {"interceptions": []},
}


def _handles(method: str) -> Callable[[Handler], Handler]:
    return lambda handler: CORE_HANDLERS.setdefault(method, handler)


def read_only(what: str) -> RpcError:
    message = f"{what} needs a live process; this session is a core file, which can only be read"
    return RpcError(Code.MUST_POSSESS_CAPABILITY, message, capability="control")


@_handles("session.detach")
def detach(session: CoreSession, query: Query) -> Result:
    for_all = query.params.get("all", False)
    if for_all and query.member.id not in session.trusted:
        message = "closing the core for every client needs `control` outside the session"
        raise RpcError(Code.MUST_POSSESS_CAPABILITY, message, capability="control")
    session.leave(query.member, for_all)
    return {}


@_handles("session.wait")
def wait(session: CoreSession, query: Query) -> Result | None:
    params, gap = query.params, {}
    for name in params.get("registers", ()):
        session.core.view.machine.arch.register(name)
    kinds = frozenset(params["kinds"]) if "kinds" in params else None
    match, history = Match(params.get("thread"), kinds), session.events.history
    if "thread" in params:
        query.thread()
    if "after" in params:
        if not history.complete_after(params["after"], stops_only=kinds is None):
            gap["incomplete"] = True
        records = history.after(params["after"])
        past = [record.event for record in records if record.visible_to(query.member.id)]
    else:
        past = [] if session.ending else [session.cause]
    event = next(filter(match, past), session.ending)
    if event is session.cause and "registers" in params and "thread" in session.cause:
        with suppress(RpcError):
            thread = session.subject.thread(session.cause["thread"])
            event = session.cause | {"registers": _read(session, thread, params["registers"])}
    if event:
        return {"event": event, **gap}

    def finish(outcome: Event | RpcError) -> None:
        result = outcome if isinstance(outcome, RpcError) else {"event": outcome, **gap}
        session.outbox.reply(query.ticket, result)

    timeout = params.get("timeout")
    session.events.waits.add(Wait(query.ticket, query.member.id, match, timeout, finish))
    return None


@_handles("event.subscriptions")
def subscriptions(session: CoreSession, query: Query) -> Result:
    return {"subscriptions": query.member.subscriptions.to_wire()}


@_handles("event.subscribe")
def subscribe(session: CoreSession, query: Query) -> Result:
    query.member.subscriptions.replace(query.params["kinds"])
    query.member.subscriptions.batch = query.params.get("batch", False)
    return {}


@_handles("event.setMode")
def set_mode(session: CoreSession, query: Query) -> Result:
    params = query.params
    if params["enabled"] and params.get("suspend", "none") != "none":
        raise read_only("an event that suspends")
    thread = query.thread().id if "thread" in params else None
    policy = default_policy(params["kind"]) if params["enabled"] else None
    query.member.subscriptions.set(params["kind"], thread, policy)
    return {}


@_handles("register.list")
def list_registers(session: CoreSession, query: Query) -> Result:
    arch, threads = session.core.view.machine.arch, session.subject.threads
    dumped = [r for r in arch.registers if not threads or r.name in threads[0].values]
    return arch.to_wire(dumped)


@_handles("register.read")
def read_registers(session: CoreSession, query: Query) -> Result:
    thread, names = query.suspended_thread(), query.params.get("names")
    if names is None:
        general = (r.name for r in session.core.view.machine.arch.registers if r.group == GENERAL)
        names = [name for name in general if name in thread.values]
    return {"values": _read(session, thread, names)}


@_handles("thread.list")
def list_threads(session: CoreSession, query: Query) -> Result:
    return {"threads": _describe(session, query, session.subject.threads)}


@_handles("thread.info")
def thread_info(session: CoreSession, query: Query) -> Result:
    return _describe(session, query, [query.thread()])[0]


@_handles("stack.dump")
def dump(session: CoreSession, query: Query) -> Result:
    depth, stacks = stack.depth_of(query), {}
    errors: dict[CoreThread, dict[str, Any]] = {}
    is_bare = stack.bare_modules(query)
    for thread in session.subject.threads:
        try:
            if is_bare:
                stacks[thread] = Stack(session.core.survey, thread)
                stacks[thread].is_bare = is_bare
            else:
                stacks[thread] = session.core.stack_of(thread)
        except RpcError as error:
            errors[thread] = {"frames": [], "truncated": True, "error": error.message}
    depth = stack.fair_share([len(each.frames(0, depth)) for each in stacks.values()], depth)
    threads, blocking = {}, CoreBlocking(session.core)
    for thread, identity in managed.identities(query, session.subject.threads).items():
        page = errors.get(thread) or frames.page(stacks[thread], 0, depth)
        if query.params.get("variables"):
            stack.add_variables(query, thread, page["frames"])
        threads[thread] = {"thread": thread.id} | identity | blocking.describe(thread) | page
    return {"threads": list(managed.with_gil(query, threads).values())}


def _describe(
    session: CoreSession, query: Query, threads: list[CoreThread]
) -> list[dict[str, Any]]:
    described, blocking = {}, CoreBlocking(session.core)
    for thread, identity in managed.identities(query, threads).items():
        fields = {"thread": thread.id, "innerId": thread.id, "suspended": True, "pending": False}
        blocked = blocking.describe(thread)
        state = "sleeping" if blocked else "stopped"
        described[thread] = fields | {"state": state} | identity | blocked
    return list(managed.with_gil(query, described).values())


def _read(session: CoreSession, thread: CoreThread, names: list[str]) -> dict[str, int | bytes]:
    arch = session.core.view.machine.arch
    values: dict[str, int | bytes] = {}
    for name in names:
        raw = thread.values.get(arch.register(name).name)
        if raw is None:
            raise RpcError(Code.NOT_AVAILABLE, f"the core has no {name} for thread {thread.id}")
        values[name] = raw if len(raw) > _WIDEST_NUMBER else int.from_bytes(raw, arch.byte_order)
    return values
