"""Steps by instruction, and runs through calls."""

from collections.abc import Generator

from ncai_server.arch.machine import Flow
from ncai_server.control.plans import Move, Moves, RunTo, Step
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping import managed
from ncai_server.control.thread import Thread
from ncai_server.target.lookup import lookup

Leg = Generator[Move, None, bool]
"""Part of a step. It returns False if longjmp or an exception took the thread somewhere else."""

_LONG_JUMPS = ("longjmp", "siglongjmp", "_longjmp", "__longjmp_chk")
# A personality routine calls this with the landing pad that it has found.
_SETS_LANDING_PAD = "_Unwind_SetIP"
_LONGEST_JUMP = 10_000


def instructions(
    thread: Thread, program: Program, over: bool, count: int, trace: bool = False
) -> Moves:
    """A `trace` enters every signal handler; a step only that of the signal it starts with."""
    for _ in range(count):
        enters = not over and (trace or thread.task.signal is not None)
        runner = over and not trace and managed.runner_for(thread, program)
        if not (yield from runner.over_one() if runner else one(thread, program, over, enters)):
            break
    return None


def one(thread: Thread, program: Program, over: bool, enters_handlers: bool = False) -> Leg:
    task, space = thread.task, program.space
    context = task.context
    if task.in_syscall or context.restarting:
        yield Step(context.pc - len(space.machine.syscall), enters_handlers)
        return True
    instruction = space.instruction(context.pc) if over else None
    if instruction and managed.calls(instruction):
        if managed.is_inside(thread, program):
            return (yield from managed.over_call(thread, program, instruction))
        return (yield from until_return(thread, program, instruction.end, context.sp))
    if instruction and instruction.flow is Flow.REPEATS:
        yield RunTo({instruction.end: context.sp})
    else:
        yield Step(context.pc, enters_handlers)
    return True


def until_return(thread: Thread, program: Program, address: int, sp: int) -> Leg:
    """Runs until a call returns with that sp, or is abandoned for its caller or a frame beyond."""
    jumps = _addresses(program, _LONG_JUMPS)
    throws = _addresses(program, (_SETS_LANDING_PAD,))
    goals = dict.fromkeys(jumps | throws, 0) | {address: sp}
    while True:
        yield RunTo(goals)
        context = thread.task.context
        if context.pc == address and context.sp >= sp:
            return True
        if context.pc in throws:
            goals = goals | {context.argument(1, program.sites): sp}
        elif context.pc in jumps:
            yield from _follow_long_jump(thread, program)
            # Where `setjmp` has returned, its argument may still be on the stack.
            if thread.task.context.sp >= sp or (stack_of(program, thread).top.cfa or 0) > sp:
                return False
        else:
            return False


def _follow_long_jump(thread: Thread, program: Program) -> Generator[Move, None, None]:
    """Its buffer is scrambled, so the way to learn where it goes is to go along."""
    entry_sp, abi = thread.task.context.sp, program.space.machine.frames
    for _ in range(_LONGEST_JUMP):
        context = thread.task.context
        instruction = program.space.instruction(context.pc)
        flow = instruction.flow
        is_indirect = flow in (Flow.JUMP, Flow.RETURN) and instruction.target is None
        yield Step(context.pc)
        context = thread.task.context
        if flow in (Flow.JUMP, Flow.RETURN) and context.sp > entry_sp:
            return
        # With a link register, a jump within the caller leaves the stack pointer as it was.
        is_level = abi.link is not None and context.sp == entry_sp
        if is_level and is_indirect and abi.follows_call(program.view.read, context.pc):
            return


def _addresses(program: Program, names: tuple[str, ...]) -> set[int]:
    modules = program.loader.current()
    if names not in program.remembered:
        found = (each for name in names for each in lookup(modules, name))
        program.remembered[names] = {each.address for each in found if each.kind == "function"}
    addresses: set[int] = program.remembered[names]
    return addresses
