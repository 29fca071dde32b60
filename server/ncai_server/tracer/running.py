"""What the calls that run the target, or wait for it, have in common."""

from contextlib import suppress
from typing import Any

from ncai_protocol.errors import RpcError
from ncai_server.control import registers
from ncai_server.control.thread import Thread
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request
from ncai_server.tracer.waits import Event, Match, Wait


def check_registers(request: Request) -> None:
    """A wrong name must be refused before anything runs."""
    for name in request.params.get("registers", ()):
        request.control.process.machine.arch.register(name)


def with_registers(request: Request, event: Event) -> Event:
    names = request.params.get("registers")
    task = request.control.process.tasks.get(event.get("thread", 0)) if names else None
    thread = request.control.threads.by_task.get(task) if task else None
    if (
        names
        and thread
        and thread.stopped
        and thread.cause
        and thread.cause.event["seq"] <= event["seq"]
    ):
        with suppress(ProcessLookupError, RpcError):
            return event | {"registers": registers.read(thread.task, names)}
    return event


def wait_for(request: Request, match: Match, **result: Any) -> None:
    def finish(outcome: Event | RpcError) -> None:
        if not isinstance(outcome, RpcError):
            outcome = {"event": with_registers(request, outcome), **result}
        request.host.outbox.reply(request.ticket, outcome)

    timeout = request.params.get("timeout")
    request.session.events.waits.add(
        Wait(request.ticket, request.member.id, match, timeout, finish)
    )


def resume(request: Request, threads: list[Thread], match: Match, **fields: Any) -> Result | None:
    """Resumes the threads, unless one of them has an event queued."""
    session, suspension = request.session, request.control.suspension
    waiting = request.params.get("wait", False)
    if waiting:
        wait_for(request, match)
    session.resumed_at = session.events.seq
    if not suspension.announce_queued(threads) and any(thread.suspended for thread in threads):
        suspension.resume(threads)
        event = session.events.new("resume", by=request.member.id, **fields)
        session.events.publish(event, skip=request.member.id if waiting else None)
    return None if waiting else {}
