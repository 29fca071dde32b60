"""Steps by source line."""

from collections.abc import Generator

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.control.plans import Move, Moves, RunTo, Step
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of, survey_of
from ncai_server.control.stepping import managed
from ncai_server.control.stepping.instructions import Leg, one, until_return
from ncai_server.control.stepping.managed_lines import ManagedLineStep, reach_line
from ncai_server.control.stepping.whereabouts import (
    Chain,
    Whereabouts,
    real_caller,
    shared_depth,
    show_depth,
    whereabouts,
)
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.stacks.positions import positions_of

# A PLT entry or a thunk is over within this many instructions; anything longer is a function.
_LONGEST_STUB = 12
_DEEPEST_SEARCH = 1000


def lines(thread: Thread, program: Program, over: bool, count: int) -> Moves:
    for _ in range(count):
        yield from _LineStep(thread, program, over).moves()
    return None


class _LineStep:
    """It ends at the first statement of another line, as seen from the frame that it is in."""

    def __init__(self, thread: Thread, program: Program, over: bool) -> None:
        self._thread = thread
        self._program = program
        self._over = over
        self._visited: set[int] = set()
        self._runs: set[tuple[int, int]] = set()

    def moves(self) -> Generator[Move, None, None]:
        enter = None if self._over else self._enter_native
        if step := managed.by_statement(self._thread, self._program, enter):
            yield from step.line()
        elif managed.is_inside(self._thread, self._program):
            yield from ManagedLineStep(self._thread, self._program, self._over, self._enter).moves()
        else:
            yield from self._native_moves()
            yield from reach_line(self._thread, self._program)

    def _native_moves(self) -> Generator[Move, None, None]:
        thread, here = self._thread, self._where()
        scope: Chain | None = here.chain[: len(here.chain) - thread.hidden_inlines]
        if thread.hidden_inlines and not self._over:
            show_depth(thread, here.chain, len(here.chain) - thread.hidden_inlines + 1)
            return
        if here.row is None:
            scope = yield from self._regain_lines(must_move=True)
            if scope is None or self._ends(self._where(), scope):
                return
        while scope:
            instruction = self._program.space.instruction(here.pc)
            context = thread.task.context
            sp, in_frame = context.sp, instruction.flow is not Flow.RETURN
            if thread.task.in_syscall or context.restarting:
                in_frame = yield from one(thread, self._program, over=True)
            elif managed.calls(instruction) and not self._over:
                yield Step(here.pc)
                if (yield from self._enter(instruction.end, sp)):
                    return
                in_frame = thread.task.context.pc == instruction.end
            elif here.pc in self._visited and _is_local(instruction):
                yield RunTo(dict.fromkeys(self._exits(), 0))
            else:
                self._note(here)
                in_frame &= yield from one(thread, self._program, over=True)
            here = self._where()
            if in_frame and not shared_depth(here.chain, scope):
                # A tail call: the callee has taken over this frame's return.
                caller = real_caller(stack_of(self._program, thread).top)
                if caller is None or (yield from self._enter(caller.pc, caller.sp)):
                    return
                in_frame = False
            if not in_frame:
                scope = yield from self._regain_lines(must_move=False)
                here = self._where()
            if scope and self._ends(here, scope):
                return

    def _where(self) -> Whereabouts:
        return whereabouts(self._thread, self._program)

    def _ends(self, here: Whereabouts, scope: Chain) -> bool:
        depth = max(shared_depth(here.chain, scope), 1)
        now, before = here.chain[depth - 1], scope[depth - 1]
        if here.row is None or not here.starts(depth):
            return False
        if (now.file, now.line) != (before.file, before.line):
            show_depth(self._thread, here.chain, depth)
            return True
        if len(here.chain) > depth and not self._over:
            show_depth(self._thread, here.chain, depth + 1)
            return True
        return False

    def _enter(self, return_address: int, sp: int) -> Leg:
        """At the start of a callee: stops in it if it has lines, and else runs through it."""
        step = not self._over and managed.by_statement(
            self._thread, self._program, self._enter_native
        )
        return (yield from (step.enter if step else self._enter_native)(return_address, sp))

    def _enter_native(self, return_address: int, sp: int) -> Leg:
        thread, program = self._thread, self._program
        if not self._over:
            yield from self._pass_stubs(sp)
            here, module = self._where(), program.loader.module_at(thread.task.context.pc)
            if here.row and module and module.debug:
                function = here.chain[0].function
                if function and function.entry + here.bias == here.pc:
                    body = module.debug.after_prologue(function.entry) + here.bias
                    if body != here.pc:
                        yield RunTo({return_address: sp, body: 0})
                if self._is_in_callee(return_address, sp):
                    show_depth(thread, self._where().chain, 1)
                    return True
        if self._is_in_callee(return_address, sp):
            yield from until_return(thread, program, return_address, sp)
        return False

    def _is_in_callee(self, return_address: int, sp: int) -> bool:
        """With a link register, a call need not move the stack pointer."""
        context = self._thread.task.context
        is_linked = self._program.space.machine.frames.link is not None
        return context.sp < sp or (is_linked and context.sp == sp and context.pc != return_address)

    def _pass_stubs(self, sp: int) -> Generator[Move, None, None]:
        """Goes through the PLT, and through the loader when it binds the call."""
        thread, program = self._thread, self._program
        loader = program.loader.known.at(program.view.auxiliary_vector().get(procfs.AT_BASE, 0))
        budget, binding = _LONGEST_STUB, False
        while True:
            here = self._where()
            flow = program.space.instruction(here.pc).flow
            binding = bool(loader and here.pc in loader and (binding or budget < _LONGEST_STUB))
            if binding:
                # On i386 it goes on to the function by a `ret` from further down the stack.
                if flow is Flow.RETURN and thread.task.context.return_sp >= sp:
                    return
            elif here.row or not budget or flow not in (Flow.PLAIN, Flow.JUMP):
                return
            else:
                budget -= 1
            if not (yield from one(thread, program, over=True)):
                return

    def _regain_lines(self, must_move: bool) -> Generator[Move, None, Chain | None]:
        """After a return, or in code without lines: the line that the thread is in the middle of.

        None if no frame has lines, and the step should end where it is.
        """
        thread, program = self._thread, self._program
        self._visited.clear()
        self._runs.clear()
        while stack_of(program, thread).top.kind == "signal":
            yield from one(thread, program, over=True)
            must_move = False
        stack = stack_of(program, thread)
        if stack.top.native.shape:
            return None
        if not self._where().row:
            callers = (f for f in stack.frames(1, _DEEPEST_SEARCH) if not f.synthesized)
            outer = (frame for frame in callers if frame.line or frame.native.shape)
            goal = next(outer, None) or (real_caller(stack.top) if must_move else None)
            if goal is None and must_move:
                raise RpcError(
                    Code.NOT_AVAILABLE,
                    f"there is no line information at {stack.top.pc:#x}, and no caller to return "
                    "to; step by instruction instead",
                )
            if goal is None:
                return None
            yield from until_return(thread, program, goal.pc, goal.sp)
        if not self._where().row:
            return None
        call = survey_of(program).spot(thread.task.context.pc, in_call=True)
        return positions_of(call)[::-1]

    def _note(self, here: Whereabouts) -> None:
        if here.row:
            self._visited.add(here.pc)
            self._runs.add((here.row.start + here.bias, here.row.end + here.bias))

    def _exits(self) -> set[int]:
        """The line loops. It can run freely up to any instruction that may lead out of it."""
        machine, sites = self._program.space.machine, self._program.sites
        exits: set[int] = set()
        onward: set[int | None] = set()
        for start, end in self._runs:
            onward.add(end)
            for instruction in machine.disassemble(sites.read(start, end - start), start, "intel"):
                if not _is_local(instruction):
                    exits.add(instruction.address)
                    if not instruction.valid:
                        break
                elif instruction.flow is Flow.JUMP:
                    onward.add(instruction.target)
        outside = (
            at for at in onward if at and not any(low <= at < high for low, high in self._runs)
        )
        return exits.union(outside)


def _is_local(instruction: Instruction) -> bool:
    """Whether all the places that can come next are known without running it."""
    if instruction.flow is Flow.JUMP:
        return instruction.target is not None
    return instruction.valid and instruction.flow not in (Flow.CALL, Flow.RETURN)
