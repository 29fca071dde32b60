from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import watchpoints
from ncai_server.control.reports import Policy
from ncai_server.control.scopes import scope_of
from ncai_server.control.thread import Thread
from ncai_server.control.triggers import Trigger
from ncai_server.control.watchpoints import Watchpoint
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.values.expressions import parse
from ncai_server.values.value import Value


@handles("watchpoint.set")
def set_watchpoint(request: Request) -> Result:
    params, program = request.params, request.control.program
    trigger = Trigger(params.get("condition") or None)
    by_address = request.one_of("address", "expression") == "address"
    if by_address != ("size" in params) or (by_address and {"thread", "frame"} & params.keys()):
        message = "`address` goes with `size`; `expression` may have `thread` and `frame`"
        raise RpcError(Code.INVALID_PARAMS, message, path=["size"])
    thread = request.suspended_thread() if "thread" in params else None
    value = None if by_address else _object(request, thread)
    wanted = watchpoints.Request(
        owner=request.member.id,
        address=program.space.machine.bare(value.address or 0 if value else params["address"]),
        size=value.type.size or 0 if value else params["size"],
        mode=params["mode"],
        policy=Policy(params.get("suspend", "all")),
        expression=params.get("expression"),
        trigger=trigger,
        ignore=params.get("ignore", 0),
    )
    watchpoint = program.watchpoints.set(wanted)
    watchpoint.typed = value
    if thread:
        try:
            request.control.tracing.tie_to_frame(watchpoint, thread)
        except BaseException:
            program.watchpoints.clear(watchpoint)
            raise
    _tell_others(request, watchpoint, "set")
    return _describe(watchpoint)


@handles("watchpoint.clear")
def clear(request: Request) -> Result:
    table = request.control.program.watchpoints
    if request.one_of("watchpoint", "address") == "watchpoint":
        chosen = [table.find(request.params["watchpoint"])]
        request.require_owner(chosen[0].request.owner, f"watchpoint {chosen[0].id}")
    else:
        own = (request.member.id, request.params["address"])
        chosen = [each for each in table if (each.request.owner, each.request.address) == own]
        if not chosen:
            raise RpcError(Code.NOT_FOUND, f"this client has no watchpoint at {own[1]:#x}")
    for watchpoint in chosen:
        table.clear(watchpoint)
        request.control.tracing.untie(watchpoint)
        _tell_others(request, watchpoint, "cleared")
    return {}


@handles("watchpoint.list")
def list_watchpoints(request: Request) -> Result:
    return {"watchpoints": [_describe(each) for each in request.control.program.watchpoints]}


def _object(request: Request, thread: Thread | None) -> Value:
    text = request.params["expression"]
    scope = scope_of(request.control.program, thread, request.params.get("frame", 0))
    value = parse(text).evaluate(scope).referent()
    if value.address is None or not value.type.size:
        why = value.unavailable or "it is not whole bytes of a known size in memory"
        raise RpcError(Code.INVALID_LOCATION, f"cannot watch {text!r}: {why}")
    return value


def _tell_others(request: Request, watchpoint: Watchpoint, change: str) -> None:
    request.session.events.tell_others(
        request.member.id, "watchpointChanged", watchpoint=watchpoint.id, change=change
    )


def _describe(watchpoint: Watchpoint) -> dict[str, Any]:
    wanted = watchpoint.request
    description = {
        "watchpoint": watchpoint.id,
        "owner": wanted.owner,
        "address": wanted.address,
        "size": wanted.size,
        "mode": wanted.mode,
        "suspend": wanted.policy,
        "exact": watchpoint.inexact is None,
        "hits": watchpoint.hits,
    }
    texts = {
        "message": watchpoint.inexact,
        "expression": wanted.expression,
        "condition": wanted.trigger.condition,
    }
    return description | {name: text for name, text in texts.items() if text}
