from dataclasses import replace
from functools import partial
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import breakpoints, probed
from ncai_server.control.breakpoints import Breakpoint
from ncai_server.control.operations import call_resolver
from ncai_server.control.reports import Policy
from ncai_server.control.triggers import Trigger
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("breakpoint.set")
def set_breakpoint(request: Request) -> Result:
    params = request.params
    wanted = breakpoints.Request(
        owner=request.member.id,
        place=request.place(),
        trigger=Trigger(
            params.get("condition") or None, tuple(params.get("collect", ())), params.get("log")
        ),
        ignore=params.get("ignore", 0),
        thread=request.optional_thread(),
        temporary=params.get("temporary", False),
        policy=Policy(params.get("suspend", "none" if "log" in params else "all")),
        mechanism=params.get("mechanism", "auto"),
        drops=params.get("overflow") == "drop",
    )
    breakpoint = request.control.breakpoints.set(wanted, partial(call_resolver, request.control))
    _tell_others(request, breakpoint, "set")
    return _describe(request, breakpoint)


@handles("breakpoint.update")
def update(request: Request) -> Result:
    breakpoint, params = _own(request), request.params
    trigger = breakpoint.request.trigger
    trigger = replace(trigger, condition=params.get("condition", trigger.condition) or None)
    request.control.breakpoints.enable(breakpoint, params.get("enabled", breakpoint.enabled))
    ignore = params.get("ignore", breakpoint.request.ignore)
    revised = replace(breakpoint.request, trigger=trigger, ignore=ignore)
    request.control.breakpoints.revise(breakpoint, revised, params.get("ignore"))
    # The last records of its old probes come before the reply.
    request.host.outbox.mark()
    request.control.breakpoints.apply_probes()
    _tell_others(request, breakpoint, "updated")
    return _describe(request, breakpoint)


@handles("breakpoint.clear")
def clear(request: Request) -> Result:
    if request.one_of("breakpoint", "address") == "breakpoint":
        chosen = [_own(request)]
    else:
        address = request.params["address"]
        chosen = [
            each
            for each in request.control.breakpoints
            if each.request.owner == request.member.id
            and (address in each.placement.locations or address == each.request.place.address)
        ]
        if not chosen:
            raise RpcError(Code.NOT_FOUND, f"this client has no breakpoint at {address:#x}")
    for breakpoint in chosen:
        request.control.breakpoints.clear(breakpoint)
    # The last records of its probes come before the reply.
    request.host.outbox.mark()
    request.control.breakpoints.apply_probes()
    for breakpoint in chosen:
        _tell_others(request, breakpoint, "cleared")
    return {}


@handles("breakpoint.list")
def list_breakpoints(request: Request) -> Result:
    return {"breakpoints": [_describe(request, each) for each in request.control.breakpoints]}


def _own(request: Request) -> Breakpoint:
    breakpoint = request.control.breakpoints.find(request.params["breakpoint"])
    request.require_owner(breakpoint.request.owner, f"breakpoint {breakpoint.id}")
    return breakpoint


def _tell_others(request: Request, breakpoint: Breakpoint, change: str) -> None:
    fields = breakpoint.changed(change).fields
    request.session.events.tell_others(request.member.id, "breakpointChanged", **fields)


def _describe(request: Request, breakpoint: Breakpoint) -> dict[str, Any]:
    wanted, control = breakpoint.request, request.control
    states = {
        at: probed.mechanism_at(control.probes, control.program, breakpoint, at)
        for at in breakpoint.placement.locations
    }
    locations = {at: mechanism for at, (mechanism, _) in states.items()}
    reasons = [reason for _, reason in states.values() if reason]
    reason = reasons[0] if reasons else None
    if 0 < len(reasons) < len(states):
        reason = f"at {len(reasons)} of its {len(states)} places {reason}"
    lines = breakpoint.placement.lines
    description = {
        "breakpoint": breakpoint.id,
        "owner": wanted.owner,
        "address": wanted.place.address,
        "function": wanted.place.function,
        "module": wanted.place.module,
        "file": wanted.place.file,
        "line": wanted.place.line,
        "condition": wanted.trigger.condition,
        "collect": wanted.trigger.collect or None,
        "log": wanted.trigger.log,
        "ignore": wanted.ignore,
        "thread": wanted.thread and wanted.thread.id,
        "temporary": wanted.temporary,
        "suspend": wanted.policy,
        "enabled": breakpoint.enabled,
        "addresses": [*locations],
        "locations": [
            {
                "address": at,
                "mechanism": how,
                **({"reason": states[at][1]} if states[at][1] else {}),
                **dict(zip(("file", "line"), lines.get(at, ()), strict=False)),
            }
            for at, how in locations.items()
        ],
        "unarmed": breakpoint.placement.unarmed or None,
        "mechanism": next(iter(locations.values()), wanted.mechanism),
        "message": "; ".join(filter(None, (breakpoint.placement.message, reason))) or None,
        "overflow": "drop" if wanted.drops else None,
        "hits": breakpoint.hits,
    }
    return {name: value for name, value in description.items() if value is not None}
