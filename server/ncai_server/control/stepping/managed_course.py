"""Runs through calls and out of frames in a runtime that has a `Course`.

A call comes back to its return address, even if a collection diverts it on the way. It has two
other ends, and the runtime passes a known place before each: an exception's handler, and an
optimised compilation that takes over the caller's frame.
"""

from collections.abc import Generator
from contextlib import suppress

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Context, Flow, Instruction
from ncai_server.control.plans import Move, RunTo, Step
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping.whereabouts import real_caller
from ncai_server.control.thread import Thread
from ncai_server.runtimes.steering import Body, Course, Steering

Part = Generator[Move, None, None]


class Caught(Exception):
    """The thread is in an exception's handler, and will never get to where it was going."""


class Runner:
    """Any of its moves may raise Caught."""

    def __init__(self, thread: Thread, program: Program, steering: Steering, course: Course):
        self.thread = thread
        self.program = program
        self.course = course
        self._steering = steering
        self._bodies: list[Body] = []
        catching = course.catching()
        self._escapes = {catching: 0} if catching else {}
        # Without the loader's hook, the memory map would be read again for every stack.
        program.loader.watch()

    @property
    def context(self) -> Context:
        return self.thread.task.context

    def instruction(self) -> Instruction:
        return self.program.space.instruction(self.context.pc)

    def body(self) -> Body | None:
        """The one that the thread is in."""
        pc = self.context.pc
        body = next((each for each in self._bodies if pc in each.code), None)
        if not body and self.program.is_generated(pc) and (body := self.course.body(pc)):
            self._bodies.append(body)
        return body

    def step(self) -> Part:
        """One instruction. If that faults, the signal's handler throws."""
        instruction, sp = self.instruction(), self.context.sp
        if instruction.flow is Flow.REPEATS:
            yield from self.until({instruction.end: sp})
            return
        yield Step(instruction.address, escapes=self._escapes)
        if self.context.pc in self._escapes:
            yield from self._to_handler(sp)
            # That one was the runtime's own, and the exception is still on its way.
            yield from self.until({})

    def until(self, goals: dict[int, int], floor: int | None = None) -> Part:
        """Exceptions that are caught in frames below `floor` pass unseen."""
        floor = self.context.sp if floor is None else floor
        while True:
            yield RunTo(self._escapes | goals)
            if self.context.pc in goals:
                return
            yield from self._to_handler(floor)

    def over_call(self, call: Instruction) -> Part:
        """Ends after the call, or at the entry of the code that has taken over the frame."""
        sp = self.context.sp
        while self.course.may_replace(call.address):
            entries, hooks = self.course.replacements(call.address), self._steering.hooks().keys()
            yield from self.until(dict.fromkeys(entries | hooks, 0) | {call.end: sp}, sp)
            if self.context.pc not in hooks:
                return
        yield from self.until({call.end: sp})

    def comes_back(self, call: Instruction) -> Generator[Move, None, bool]:
        """The same, but it returns whether the thread is at the next instruction."""
        with suppress(Caught):
            yield from self.over_call(call)
        return self.context.pc == call.end

    def over_one(self) -> Generator[Move, None, bool]:
        """One instruction and all that it calls. Returns whether this frame has gone on."""
        if (instruction := self.instruction()).flow is Flow.CALL:
            return (yield from self.comes_back(instruction))
        with suppress(Caught):
            yield from self.step()
            return True
        return False

    def leave(self) -> Part:
        """From a method to its caller, and from a handler to where its method goes on."""
        stack, body = stack_of(self.program, self.thread), self.body()
        if (caller := real_caller(stack.top)) is None:
            why = stack.truncated or "it is the outermost frame"
            raise RpcError(Code.NOT_AVAILABLE, f"there is no caller to step out to: {why}")
        yield from self.until({caller.pc: caller.sp}, caller.sp)
        if body and (onward := self.resumption(body, self.context.pc)):
            yield from self.until({onward: 0})

    def resumption(self, body: Body, returns_to: int) -> int | None:
        """At the end of a handler, where its method goes on."""
        onward = self.context.unsigned_result
        return onward if self.course.is_own(returns_to) and onward in body.code[1:] else None

    def _to_handler(self, floor: int) -> Part:
        if handlers := self.course.handlers(self.context.arguments):
            yield RunTo(dict.fromkeys(handlers, 0))
            arch = self.program.space.machine.arch
            if self.context.get(arch.register("fp").name) >= floor:
                raise Caught
