"""What a native stack can tell about a `CFrame`, when the interpreter's own data leaves a doubt."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain

from ncai_server.target.module import Module
from ncai_server.unwind.frames import BrokenStack, NativeFrame

PUSHED = 64
"""A function's frame varies by so much, with the arguments of the call that it is making."""


class Natives:
    def __init__(self, frame: NativeFrame, interpreter: Module) -> None:
        self._frame = frame
        self._interpreter = interpreter

    def is_busy(self, address: int) -> bool:
        """Whether it is in the interpreter's innermost frame, and that is not at a call."""
        with suppress(BrokenStack):
            return bool(self._busy and self._busy.sp <= address < self._busy.cfa)
        return False

    def next_like(self, address: int) -> int | None:
        """The same place in the next frame that is of the busy one's size."""
        with suppress(BrokenStack):
            if busy := self._busy:
                for frame in outwards(busy.unwind()):
                    is_like = abs(frame.cfa - frame.sp - (busy.cfa - busy.sp)) <= PUSHED
                    if is_like and frame.spot.module is self._interpreter:
                        return frame.cfa - (busy.cfa - address)
        return None

    def is_foreign(self, address: int) -> bool:
        """Whether it is surely in the frame of another module."""
        with suppress(BrokenStack):
            for frame in chain(inwards(self._frame.callee), outwards(self._frame)):
                if frame.sp <= address < frame.cfa:
                    is_other = frame.spot.module not in (None, self._interpreter)
                    return is_other and not frame.rule.guess
        return False

    @cached_property
    def _busy(self) -> NativeFrame | None:
        own = [each for each in inwards(self._frame) if each.spot.module is self._interpreter]
        return own[-1] if own and not own[-1].spot.in_call else None


def inwards(frame: NativeFrame | None) -> Iterator[NativeFrame]:
    while frame:
        yield frame
        frame = frame.callee


def outwards(frame: NativeFrame | None) -> Iterator[NativeFrame]:
    """Raises BrokenStack."""
    while frame:
        yield frame
        frame = frame.unwind()
