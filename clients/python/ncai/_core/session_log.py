"""What the events of one session have told so far."""

from collections import deque
from typing import Any

from ncai.errors import TargetExited
from ncai_protocol.series import Series, last_seq

from .backlog import Backlog, RawEvent
from .cpu import Cpu
from .output import Output
from .rows import Rows

ENDINGS = ("exit", "detach")


class SessionLog:
    def __init__(self, session: int, pid: int, cpu: Cpu) -> None:
        self.session = session
        self.pid = pid
        self.cpu = cpu
        self.seq = 0
        """The latest event's. No event that suspends a thread is ever filtered out."""
        self.backlog = Backlog()
        self.recordings: tuple[Rows, ...] = ()
        self.output = {"stdout": Output(), "stderr": Output()}
        self.end: RawEvent | None = None
        self.core: dict[str, Any] | None = None
        self.last_words: RawEvent | None = None
        """In a core, the one stop that there will ever be."""
        self.children: list[SessionLog] = []
        self._unclaimed_children: deque[SessionLog] = deque()
        self._stops: dict[int | None, RawEvent] = {}
        """By thread, the events that hold it suspended and that no call has returned yet."""

    def record(self, event: RawEvent) -> "SessionLog | None":
        """Returns the log of the followed child that the event announces, if it does."""
        self.backlog.put(event)
        for rows in self.recordings:
            rows.offer(event)
        self.seq = max(self.seq, event["seq"])
        if event["suspended"] != "none":
            self.stopped(event)
        kind = event["kind"]
        if kind == "consoleOutput" and event["stream"] in self.output:
            self.output[event["stream"]].append(event["data"])
        elif kind == "resume":
            self.resumed(None if event["all"] else event.get("thread"))
        elif kind == "exec":
            self.cpu = self.cpu.after(event)
        elif kind in ENDINGS:
            self.returned(event)
        elif kind == "fork" and "childSession" in event:
            child = SessionLog(event["childSession"], event["child"], self.cpu)
            self.children.append(child)
            self._unclaimed_children.append(child)
            return child
        return None

    def record_series(self, series: Series, size: int) -> None:
        self.backlog.put_series(series, size)
        for rows in self.recordings:
            rows.offer_series(series, size)
        self.seq = max(self.seq, last_seq(series))

    def stopped(self, event: RawEvent) -> None:
        self._stops[event.get("thread")] = event

    def resumed(self, thread: int | None) -> None:
        """One thread has run on, or with None all have."""
        if thread is None:
            self._stops.clear()
        else:
            self._stops.pop(thread, None)

    def returned(self, event: RawEvent) -> None:
        """A call has given this event to its caller, so `take_stop` must not."""
        if event["kind"] in ENDINGS:
            self.end = self.end or event
            self._stops.clear()
        elif (held := self._stops.get(event.get("thread"))) and held["seq"] <= event["seq"]:
            self._stops.pop(event.get("thread"), None)

    def take_stop(self) -> RawEvent | None:
        # A thread that is about to resume the target calls `resumed` without the lock.
        for thread in tuple(self._stops):
            if (event := self._stops.pop(thread, None)) is not None:
                return event
        return self.end or self.last_words

    def take_child(self) -> "SessionLog | None":
        if self._unclaimed_children:
            return self._unclaimed_children.popleft()
        if self.end is not None:
            raise ended(self.end, "without another followed child")
        return None


def ended(event: RawEvent, consequence: str) -> TargetExited:
    """The error for wanting something that `event`, the end of a session, rules out."""
    if event["kind"] == "detach":
        cause = f"the process was detached ({event['reason']})"
    elif "exitCode" in event:
        cause = f"the process exited with code {event['exitCode']}"
    else:
        cause = f"the process was killed by {event.get('name') or 'a signal'}"
    return TargetExited(f"{cause}, {consequence}")
