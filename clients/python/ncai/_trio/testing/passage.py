"""A thread's way through a line, a function or an instruction."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Frame = Mapping[str, Any]


class Done(Protocol):
    async def __call__(self, thread: int) -> None: ...


class Passage:
    """It goes by the stack alone, since any stop may cut its step short."""

    def __init__(self, place: Mapping[str, Any], start: Frame, done: Done) -> None:
        self._place = place
        self._start = start
        self.done = done

    def step(self, frames: Sequence[Frame]) -> dict[str, str] | None:
        """The step that takes the thread further, or None if it has passed."""
        start, keys = self._start, ("frameAddress", "function")
        alike = (all(frame.get(key) == start.get(key) for key in keys) for frame in frames)
        depth = next((depth for depth, same in enumerate(alike) if same), None)
        if depth is None:
            return None
        if depth or "function" in self._place:
            return {"mode": "out"}
        if "address" in self._place:
            return {"mode": "over"} if frames[0]["pc"] == start["pc"] else None
        same_line = frames[0].get("line") == start.get("line")
        return {"mode": "over", "unit": "line"} if same_line else None
