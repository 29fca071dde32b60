"""Turns the CPU's counter, which probes read, into the server's time."""

from collections.abc import Callable
from time import monotonic, sleep

_FIRST_SPAN = 0.002
_TRIES = 3


class Clock:
    """Its rate is measured from the first reading to the latest, so it gets ever more exact."""

    def __init__(self, ticks: Callable[[], int]) -> None:
        self._ticks = ticks
        self._first = self._reading()
        sleep(_FIRST_SPAN)
        self.adjust()

    def adjust(self) -> None:
        self._count, self._time = self._reading()
        self.period = (self._time - self._first[1]) / max(self._count - self._first[0], 1)
        """The seconds in a tick."""

    def seconds(self, ticks: int) -> float:
        return self._time + (ticks - self._count) * self.period

    def _reading(self) -> tuple[int, float]:
        """The one that we were least interrupted in."""
        readings = [(monotonic(), self._ticks(), monotonic()) for _ in range(_TRIES)]
        before, count, after = min(readings, key=lambda each: each[2] - each[0])
        return count, (before + after) / 2
