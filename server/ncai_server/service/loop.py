"""What synchronous code needs from the event loop."""

from collections.abc import Callable

import trio

from ncai_server.service.readers import Readers


class Loop:
    """`with loop:` is one *turn*: the handling of all that one read brought.

    Writes are put off to the end of the turn, so that an event and the reply that follows it cost
    one system call here and one wake-up at the client.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self.start_soon = nursery.start_soon
        self.read = Readers().read
        self._in_turn = False
        self._deferred: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        self._in_turn = True

    def __exit__(self, *_: object) -> None:
        try:
            for action in self._deferred:  # An action may defer another.
                action()
        finally:
            self._deferred.clear()
            self._in_turn = False

    def defer(self, action: Callable[[], None]) -> None:
        """Runs `action` at the end of this turn or, outside one, now."""
        if self._in_turn:
            self._deferred.append(action)
        else:
            action()

    def after(self, seconds: float, action: Callable[[], None]) -> trio.CancelScope:
        """Runs `action` in a turn of its own, unless the scope is cancelled first."""
        scope = trio.CancelScope()

        async def timer() -> None:
            with scope:
                await trio.sleep(seconds)
            if not scope.cancel_called:
                with self:
                    action()

        self.start_soon(timer)
        return scope


class Bell:
    """Wakes tasks that wait for synchronous code. Ringing it costs nothing when none does."""

    def __init__(self) -> None:
        self._rung: trio.Event | None = None

    def ring(self) -> None:
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def wait(self) -> None:
        if self._rung is None:
            self._rung = trio.Event()
        await self._rung.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()
