from functools import partial

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.operations import call_resolver
from ncai_server.control.plans import Moves, Plan
from ncai_server.control.reports import Policy, Report
from ncai_server.control.stepping import frames
from ncai_server.control.stepping.instructions import instructions
from ncai_server.control.stepping.lines import lines
from ncai_server.control.thread import Thread
from ncai_server.tracer import running
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Request, handles
from ncai_server.tracer.waits import Match


@handles("thread.step")
def step(request: Request) -> Result | None:
    params, program, thread = request.params, request.control.program, request.suspended_thread()
    mode, count, by_line = params["mode"], params.get("count", 1), params.get("unit") == "line"
    if mode == "out":
        moves = frames.out(thread, program, count)
    else:
        moves = (lines if by_line else instructions)(thread, program, mode == "over", count)
    return _carry_out(request, thread, moves, "stay" if mode == "into" and not by_line else "run")


@handles("thread.runTo")
def run_to(request: Request) -> Result | None:
    program, thread = request.control.program, request.suspended_thread()
    place, modules = request.place(), program.loader.guarded()
    compiled = request.control.breakpoints.compiled
    addresses = None if place.file is None else compiled.addresses(place)
    if addresses is None:
        found = place.find(modules, "trap", partial(call_resolver, request.control))
        addresses = [*found.locations] or compiled.addresses(place)
        if not addresses:
            raise RpcError(Code.NOT_FOUND, (found.message or "").removeprefix("pending: "))
    return _carry_out(request, thread, frames.run_to(thread, program, addresses), "run")


@handles("thread.setStepMode")
def set_step_mode(request: Request) -> Result:
    thread, modes = request.optional_thread(), request.member.step_modes
    if thread is None:
        modes.clear()
    modes[thread.id if thread else None] = request.params["mode"]
    if all(each == "off" for each in modes.values()):
        modes.clear()
    request.control.reconsider_step_modes()
    return {}


@handles("stack.notifyFramePop")
def notify_frame_pop(request: Request) -> Result:
    thread, address = request.suspended_thread(), request.params["frameAddress"]
    request.control.tracing.notify_pop(request.member.id, thread, address)
    return {}


def _carry_out(request: Request, thread: Thread, moves: Moves, others: str) -> Result | None:
    control, match = request.control, Match(thread.id)
    running.check_registers(request)
    together = request.params.get("others", others) == "run"
    policy = Policy.ALL if together else Policy.THREAD
    plan = Plan(moves, thread.task, control.program.markers, policy)
    thread.end_plan()
    if plan.needs_running:
        thread.plan, plan.owner = plan, request.member.id
        threads = control.threads.live if together else [thread]
        return running.resume(
            request, threads, match, all=together, thread=thread.id, reason="step"
        )
    # It only enters an inlined call, which takes no instruction. Its frames are renumbered.
    thread.runs += 1
    if request.params.get("wait"):
        running.wait_for(request, match)
    control.suspension.announce(Report("step", thread, plan.policy))
    return None if request.params.get("wait") else {}
