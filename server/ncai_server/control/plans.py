"""A step is a plan: a generator of moves, and the thread's progress through them."""

from collections.abc import Generator
from dataclasses import dataclass

from ncai_server.arch.machine import Flow
from ncai_server.control.reports import Policy
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread
from ncai_server.patching.sites import Sites


@dataclass(frozen=True, slots=True)
class Step:
    """Run one instruction."""

    origin: int
    enters_handlers: bool = False
    """Whether a signal handler's first instruction ends it. Otherwise the handler runs unseen."""


@dataclass(frozen=True, slots=True)
class RunTo:
    """Run until this thread reaches the address, other than in a deeper frame."""

    address: int
    sp: int


Move = Step | RunTo
Moves = Generator[Move, None, None]


class Plan:
    def __init__(self, moves: Moves, sites: Sites, policy: Policy, lasting: bool = False) -> None:
        self.policy = policy
        self.lasting = lasting
        """It is one step of a step mode, and survives the suspensions that others cause."""
        self.in_handler = False
        self.shielded = False
        """A handler has just delayed this step. No other may, or a fast timer would starve it."""
        self._moves = moves
        self._sites = sites
        self._goal: RunTo | None = None
        self._step: Step | None = None
        self._next()

    @property
    def step(self) -> Step | None:
        """The move, if the thread should now be single-stepped."""
        return None if self.in_handler else self._step

    def handler_returns_to(self, pc: int, sp: int) -> None:
        self._aim(RunTo(pc, sp))

    def arrive(self, pc: int, sp: int, stepped: bool) -> bool:
        """The thread is about to run the instruction at `pc`. Returns whether the plan is done."""
        if self._goal is None:
            return stepped and self.step is not None and not self._next()
        if pc != self._goal.address or sp < self._goal.sp:
            return False
        self._aim(None)
        if self.in_handler:
            self.in_handler = False
            if self._step and self._step.origin == pc:
                self.shielded = True
                return False
        return not self._next()

    def close(self) -> None:
        self._aim(None)
        self._moves.close()

    def _next(self) -> bool:
        move = next(self._moves, None)
        self.shielded = False
        self._step = move if isinstance(move, Step) else None
        self._aim(move if isinstance(move, RunTo) else None)
        return move is not None

    def _aim(self, goal: RunTo | None) -> None:
        if self._goal:
            self._sites.release(self._goal.address, self)
        self._goal = None
        if goal:
            self._sites.claim(goal.address, self)
        self._goal = goal


def instructions(
    thread: Thread, space: Space, over: bool, count: int, trace: bool = False
) -> Moves:
    """A `trace` enters every signal handler; a step only that of the signal it starts with."""
    task = thread.task
    for _ in range(count):
        context = task.context
        enters = not over and (trace or task.signal is not None)
        if task.in_syscall or context.restarting:
            yield Step(context.pc - len(space.machine.syscall), enters)
            continue
        instruction = space.instruction(context.pc) if over else None
        # A call to the next instruction only fetches the pc, and never returns.
        if (
            instruction
            and instruction.flow in _RUN_THROUGH
            and instruction.target != instruction.end
        ):
            yield RunTo(instruction.end, context.sp)
        else:
            yield Step(context.pc, enters)


_RUN_THROUGH = (Flow.CALL, Flow.REPEATS)
