"""Steps in the code that a runtime has generated. One that has a `Course` is handed on.

A return address is no place to wait there. An interpreter's is shared by every call, an exception
passes it by, and a frame that is deoptimised returns somewhere else. But however a frame ends,
its thread reads the word that holds that address, so a debug register watches the word. Frames
may be rebuilt meanwhile, so they are known by their *height*: the managed calls beneath them.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.control.plans import Move, RunTo, Step
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.thread import Thread
from ncai_server.runtimes.steering import Stretch
from ncai_server.stacks import Frame, Stack
from ncai_server.target.view import read_word
from ncai_server.unwind.frames import BrokenStack, NativeFrame

if TYPE_CHECKING:
    from ncai_server.control.stepping.managed_course import Runner
    from ncai_server.control.stepping.managed_statements import Leg, StatementStep

Part = Generator[Move, None, None]

# The runtime's own code between two methods, without what it calls.
_LONGEST_GLUE = 5000


def is_inside(thread: Thread, program: Program) -> bool:
    return program.is_generated(thread.task.context.pc)


def runner_for(thread: Thread, program: Program) -> Runner | None:
    """If the thread is in the code of a runtime that has a `Course`."""
    for runtime in program.runtimes:
        steering, course = runtime.steering, runtime.steering.course()
        if course and is_inside(thread, program) and steering.generates(thread.task.context.pc):
            from ncai_server.control.stepping.managed_course import Runner  # Few sessions do.

            return Runner(thread, program, steering, course)
    return None


def by_statement(
    thread: Thread, program: Program, enter: Callable[[int, int], Leg] | None = None
) -> StatementStep | None:
    """None as for `runner_for`."""
    if not (runner := runner_for(thread, program)):
        return None
    from ncai_server.control.stepping.managed_statements import StatementStep

    return StatementStep(runner, enter)


def stretch_at(program: Program, pc: int) -> Stretch:
    found = (runtime.steering.stretch(pc) for runtime in program.runtimes)
    return next((each for each in found if pc in each.code), Stretch())


def is_recorded(stretch: Stretch, instruction: Instruction) -> bool:
    """A call's record is at the address that it returns to."""
    records = stretch.records
    return instruction.address in records or (calls(instruction) and instruction.end in records)


def calls(instruction: Instruction) -> bool:
    """A call to the next instruction only fetches the pc, and never returns."""
    return instruction.flow is Flow.CALL and instruction.target != instruction.end


def out(thread: Thread, program: Program) -> Part:
    """Of the real frame: the compiler records too little to tell where an inlined call ends."""
    if step := by_statement(thread, program):
        yield from step.out()
        return
    stack = stack_of(program, thread)
    height = height_of(stack)
    if not height and stack.truncated:
        raise RpcError(Code.NOT_AVAILABLE, f"there is no caller to step out to: {stack.truncated}")
    yield from down_to(thread, program, height)


def over_call(
    thread: Thread, program: Program, instruction: Instruction
) -> Generator[Move, None, bool]:
    """Returns whether the call came back to the next instruction."""
    if runner := runner_for(thread, program):
        return (yield from runner.comes_back(instruction))
    stack, sp = stack_of(program, thread), thread.task.context.sp
    height = height_of(stack) + _calls_in(stack.top.native)
    yield Step(instruction.address)
    context = thread.task.context
    if context.sp < sp and not is_inside(thread, program):
        yield RunTo({instruction.end: sp})
    elif context.sp < sp:
        yield from _until_read(thread, program, context.sp)
        if (thread.task.context.pc, thread.task.context.sp) != (instruction.end, sp):
            yield from down_to(thread, program, height)
    return thread.task.context.pc == instruction.end


def down_to(thread: Thread, program: Program, height: int) -> Part:
    """Runs until the thread is in a method lower than that, or has left managed code."""
    while True:
        yield from settle(thread, program)
        stack = stack_of(program, thread)
        if not stack.top.position.call or height_of(stack) < height:
            return
        yield from _until_read(thread, program, _return_slot(program, stack, height))


def settle(thread: Thread, program: Program) -> Part:
    """Goes through stubs and adapters, to a method or to native code."""
    for _ in range(_LONGEST_GLUE):
        if not is_inside(thread, program) or stack_of(program, thread).top.position.call:
            return
        yield from _through_glue(thread, program)


def height_of(stack: Stack) -> int:
    """Of its top frame, whose own inlined calls are only a guess."""
    return sum(map(_calls_in, _natives(stack)[1:]))


def real_top(stack: Stack) -> Frame:
    return next(frame for frame in stack if not frame.inlined)


def _until_read(thread: Thread, program: Program, slot: int) -> Part:
    """The runtime's native code reads it too, whenever it walks the stack."""
    while True:
        yield RunTo({}, watch=slot)
        context = thread.task.context
        if context.sp > slot and read_word(program.view, slot) != context.pc:
            yield from _depart(thread, program)
            return
        if context.sp > slot or is_inside(thread, program):
            return


def _depart(thread: Thread, program: Program) -> Part:
    """It has popped the return address, and is in no frame until it jumps on."""
    for _ in range(_LONGEST_GLUE):
        if not is_inside(thread, program):
            return
        last = yield from _through_glue(thread, program)
        if jumps_away(last):
            return


def jumps_away(instruction: Instruction) -> bool:
    flow = instruction.flow
    return flow is Flow.RETURN or (flow is Flow.JUMP and instruction.target is None)


def _through_glue(thread: Thread, program: Program) -> Generator[Move, None, Instruction]:
    """One instruction. What it calls is the runtime's own, and comes back."""
    context = thread.task.context
    instruction = program.space.instruction(context.pc)
    if calls(instruction) or instruction.flow is Flow.REPEATS:
        yield RunTo({instruction.end: context.sp})
    else:
        yield Step(context.pc)
    return instruction


def _return_slot(program: Program, stack: Stack, height: int) -> int:
    """Of the outermost frame that is at that height, or above."""
    beneath, chosen = height_of(stack), stack.top.native
    for native in _natives(stack)[1:]:
        beneath -= _calls_in(native)
        if beneath < height:
            break
        chosen = native if _calls_in(native) else chosen
    abi, size = chosen.walk.abi, program.space.machine.arch.word_size
    try:
        if abi.pc in chosen.rule.saved:
            return chosen.cfa + chosen.rule.saved[abi.pc]
        if caller := chosen.unwind():
            return caller.sp - size
        why = "it is the outermost frame"
    except BrokenStack as error:
        why = str(error)
    raise RpcError(Code.NOT_AVAILABLE, f"there is no caller to step out to: {why}")


def _natives(stack: Stack) -> list[NativeFrame]:
    return stack.unwind(1 << 62)


def _calls_in(native: NativeFrame) -> int:
    return len(native.shape.calls) if native.shape else 0
