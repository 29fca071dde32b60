"""Keeps Ctrl-C out of the few lines where it would lose bytes of the stream."""

import sys
import threading

# The public `signal` wraps these in enum conversions that cost more than a system call.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from types import FrameType
from typing import Any


class HeldInterrupt:
    """A SIGINT that arrives in the block has its usual effect when the block ends."""

    __slots__ = ("_arrived", "_handler")

    def __enter__(self) -> None:
        self._arrived = False
        self._handler: Any = None
        if threading.get_ident() == threading.main_thread().ident and callable(getsignal(SIGINT)):
            self._handler = signal(SIGINT, self._hold)

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            signal(SIGINT, self._handler)
            if self._arrived:
                # Given no frame, trio's handler would keep it for the task's next `await`.
                self._handler(SIGINT, sys._getframe(1))

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._arrived = True
