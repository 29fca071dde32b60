import os
from time import monotonic

from ncai_protocol.errors import Code, RpcError
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles

# The service takes a tracer that is silent for two minutes to be stuck.
_LONGEST = 100.0


@handles("session.writeCore")
def write_core(request: Request) -> Result:
    from ncai_server.control.dumping import output, writer  # Few tracers are ever asked.

    params, control, session = request.params, request.control, request.session
    request.require_control("pausing the process for a core")
    path = os.path.join(os.getcwd(), params["path"])
    with output.new_file(path, params.get("overwrite", False)) as descriptor:
        began = monotonic()
        control.tracees.halt_process(control.process)
        control.tracees.dispatch()
        session.require_live()
        cause = control.suspension.cause
        threads = sorted(control.threads.live, key=lambda t: not (cause and cause.thread is t))
        stopped = [thread for thread in threads if thread.stopped]
        if not stopped:
            raise _none_stopped(bool(threads))
        seconds = min(_LONGEST, session.longest_pause or _LONGEST)
        # A stalled disk may get this tracer killed, and its threads would run on into the traps.
        control.scheduler.parking.park(control.program.space)
        tasks = [thread.task for thread in stopped]
        try:
            size = writer.write(
                control.program, tasks, descriptor, params.get("files", False), seconds
            )
        finally:
            paused = monotonic() - began
            request.host.attend()
    return {
        "path": path,
        "size": size,
        "threads": [thread.id for thread in stopped],
        "unstopped": [thread.id for thread in threads if thread not in stopped],
        "paused": paused,
    }


def _none_stopped(any_lives: bool) -> Exception:
    if not any_lives:
        return ProcessLookupError("the process is exiting")
    return RpcError(Code.NOT_AVAILABLE, "no thread would stop: all are in uninterruptible sleep")
