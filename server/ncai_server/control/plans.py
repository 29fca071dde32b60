"""A step is a plan: a generator of moves, and the thread's progress through them."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from ncai_server.arch.machine import Slot
from ncai_server.control.markers import Markers
from ncai_server.control.reports import Policy
from ncai_server.process.tasks import Task


@dataclass(frozen=True, slots=True)
class Step:
    """Run one instruction."""

    origin: int
    enters_handlers: bool = False
    """Whether a signal handler's first instruction ends it. Otherwise the handler runs unseen."""
    escapes: dict[int, int] | None = None
    """Goals, as in `RunTo`, for a handler that does not return."""


@dataclass(frozen=True, slots=True)
class RunTo:
    """Run until this thread reaches one of the addresses."""

    goals: dict[int, int]
    """For each address, the lowest sp that counts: a deeper frame does not."""
    watch: int | None = None
    """A word of memory. The thread's reading or writing it ends the move too."""


Move = Step | RunTo
Moves = Generator[Move, None, dict[str, Any] | None]
"""It may return fields for the `step` event."""


class Plan:
    def __init__(
        self, moves: Moves, task: Task, markers: Markers, policy: Policy, lasting: bool = False
    ) -> None:
        self.policy = policy
        self.lasting = lasting
        """It is one step of a step mode, and survives the suspensions that others cause."""
        self.owner: int | None = None
        """The client that asked for it."""
        self.in_handler = False
        self.shielded = False
        """A handler has just delayed this step. No other may, or a fast timer would starve it."""
        self.outcome: dict[str, Any] = {}
        self._moves = moves
        self._task = task
        self._markers = markers
        self._watched: Slot | None = None
        self._touched = False
        self._goals: dict[int, int] = {}
        self._step: Step | None = None
        self._origin: int | None = None
        try:
            self.needs_running = self._next()
        except BaseException:
            self.close()
            raise

    @property
    def step(self) -> Step | None:
        """The move, if the thread should now be single-stepped."""
        return None if self.in_handler else self._step

    @property
    def awaits_escape(self) -> bool:
        return self.in_handler and bool(self._goals)

    def step_from(self, pc: int) -> None:
        """Its step is now that of a later instruction."""
        self._origin = pc

    def enter_handler(self) -> None:
        """The instruction has faulted, and the handler will never return to it."""
        if (step := self.step) and step.escapes is None and not self.lasting:
            self._step = replace(step, enters_handlers=True)

    def handler_returned(self, pc: int) -> bool:
        """Returns whether the instruction is behind it, as when the handler has skipped it."""
        if not self.in_handler:
            return True  # It has escaped from that handler, and moved on.
        self.in_handler = False
        self.shielded = self._origin == pc
        return not self.shielded

    def notices(self, fired: tuple[Slot, ...]) -> bool:
        """Whether one of these is its watch. If so, the next arrival ends the move."""
        self._touched = self._watched in fired
        return self._touched

    def arrive(self, pc: int, sp: int, stepped: bool) -> bool:
        """The thread is about to run the instruction at `pc`. Returns whether the plan is done."""
        moved = (stepped and self.step) or (pc in self._goals and sp >= self._goals[pc])
        return bool(moved or self._touched) and not self._next()

    def close(self) -> None:
        self._aim(RunTo({}))
        self._moves.close()

    def _next(self) -> bool:
        move: Move | None = None
        try:
            move = next(self._moves)
        except StopIteration as end:
            self.outcome = end.value or {}
        self.shielded = False
        if self._step and self._step.escapes:
            self.in_handler = False
        self._step = move if isinstance(move, Step) else None
        self._origin = self._step.origin if self._step else None
        self._aim(move if isinstance(move, RunTo) else RunTo((move and move.escapes) or {}))
        return move is not None

    def _aim(self, move: RunTo) -> None:
        goals, self._touched = move.goals, False
        before, self._goals = self._goals, goals
        if self._watched and self._watched.address != move.watch:
            watched, self._watched = self._watched, None
            self._markers.release(watched.address, self)
        for address in before.keys() - goals.keys():
            self._markers.release(address, self)
        for address in goals.keys() - before.keys():
            self._markers.claim(address, self, self._task)
        if move.watch is not None and not self._watched:
            self._watched = self._markers.watch(move.watch, self, self._task)
