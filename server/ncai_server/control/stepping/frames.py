"""Steps out of a frame, and runs to a place."""

from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Flow
from ncai_server.control.plans import Moves, RunTo
from ncai_server.control.program import Program
from ncai_server.control.returns import return_value
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping import managed
from ncai_server.control.stepping.instructions import one, until_return
from ncai_server.control.stepping.whereabouts import (
    chain_of,
    real_caller,
    shared_depth,
    show_depth,
    whereabouts,
)
from ncai_server.control.thread import Thread


def out(thread: Thread, program: Program, count: int) -> Moves:
    outcome: dict[str, Any] | None = None
    for _ in range(count):
        if managed.is_inside(thread, program):
            yield from managed.out(thread, program)
            outcome = None
            continue
        inlined = stack_of(program, thread).top.inlined
        outcome = yield from (_out_of_inlined if inlined else _out_of_real)(thread, program)
    return outcome


def run_to(thread: Thread, program: Program, addresses: list[int]) -> Moves:
    goals = dict.fromkeys(addresses, 0)
    if thread.task.context.pc in goals:
        yield from one(thread, program, over=False)
        if thread.task.context.pc in goals:
            return None
    yield RunTo(goals)
    return None


def _out_of_real(thread: Thread, program: Program) -> Moves:
    stack = stack_of(program, thread)
    top, caller = stack.top, real_caller(stack.top)
    if caller is None:
        why = stack.truncated or "it is the outermost frame"
        raise RpcError(Code.NOT_AVAILABLE, f"there is no caller to step out to: {why}")
    function, calling = top.function, chain_of(caller)
    if not (yield from until_return(thread, program, caller.pc, caller.sp)):
        return None
    chain = whereabouts(thread, program).chain
    show_depth(thread, chain, shared_depth(chain, calling))
    return return_value(program, thread, function)


def _out_of_inlined(thread: Thread, program: Program) -> Moves:
    here = whereabouts(thread, program)
    scope = here.chain[: len(here.chain) - thread.hidden_inlines]
    while (depth := shared_depth(here.chain, scope)) == len(scope):
        returns = program.space.instruction(here.pc).flow is Flow.RETURN
        if not (yield from one(thread, program, over=True)) or returns:
            return None
        here = whereabouts(thread, program)
    if not depth:
        # It ended in a tail call.
        yield from _out_of_real(thread, program)
        return None
    show_depth(thread, here.chain, depth)
    return None
