from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import calls
from ncai_server.control.early_return import force_return
from ncai_server.control.interceptions import Interception, error_name
from ncai_server.control.scopes import scope_of
from ncai_server.control.thread import Thread
from ncai_server.tracer import references
from ncai_server.tracer.frames import top_frame
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.values import types
from ncai_server.values.expressions import BadExpression, parse
from ncai_server.values.initialisers import Given, parse_given
from ncai_server.values.passing import blamed

_USUAL_TIMEOUT = 10.0
_ASSUMED = "the function has no debug information, so its result is read as long; see `returns`"


@handles("thread.return")
def return_now(request: Request) -> Result:
    thread, text = request.suspended_thread(), request.params.get("value")
    force_return(request.control, thread, None if text is None else parse_given(text))
    request.session.events.tell_others(
        request.member.id, "write", thread=thread.id, names=["pc", "sp"]
    )
    return {"frame": top_frame(request.control.program, thread)}


@handles("thread.call")
def call(request: Request) -> None:
    request.require_control("calling a function, which runs a thread,")
    params, session, thread = request.params, request.session, request.suspended_thread()
    arguments = [_argument(*each) for each in enumerate(params.get("arguments", ()))]
    result = _type_named(request, thread, params["returns"]) if "returns" in params else None
    made = calls.Call(request.control, thread, params["function"], arguments, result)

    def done(outcome: calls.Returned | RpcError) -> None:
        session.calling.end()
        try:
            reply = (
                outcome if isinstance(outcome, RpcError) else _variable(request, thread, outcome)
            )
        except RpcError as error:
            reply = error
        except ProcessLookupError:
            reply = RpcError(Code.TARGET_EXITED, "the process is exiting")
        request.host.outbox.reply(request.ticket, reply)
        if thread.alive and not session.ending:
            session.events.tell_others(request.member.id, "write", thread=thread.id)

    made.start(params.get("timeout", _USUAL_TIMEOUT), done)
    session.calling.begin(made, request.ticket, request.member.id)


@handles("syscall.intercept")
def intercept(request: Request) -> Result:
    request.require_control("intercepting system calls, which stops threads,")
    params, control = request.params, request.control
    interception = control.interceptions.add(
        request.member.id,
        control.process.syscalls,
        params["names"],
        params.get("errno", "EIO"),
        request.optional_thread(),
        params.get("ignore", 0),
        params.get("count"),
    )
    control.reconsider_syscalls()
    return _describe(interception)


@handles("syscall.clear")
def clear(request: Request) -> Result:
    interception = request.control.interceptions.find(request.params["interception"])
    request.require_owner(interception.owner, f"interception {interception.id}")
    request.control.interceptions.clear(interception)
    return {}


@handles("syscall.list")
def list_interceptions(request: Request) -> Result:
    return {"interceptions": [_describe(each) for each in request.control.interceptions]}


def _argument(index: int, text: str) -> Given:
    try:
        return parse_given(text)
    except BadExpression as error:
        raise blamed(error, index) from None


def _type_named(request: Request, thread: Thread, name: str) -> types.Type:
    """In the spelling of a cast."""
    scope = scope_of(request.control.program, thread)
    try:
        return scope.type_named(name.strip()) or parse(f"({name})0").operand(scope).type
    except BadExpression:
        error = BadExpression(f"there is no type `{name}`", 0)
        error.data["parameter"] = "returns"
        raise error from None


def _variable(request: Request, thread: Thread, returned: calls.Returned) -> dict[str, Any]:
    if returned.value.type.kind is types.Kind.VOID:
        variable: dict[str, Any] = {"name": returned.name, "type": "void", "text": "void"}
    else:
        variable = references.describe(request.session, thread, returned.value, returned.name)
    if returned.assumed:
        variable["assumption"] = _ASSUMED
    return variable if returned.errno is None else variable | {"errno": returned.errno}


def _describe(interception: Interception) -> dict[str, Any]:
    fields = {
        "interception": interception.id,
        "owner": interception.owner,
        "names": list(interception.names),
        "errno": error_name(interception.error),
        "thread": interception.thread and interception.thread.id,
        "ignore": interception.ignore,
        "count": interception.count,
        "calls": interception.calls,
        "failed": interception.failed,
    }
    return {name: value for name, value in fields.items() if value is not None}
