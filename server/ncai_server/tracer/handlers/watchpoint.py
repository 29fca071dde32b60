from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import watchpoints
from ncai_server.control.reports import Policy
from ncai_server.control.watchpoints import Watchpoint
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("watchpoint.set")
def set_watchpoint(request: Request) -> Result:
    params = request.params
    wanted = watchpoints.Request(
        owner=request.member.id,
        address=params["address"],
        size=params["size"],
        mode=params["mode"],
        policy=Policy(params.get("suspend", "all")),
    )
    watchpoint = request.control.program.watchpoints.set(wanted)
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
        _tell_others(request, watchpoint, "cleared")
    return {}


@handles("watchpoint.list")
def list_watchpoints(request: Request) -> Result:
    return {"watchpoints": [_describe(each) for each in request.control.program.watchpoints]}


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
    return description | ({"message": watchpoint.inexact} if watchpoint.inexact else {})
