"""A step is a plan: a generator of moves, and the thread's progress through them."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ncai_server.control.markers import Markers
from ncai_server.control.reports import Policy


@dataclass(frozen=True, slots=True)
class Step:
    """Run one instruction."""

    origin: int
    enters_handlers: bool = False
    """Whether a signal handler's first instruction ends it. Otherwise the handler runs unseen."""


@dataclass(frozen=True, slots=True)
class RunTo:
    """Run until this thread reaches one of the addresses."""

    goals: dict[int, int]
    """For each address, the lowest sp that counts: a deeper frame does not."""


Move = Step | RunTo
Moves = Generator[Move, None, dict[str, Any] | None]
"""It may return fields for the `step` event."""


class Plan:
    def __init__(
        self, moves: Moves, markers: Markers, policy: Policy, lasting: bool = False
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
        self._markers = markers
        self._goals: dict[int, int] = {}
        self._step: Step | None = None
        try:
            self.needs_running = self._next()
        except BaseException:
            self.close()
            raise

    @property
    def step(self) -> Step | None:
        """The move, if the thread should now be single-stepped."""
        return None if self.in_handler else self._step

    def handler_returned(self, pc: int) -> bool:
        """Returns whether the instruction is behind it, as when the handler has skipped it."""
        self.in_handler = False
        self.shielded = bool(self._step and self._step.origin == pc)
        return not self.shielded

    def arrive(self, pc: int, sp: int, stepped: bool) -> bool:
        """The thread is about to run the instruction at `pc`. Returns whether the plan is done."""
        moved = (stepped and self.step) or (pc in self._goals and sp >= self._goals[pc])
        return bool(moved) and not self._next()

    def close(self) -> None:
        self._aim({})
        self._moves.close()

    def _next(self) -> bool:
        move: Move | None = None
        try:
            move = next(self._moves)
        except StopIteration as end:
            self.outcome = end.value or {}
        self.shielded = False
        self._step = move if isinstance(move, Step) else None
        self._aim(move.goals if isinstance(move, RunTo) else {})
        return move is not None

    def _aim(self, goals: dict[int, int]) -> None:
        before, self._goals = self._goals, goals
        for address in before.keys() - goals.keys():
            self._markers.release(address, self)
        for address in goals.keys() - before.keys():
            self._markers.claim(address, self)
