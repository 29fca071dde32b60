from contextlib import suppress
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control import operations
from ncai_server.control.blocking import Blocking
from ncai_server.control.reports import Policy, Report
from ncai_server.control.signal_policies import replace_signal
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs, signals
from ncai_server.tracer import managed, running
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.tracer.waits import Match

# `t` is a stop of ours that is about to end.
_STATES = {"S": "sleeping", "D": "uninterruptible", "T": "stopped", "Z": "zombie", "X": "zombie"}


@handles("thread.list")
def list_threads(request: Request) -> Result:
    threads, blocking = {}, Blocking(request.control.program, request.control.threads)
    for thread, identity in _identities(request, request.control.threads.live).items():
        with suppress(ProcessLookupError):
            if thread.alive:
                threads[thread] = _describe(request, thread, blocking) | identity
    return {"threads": list(managed.with_gil(request, threads).values())}


@handles("thread.info")
def info(request: Request) -> Result:
    blocking = Blocking(request.control.program, request.control.threads)
    for thread, identity in _identities(request, [request.thread()]).items():
        fields = _describe(request, request.thread(), blocking) | identity
        return managed.with_gil(request, {thread: fields})[thread]
    raise RpcError(Code.THREAD_NOT_ALIVE, f"thread {request.params['thread']} has ended")


@handles("thread.suspend")
def suspend(request: Request) -> Result:
    thread, control = request.thread(), request.control
    if thread.suspended:
        raise RpcError(Code.THREAD_SUSPENDED, f"thread {thread.id} is suspended already")
    control.tracees.halt([thread.task])
    if not request.thread().stopped:
        raise operations.not_stopping(thread)
    fields = {"all": False, "by": request.member.id}
    control.suspension.announce(Report("suspend", thread, Policy.THREAD, fields))
    return {}


@handles("thread.resume", outlives_target=True)
def resume(request: Request) -> Result | None:
    if request.session.ending and request.params.get("wait"):
        return {"event": request.session.ending}
    request.session.require_live()
    thread = request.thread()
    # One that is asked to stop but stuck in the kernel can be let off again.
    if thread.stopped or not thread.suspended:
        request.suspended_thread()
    running.check_registers(request)
    given = request.params.get("signal")
    number = given if given in (None, 0) else signals.parse(given)
    if number is not None and not request.control.suspension.is_pending(thread):
        replace_signal(thread, number)
    return running.resume(request, [thread], Match(thread.id), all=False, thread=thread.id)


@handles("thread.terminate")
def terminate(request: Request) -> Result:
    operations.terminate(request.control, request.thread())
    return {}


def _identities(request: Request, threads: list[Thread]) -> dict[Thread, dict[str, Any]]:
    managed.notice_runtimes(request)
    return managed.identities(request, threads)


def _describe(request: Request, thread: Thread, blocking: Blocking) -> dict[str, Any]:
    task, status = thread.task, procfs.status(thread.id)
    if thread.stopped:
        state = "sleeping" if task.context.restarting else "running"
    else:
        state = _STATES.get(status.state, "running")
    description = {
        "thread": thread.id,
        "innerId": status.inner_id,
        "suspended": thread.suspended and thread.stopped,
        "pending": request.control.suspension.is_pending(thread),
        "state": "stopped" if task.group_stopped else state,
    }
    return description if state == "running" else description | blocking.describe(thread)
