"""session.launch and session.attach."""

import os
from contextlib import nullcontext, suppress
from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.reports import Policy, Report
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread
from ncai_server.link import messages
from ncai_server.link.messages import Call
from ncai_server.linux import namespaces, procfs, refusals, spawn
from ncai_server.linux.console import Console
from ncai_server.process import start
from ncai_server.process.attach import examine, seize
from ncai_server.text import decode
from ncai_server.tracer.host import Host
from ncai_server.tracer.members import Member
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import missing_control
from ncai_server.tracer.session import Session
from ncai_server.tracer.waits import ENDINGS, Event, Match, Wait

_QUOTED_OUTPUT = 1000


def attach(host: Host, call: Call) -> Result:
    process = examine(call.params["pid"])
    try:
        seize(host.family.tracees, process)
        space = Space(process, host.family.journal)
    except BaseException as error:
        host.family.let_go(process)
        if isinstance(error, PermissionError):
            raise refusals.not_permitted(process.pid, process.live_tid) from None
        if isinstance(error, ProcessLookupError):
            raise refusals.no_such_process(process.pid) from None
        raise
    session = Session(host, call.session, host.family.add(process, space), launched=False)
    session.control.probes.allowed = "noProbes" not in call.params
    host.outbox.send(messages.Opened(session.id, process.pid, None))
    # A process that is exiting has no modules to read. Its `exit` event follows the reply.
    with suppress(ProcessLookupError):
        session.control.program.loader.current()
    return _enter(host, session, call, joined=False)


def join(host: Host, session: Session, call: Call) -> Result:
    if session.ending:
        if "resumed" in call.params and call.client in session.members:
            return session.describe(joined=True)
        raise RpcError(Code.INVALID_ENVIRONMENT, f"session {session.id} has ended")
    if not call.control and (
        call.params.get("suspend") or call.params.keys() & {"followForks", "maxPause", "probes"}
    ):
        raise missing_control("`suspend`, `followForks`, `maxPause` or `probes`")
    return _enter(host, session, call, joined=True)


def _enter(host: Host, session: Session, call: Call, joined: bool) -> Result:
    member = session.members.get(call.client)
    if member is None:
        session.join(member := Member(call.client, call.name, call.control))
    host.outbox.mark()
    session.follows_forks = call.params.get("followForks", session.follows_forks)
    session.longest_pause = call.params.get("maxPause", session.longest_pause)
    probes = session.control.probes
    probes.automatic = call.params.get("probes", probes.automatic)
    if "after" in call.params and joined:
        session.events.replay(member, call.params["after"])
    if call.params.get("suspend", not joined):
        with suppress(ProcessLookupError):
            session.suspend(by=call.client, reason="attach")
    return session.describe(joined)


def launch(host: Host, call: Call) -> None:
    """The reply waits until the program has got to where it should stop, or has failed to."""
    params, tracees = call.params, host.family.tracees
    beside, terminal = params.get("beside"), params.get("tty", False)
    with namespaces.place_of(beside, params["container"]) if beside else nullcontext() as place:
        program = _program(params, place)
        console = Console(terminal, place.open_terminal() if place and terminal else None)
        try:
            process = start.launch(tracees, program, console)
        except BaseException:
            console.close()
            raise
    try:
        control = host.family.add(process, Space(process, host.family.journal))
        session = Session(host, call.session, control, launched=True)
    except BaseException:
        start.kill(tracees, process)
        console.close()
        raise
    session.connect(console)
    control.probes.allowed = "noProbes" not in params
    session.keep_alive = params.get("keepAlive", False)

    def started(outcome: Event | RpcError) -> None:
        if isinstance(outcome, RpcError) or outcome["kind"] in ENDINGS:
            session.end("requested", kill=True)
            del host.sessions[session.id]
            failure = (
                outcome
                if isinstance(outcome, RpcError)
                else _ended_early(session, program, outcome)
            )
            host.outbox.reply(call.ticket, failure)
            return
        member = Member(call.client, call.name, call.control)
        host.outbox.send(messages.Opened(session.id, process.pid, None))
        session.join(member)
        session.follows_forks = params.get("followForks", False)
        host.outbox.reply(call.ticket, session.describe(joined=False))
        session.events.replay(member, 0)

    def at_entry(thread: Thread) -> list[Report]:
        control.program.hooks.remove(hook)
        control.program.loader.current()
        return [Report("suspend", thread, Policy.ALL, {"all": True, "reason": "launch"})]

    session.events.waits.add(Wait(call.ticket, call.client, Match(), None, started))
    with suppress(ProcessLookupError):
        if params.get("stopAt") == "exec":
            session.suspend(reason="launch")
        else:
            hook = control.program.hooks.add(control.program.loader.known.entry_point, at_entry)


def _program(params: dict[str, Any], place: namespaces.Place | None) -> spawn.Program:
    changes: dict[str, str | None] = params.get("env", {})
    for text in (*params["argv"], params.get("cwd", ""), *changes, *changes.values()):
        if text and "\0" in text:
            raise RpcError(
                Code.ILLEGAL_ARGUMENT, f"{text!r} holds a NUL, which no program can be given"
            )
    if not params["argv"][0]:
        raise RpcError(Code.ILLEGAL_ARGUMENT, "the program's name, `argv[0]`, is empty")
    environment = {}
    if params.get("inheritEnv", True):
        environment = dict(place.environment) if place else procfs.original_environment()
    for name, value in changes.items():
        if not name or "=" in name:
            raise RpcError(Code.ILLEGAL_ARGUMENT, f"{name!r} cannot name an environment variable")
        if value is None:
            environment.pop(os.fsencode(name), None)
        else:
            environment[os.fsencode(name)] = os.fsencode(value)
    return spawn.Program(
        params["argv"], environment, params.get("cwd"), params.get("aslr", True), place
    )


def _ended_early(session: Session, program: spawn.Program, ending: Event) -> RpcError:
    """Usually the loader has said why: a library is missing."""
    events = (record.event for record in session.events.history.after(0))
    output = b"".join(event["data"] for event in events if event["kind"] == "consoleOutput")
    how = ending.get("name") or ending.get("message") or f"status {ending.get('exitCode')}"
    message = f"{program.argv[0]!r} ended before its entry point, with {how}"
    said = decode(output[-_QUOTED_OUTPUT:]).strip()
    return RpcError(Code.TARGET_EXITED, f"{message}: {said}" if said else message)
