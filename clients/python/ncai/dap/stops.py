"""Which threads the editor has been told are stopped, and why."""

from ncai.dap.editor import Json


class Stops:
    def __init__(self) -> None:
        self._most_are_stopped = False
        self._exceptions: set[int] = set()
        self.causes: dict[int, Json] = {}
        """The event that stopped each thread, for those that one names."""

    @property
    def all(self) -> bool:
        return self._most_are_stopped and not self._exceptions

    def holds(self, thread: int | None) -> bool:
        """Whether this thread is stopped or, with None, any is."""
        if thread is None:
            return self._most_are_stopped or bool(self._exceptions)
        return self._most_are_stopped != (thread in self._exceptions)

    def stopped(self, event: Json) -> None:
        self._set(None if event["suspended"] == "all" else event["thread"], stopped=True)
        if "thread" in event:
            self.causes[event["thread"]] = event

    def resumed(self, thread: int | None) -> None:
        self._set(thread, stopped=False)
        if thread is None:
            self.causes.clear()
        else:
            self.causes.pop(thread, None)

    def ended(self, thread: int) -> None:
        self._exceptions.discard(thread)
        self.causes.pop(thread, None)

    def _set(self, thread: int | None, *, stopped: bool) -> None:
        if thread is None:
            self._most_are_stopped = stopped
            self._exceptions.clear()
        elif stopped == self._most_are_stopped:
            self._exceptions.discard(thread)
        else:
            self._exceptions.add(thread)
