from dataclasses import replace
from signal import SIGKILL
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.reports import Policy
from ncai_server.control.signal_policies import SignalPolicy
from ncai_server.linux import signals
from ncai_server.process import signalling
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles


@handles("signal.list")
def list_signals(request: Request) -> Result:
    policies = request.control.signals
    return {"signals": [_describe(number, policies[number]) for number in signals.NUMBERS]}


@handles("signal.setPolicy")
def set_policy(request: Request) -> Result:
    params, number = request.params, signals.parse(request.params["signal"])
    if number == SIGKILL:
        raise RpcError(Code.ILLEGAL_ARGUMENT, "SIGKILL cannot be intercepted")
    policy = request.control.signals[number]
    policy = replace(
        policy, report=params.get("report", policy.report), passes=params.get("pass", policy.passes)
    )
    if (given := params.get("suspend")) is not None:
        suspend = Policy({True: "all", False: "none"}.get(given, given))
        if suspend is not Policy.NONE and params.get("report") is False:
            raise RpcError(Code.ILLEGAL_ARGUMENT, "a signal that suspends must be reported")
        report = policy.report or suspend is not Policy.NONE
        policy = replace(policy, report=report, suspend=suspend, spares_handlers=False)
    elif not policy.report:
        policy = replace(policy, suspend=Policy.NONE)
    if not policy.report or params.get("internal") is False:
        policy = replace(policy, internal=None)
    elif given is not None:
        policy = replace(policy, internal=policy.suspend)
    elif params.get("report") or params.get("internal"):
        policy = replace(policy, internal=policy.internal or Policy.NONE)
    request.control.signals.by_number[number] = policy
    return _describe(number, policy)


@handles("signal.send")
def send(request: Request) -> Result:
    number, thread = signals.parse(request.params["signal"]), request.optional_thread()
    signalling.send(request.control.process, number, thread.id if thread else None)
    return {}


def _describe(number: int, policy: SignalPolicy) -> dict[str, Any]:
    return {
        "number": number,
        "name": signals.name(number),
        "report": policy.report,
        "suspend": policy.suspend,
        "pass": policy.passes,
    }
