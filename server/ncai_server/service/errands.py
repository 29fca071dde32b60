"""Work that blocks, done on a thread so that the service goes on serving."""

from collections.abc import Callable
from typing import TypeVar

import trio

from ncai_protocol.errors import Code, RpcError
from ncai_server.service.calls import Call
from ncai_server.service.loop import Loop

T = TypeVar("T")

_AT_ONCE = 4
"""An errand may run the engines' commands, and an observer may ask for thousands."""


class Errands:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._limiter = trio.CapacityLimiter(_AT_ONCE)

    def run(self, call: Call, work: Callable[[], T], then: Callable[[T], None]) -> None:
        """`then` gets the result in a turn of its own. What either raises answers the call."""

        def conclude(outcome: Callable[[], T]) -> None:
            if not call.answered:  # It may have been cancelled, or its client lost.
                call.on_cancel = None
                with self._loop:
                    call.attempt(lambda _: then(outcome()))

        async def errand() -> None:
            async with self._limiter:
                if not call.answered:
                    conclude(await trio.to_thread.run_sync(_capture, work, abandon_on_cancel=True))

        call.on_cancel = lambda: call.fail(RpcError(Code.CANCELLED, "the call was cancelled"))
        self._loop.start_soon(errand)


def _capture(work: Callable[[], T]) -> Callable[[], T]:
    try:
        result = work()
    except Exception as error:
        failure = error

        def fail() -> T:
            raise failure

        return fail
    return lambda: result
