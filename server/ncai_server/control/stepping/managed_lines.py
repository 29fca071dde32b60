"""Steps by line in managed code. Compiled code has a line only where it has a record."""

from collections.abc import Callable, Generator

from ncai_server.control.plans import Move, Step
from ncai_server.control.program import Program
from ncai_server.control.stacks import stack_of
from ncai_server.control.stepping import managed
from ncai_server.control.stepping.instructions import Leg, one
from ncai_server.control.stepping.managed import Part
from ncai_server.control.thread import Thread
from ncai_server.stacks import Stack

_Lines = list[tuple[str | None, int | None]]
"""Of a frame's method, then of the calls that are shown as inlined in it."""


def reach_line(thread: Thread, program: Program) -> Part:
    """A JNI function returns to its native method, which has no line. Its caller has."""
    if step := managed.by_statement(thread, program):
        yield from step.reach_line()
        return
    yield from managed.settle(thread, program)
    if managed.is_inside(thread, program) and not stack_of(program, thread).top.line:
        yield from managed.out(thread, program)


class ManagedLineStep:
    def __init__(
        self, thread: Thread, program: Program, over: bool, enter: Callable[[int, int], Leg]
    ) -> None:
        """`enter` stops in a native callee if that has lines, and else runs through it."""
        self._thread = thread
        self._program = program
        self._over = over
        self._enter = enter
        # Without the loader's hook, the memory map would be read again for every stack.
        program.loader.watch()
        self._stretch = managed.stretch_at(program, thread.task.context.pc)

    def moves(self) -> Part:
        thread, program = self._thread, self._program
        if thread.hidden_inlines and not self._over and self._is_recorded():
            self._hide(thread.hidden_inlines - 1)
            return
        stack = stack_of(program, thread)
        height, home, start = managed.height_of(stack), _activation(stack), _lines(stack)
        while (yield from self._advance()):
            stack = stack_of(program, thread)
            if not (call := stack.top.position.call):
                continue
            if _activation(stack) != home:
                now = managed.height_of(stack)
                if now < height:
                    yield from reach_line(thread, program)
                    return
                if now >= height + max(len(start), 1) and self._over:
                    yield from managed.down_to(thread, program, now)
                    self._stretch = managed.stretch_at(program, thread.task.context.pc)
                    continue
                if now > height and not self._over and managed.real_top(stack).line:
                    self._hide(managed.real_top(stack).index)
                    return
                # Otherwise the runtime has replaced the frame with another for the same call.
                home = _activation(stack) if now == height else home
            if call.line and (call.exact or self._is_recorded()):
                here = _lines(stack)
                same = _shared(here, start)
                if same < max(len(start), 1) or (same < len(here) and not self._over):
                    self._hide(max(len(here) - same - 1, 0))
                    return

    def _advance(self) -> Generator[Move, None, bool]:
        """To where the line may be another. False if the step has ended in native code."""
        thread, program = self._thread, self._program
        while True:
            context = thread.task.context
            last, sp = program.space.instruction(context.pc), context.sp
            if self._over or not managed.calls(last):
                yield from one(thread, program, over=True)
            else:
                yield Step(context.pc)
                is_native = not managed.is_inside(thread, program)
                if is_native and (yield from self._enter(last.end, sp)):
                    return False
            pc = thread.task.context.pc
            left = managed.jumps_away(last) or (managed.calls(last) and pc != last.end)
            if left or pc not in self._stretch.code:
                self._stretch = managed.stretch_at(program, pc)
                return managed.is_inside(thread, program)
            if self._is_recorded():
                return True

    def _is_recorded(self) -> bool:
        instruction = self._program.space.instruction(self._thread.task.context.pc)
        return managed.is_recorded(self._stretch, instruction)

    def _hide(self, inlines: int) -> None:
        self._thread.hidden_inlines, self._thread.stack = inlines, None


def _activation(stack: Stack) -> tuple[str | None, int | None]:
    top = managed.real_top(stack)
    return top.name, top.cfa


def _lines(stack: Stack) -> _Lines:
    frames = stack.frames(0, managed.real_top(stack).index + 1)
    return [(frame.name, frame.line) for frame in reversed(frames) if frame.position.call]


def _shared(first: _Lines, second: _Lines) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
