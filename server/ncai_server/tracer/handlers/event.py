from ncai_protocol.errors import Code, RpcError
from ncai_server.control.reports import Policy
from ncai_server.tracer.members import default_policy
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles

_CAN_SUSPEND = ("step", "threadStart", "threadEnd", "moduleLoad", "moduleUnload", "fork", "exec")
_NOT_SENT = ("methodEntry", "methodExit", "exception", "syscall", "framePop")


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
    if enabled and kind in _NOT_SENT:
        raise RpcError(Code.NOT_AVAILABLE, f"this server does not send {kind} events")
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
    request.member.subscriptions.set(kind, thread.id if thread else None, policy)
    _apply(request)
    return {}


def _apply(request: Request) -> None:
    request.session.watch_modules_if_wanted()
    if request.member.step_modes:
        request.control.reconsider_step_modes()
