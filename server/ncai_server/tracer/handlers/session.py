from ncai_server.process import start
from ncai_server.tracer import running
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.tracer.waits import Event, Match


@handles("session.suspend")
def suspend(request: Request) -> Result:
    event = request.session.suspend(by=request.member.id)
    return {"event": event, "unstopped": request.control.suspension.unstopped}


@handles("session.resume", outlives_target=True)
def resume(request: Request) -> Result | None:
    session, threads = request.session, request.control.threads
    if session.ending and request.params.get("wait"):
        return {"event": session.ending}
    session.require_live()
    request.require_current()
    running.check_registers(request)
    left = [
        threads.find(tid) for tid in request.params.get("except", ()) if tid not in threads.ended
    ]
    chosen = [thread for thread in threads.live if thread not in left] if left else threads.live
    return running.resume(request, chosen, Match(), all=not left)


@handles("session.wait", outlives_target=True)
def wait(request: Request) -> Result | None:
    session, params = request.session, request.params
    running.check_registers(request)
    kinds = frozenset(params["kinds"]) if "kinds" in params else None
    match = Match(params.get("thread"), kinds)
    gap = {}
    if "after" in params:
        history = session.events.history
        if not history.complete_after(params["after"], stops_only=kinds is None):
            gap["incomplete"] = True
        for record in history.after(params["after"]):
            if record.visible_to(request.member.id) and match(record.event):
                return {"event": running.with_registers(request, record.event), **gap}
    if session.ending:
        return {"event": session.ending, **gap}
    event = _suspended_by(request)
    if event and "after" not in params and (kinds is None or match(event)):
        return {"event": running.with_registers(request, event)}
    if kinds and kinds & {"moduleLoad", "moduleUnload"} and request.member.control:
        request.control.program.loader.watch()
    running.wait_for(request, match, **gap)
    return None


@handles("session.detach", outlives_target=True)
def detach(request: Request) -> Result:
    session = request.session
    if request.params.get("all"):
        request.require_control("ending the session for every client")
    session.leave(request.member, lost=False, for_all=request.params.get("all", False))
    return {}


@handles("session.kill")
def kill(request: Request) -> Result:
    start.kill(request.control.tracees, request.control.process)
    return {}


def _suspended_by(request: Request) -> Event | None:
    suspension, thread = request.control.suspension, request.optional_thread()
    if thread:
        return thread.cause.event if thread.cause else None
    everything = suspension.complete and request.control.threads.live
    return suspension.cause.event if everything and suspension.cause else None
