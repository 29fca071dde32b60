"""When a thread was somewhere, whether a probe or a trap saw it there."""

from time import monotonic
from typing import NamedTuple

from ncai_server.control.probing.clock import Clock
from ncai_server.control.thread import Thread


class Moment(NamedTuple):
    time: float
    held: float
    """Between two of a thread's, it grows by the seconds for which we held the thread."""
    ticks: int | None = None

    def since(self, earlier: "Moment", clock: Clock) -> float:
        """The seconds for which the thread was free to run."""
        if self.ticks is not None and earlier.ticks is not None and self.held == earlier.held:
            # The clock may be adjusted in between, by more than a short call takes.
            return max(self.ticks - earlier.ticks, 0) * clock.period
        return max(self.time - earlier.time - max(self.held - earlier.held, 0.0), 0.0)


class Moments:
    """A thread's times never fall, although the clock is adjusted."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._latest: dict[Thread, float] = {}

    def of_stop(self, thread: Thread) -> Moment:
        now = monotonic()
        return Moment(self.at_least(thread, now), now - thread.task.ran)

    def of_record(self, thread: Thread, ticks: int) -> Moment:
        time, task = self.clock.seconds(ticks), thread.task
        began, ran = task.resumed_at, task.ran
        if task.stints and (time < began or task.stints[-1][0] == began):
            earlier = (each for each in reversed(task.stints) if each[0] <= time)
            began, ran = next(earlier, task.stints[0])
        return Moment(self.at_least(thread, time), began - ran, ticks)

    def at_least(self, thread: Thread, time: float) -> float:
        time = self._latest[thread] = max(time, self._latest.get(thread, time))
        return time

    def forget(self, thread: Thread) -> None:
        self._latest.pop(thread, None)
