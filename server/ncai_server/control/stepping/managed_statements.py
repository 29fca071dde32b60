"""Steps by line, and out, in a runtime whose compiler records where each statement starts."""

from collections.abc import Callable, Generator

from ncai_server.arch.machine import Flow, Instruction
from ncai_server.control.plans import Move
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.managed_course import Caught, Part, Runner
from ncai_server.control.stepping.whereabouts import real_caller
from ncai_server.runtimes.steering import Body
from ncai_server.target.view import read_word

Leg = Generator[Move, None, bool]
"""It returns True if the step has ended."""
Line = tuple[str | None, int | None]

_LONGEST_GLUE = 400
"""The runtime's instructions between a call and its callee, without those that they call."""
_DEEPEST_SEARCH = 1000
_LONGEST_LOOP = 2000
_DIRECT_CALL = 5


class StatementStep:
    def __init__(self, runner: Runner, enter: Callable[[int, int], Leg] | None) -> None:
        """With `enter` it steps into calls. That stops in a native callee, or runs through it."""
        self._runner = runner
        self._enter = enter

    def line(self) -> Part:
        runner = self._runner
        top, body = stack_of(runner.program, runner.thread).top, runner.body()
        if body and body.statements:
            yield from self._guarded(self._within(body, (top.file, top.line)))
        else:
            # The entry of an async method has the line of its body, which is another method.
            yield from self._guarded(self._abandon(bool(self._enter or top.line)))

    def out(self) -> Part:
        yield from self._guarded(self._out())

    def reach_line(self) -> Part:
        yield from self._guarded(self._climb())

    def enter(self, return_address: int, sp: int) -> Leg:
        """At the start of something that native code has called."""
        try:
            return (yield from self._descend(return_address, sp))
        except Caught:
            yield from self._guarded(self._in_handler())
            return True

    def _guarded(self, moves: Part) -> Part:
        while True:
            try:
                yield from moves
                return
            except Caught:
                moves = self._in_handler()

    def _in_handler(self) -> Part:
        body = self._runner.body()
        yield from self._within(body, None) if body and body.statements else self._climb()

    def _out(self) -> Part:
        yield from self._runner.leave()
        while (body := self._runner.body()) and body.passes_on:
            yield from self._runner.leave()

    def _within(self, body: Body, line: Line | None) -> Part:
        """To the next statement on another line. Without a line, to the first, entering nothing."""
        runner, seen = self._runner, set()
        while line or runner.context.pc not in body.statements:
            instruction = runner.instruction()
            enters = bool(line and self._enter)
            exits = self._exits(body, line, enters) if instruction.address in seen else None
            seen.add(instruction.address)
            if exits and instruction.address not in exits:
                yield from runner.until(dict.fromkeys(exits, runner.context.sp))
            elif (yield from self._advance(body, instruction, enters)):
                return
            body = runner.body() or body
            if body.statements.get(runner.context.pc, line) != line:
                return

    def _advance(self, body: Body, instruction: Instruction, enters: bool) -> Leg:
        """Past one instruction, and whatever it calls."""
        runner, sp = self._runner, self._runner.context.sp
        if instruction.flow is Flow.RETURN:
            returns_to = read_word(runner.program.view, sp)
            if onward := runner.resumption(body, returns_to):
                yield from runner.until({onward: 0})
                return False
            if not self._follows_finally(body, returns_to):
                yield from runner.leave()
                yield from self._climb()
                return True
        if instruction.flow is Flow.CALL and not _calls_finally(body, instruction):
            if enters and not runner.course.may_replace(instruction.address):
                yield from runner.step()
                return (yield from self._descend(instruction.end, sp))
            yield from runner.over_call(instruction)
            return False
        yield from runner.step()
        if runner.context.pc in body.code:
            return False
        yield from self._abandon(enters)  # A tail call.
        return True

    def _follows_finally(self, body: Body, address: int) -> bool:
        call = address - _DIRECT_CALL
        space = self._runner.program.space
        return call in body.code and _calls_finally(body, space.instruction(call))

    def _abandon(self, enters: bool) -> Part:
        """From code that is not the step's own: on to what it calls, or else back to a caller."""
        runner = self._runner
        caller = real_caller(stack_of(runner.program, runner.thread).top)
        if not (caller and enters):
            yield from runner.leave()
        elif (yield from self._descend(caller.pc, caller.sp)):
            return
        yield from self._climb()

    def _descend(self, return_address: int, sp: int) -> Leg:
        """Through stubs, and through the compiler at a first call, to a callee that has lines."""
        runner = self._runner
        for _ in range(_LONGEST_GLUE):
            pc, body = runner.context.pc, runner.body()
            if body and body.statements:
                yield from self._within(body, None)
                return True
            if not (body or runner.course.is_own(pc) or runner.program.is_generated(pc)):
                if self._enter:
                    return (yield from self._enter(return_address, sp))
                break
            instruction = runner.instruction()
            if (body and not body.passes_on) or instruction.flow is Flow.RETURN:
                break
            if instruction.flow is not Flow.CALL:
                yield from runner.step()
            elif body:
                own_sp = runner.context.sp
                yield from runner.step()
                if (yield from self._descend(instruction.end, own_sp)):
                    return True
            else:
                yield from runner.over_call(instruction)
        yield from runner.until({return_address: sp}, sp)
        return False

    def _climb(self) -> Part:
        """To the nearest frame with lines, if there is one.

        It goes frame by frame, since those just beneath a handler are never returned to.
        """
        while self._nearest_line():
            yield from self._runner.leave()

    def _nearest_line(self) -> int | None:
        runner, in_runtime = self._runner, False
        for frame in stack_of(runner.program, runner.thread).frames(0, _DEEPEST_SEARCH):
            # Beyond the runtime, native code is what has started the thread.
            in_runtime |= runner.course.is_own(frame.pc)
            if frame.line and not frame.synthesized and (frame.position.call or not in_runtime):
                return frame.index
        return None

    def _exits(self, body: Body, line: Line | None, enters: bool) -> set[int] | None:
        """The line loops. It can run freely to these, if no breakpoint has to give way for that."""
        runner, program = self._runner, self._runner.program
        room = program.space.machine.debug_registers.count - len(program.slots.current)
        ahead, visited, exits = [runner.context.pc], set(), set()
        while ahead:
            if (at := ahead.pop()) in visited:
                continue
            visited.add(at)
            instruction = program.space.instruction(at)
            if body.statements.get(at, line) != line or self._needs_care(body, instruction, enters):
                exits.add(at)
            elif instruction.flow is not Flow.JUMP:
                ahead.append(instruction.end)
            else:
                is_conditional = "jmp" not in instruction.text
                ahead += [instruction.target or 0, *[instruction.end] * is_conditional]
            if len(exits) > room or len(visited) > _LONGEST_LOOP:
                return None
        return exits

    def _needs_care(self, body: Body, instruction: Instruction, enters: bool) -> bool:
        if instruction.flow is Flow.CALL:
            replaces = self._runner.course.may_replace(instruction.address)
            return enters or replaces or _calls_finally(body, instruction)
        if instruction.flow is Flow.JUMP:
            return (instruction.target or 0) not in body.code
        # The goals tell this frame from deeper ones by its stack pointer.
        moves_sp = instruction.text.startswith(("push", "pop ")) or " rsp," in instruction.text
        is_last = instruction.end not in body.code or instruction.flow is Flow.RETURN
        return moves_sp or is_last or not instruction.valid


def _calls_finally(body: Body, instruction: Instruction) -> bool:
    """When no exception is under way, a method itself calls such a handler."""
    return instruction.flow is Flow.CALL and (instruction.target or 0) in body.code[1:]
