from functools import partial

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import probed
from ncai_server.control.method_choices import ENTRY, METHOD_KINDS, Choice
from ncai_server.control.operations import call_resolver
from ncai_server.control.reports import Policy
from ncai_server.control.triggers import Trigger
from ncai_server.tracer.members import default_policy
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles

_TAKE_STOPS = (*METHOD_KINDS, "exception", "syscall")
_CAN_SUSPEND = (
    *("step", "framePop", "threadStart", "threadEnd", "moduleLoad", "moduleUnload", "fork", "exec"),
    *_TAKE_STOPS,
)
_GOES_WITH = {
    **dict.fromkeys(("functions", "module", "condition", "mechanism"), METHOD_KINDS),
    **dict.fromkeys(("variables", "collect"), (ENTRY,)),
    "syscalls": ("syscall",),
    "series": ("breakpoint", "debugOutput", "step", *METHOD_KINDS),
}


@handles("event.subscriptions", outlives_target=True)
def subscriptions(request: Request) -> Result:
    return {"subscriptions": request.member.subscriptions.to_wire()}


@handles("event.subscribe")
def subscribe(request: Request) -> Result:
    request.member.subscriptions.replace(request.params["kinds"])
    request.member.subscriptions.batch = request.params.get("batch", False)
    _apply(request)
    return {}


@handles("event.setMode")
def set_mode(request: Request) -> Result:
    params, thread = request.params, request.optional_thread()
    kind, enabled = params["kind"], params["enabled"]
    for name, kinds in _GOES_WITH.items():
        if name in params and kind not in kinds:
            message = f"`{name}` goes with {' and '.join(kinds)}"
            raise RpcError(Code.INVALID_PARAMS, message, path=[name])
    if enabled and kind in _TAKE_STOPS:
        request.require_control(f"reporting {kind} events, which stops threads,")
    if enabled and params.get("suspend", "none") != "none":
        request.require_control("an event that suspends")
        if kind not in _CAN_SUSPEND:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT,
                f"event.setMode cannot make {kind} suspend; it can do that for "
                f"{', '.join(_CAN_SUSPEND)}. Breakpoints, watchpoints and signals have "
                "policies of their own",
            )
    policy = Policy(params.get("suspend", default_policy(kind))) if enabled else None
    if enabled:
        _choose(request, kind)
    if params.get("series"):
        request.member.subscriptions.series |= {kind}
    elif "series" in params:
        request.member.subscriptions.series -= {kind}
    request.member.subscriptions.set(kind, thread.id if thread else None, policy)
    _apply(request)
    if enabled and kind in METHOD_KINDS:
        return request.control.tracing.methods.shortfalls(request.member.id, kind)
    return {}


def _choose(request: Request, kind: str) -> None:
    params, subscriptions = request.params, request.member.subscriptions
    if kind == "syscall":
        for name in params.get("syscalls", ()):
            request.control.process.syscalls.require(name)
        subscriptions.syscalls = frozenset(params["syscalls"]) if "syscalls" in params else None
    elif kind in METHOD_KINDS:
        choice = Choice(
            tuple(dict.fromkeys(params.get("functions", ()))),
            params.get("module"),
            Trigger(params.get("condition") or None, tuple(params.get("collect", ()))),
            params.get("variables", False),
            params.get("mechanism", "auto"),
        )
        if choice.mechanism == "probe":
            if params.get("suspend", "none") != "none":
                message = f"a probe cannot suspend at {kind}; leave out `mechanism` or `suspend`"
                raise RpcError(Code.INVALID_PARAMS, message, path=["mechanism"])
            probed.require_possible(request.control.probes, request.control.program)
        call = partial(call_resolver, request.control)
        request.control.tracing.methods.choose(request.member.id, kind, choice, call)
        subscriptions.methods[kind] = choice


def _apply(request: Request) -> None:
    request.session.apply_subscriptions()
    if request.member.step_modes:
        request.control.reconsider_step_modes()
