"""Follows a session's calls until something ends that, and always by detaching."""

import contextlib
import queue
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from types import FrameType

from ncai.cli.connecting import warn
from ncai.cli.link import Link
from ncai.cli.tracing.calls import Event, Nesting, Sink
from ncai.errors import Error, ServerError

CLIENT_NAME = "ncai trace"
KINDS = ["debugOutput", "detach", "exec", "exit", "lost", "resume", "signal", "threadEnd"]

_QUIET = 0.1
_LOOK_AGAIN = 0.5
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Stream:
    def __init__(
        self, link: Link, session: Event, sinks: Sequence[Sink], count: int | None
    ) -> None:
        self._link = link
        self._session = session["session"]
        self._sinks = sinks
        self._nesting = Nesting(sinks, count)
        self._look_at: float | None = 0.0 if session["suspended"] else None
        """While the process may be suspended: when to see who else is there to resume it."""
        self._warned: set[str] = set()
        # Unlike an Event, this may be used from a signal handler.
        self._leave: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._interrupted = False

    def follow(self, seconds: float | None, ready: Callable[[], None]) -> Event:
        """Returns the session's last event. `ready` is called once a signal would end it well."""
        # A thread detaches, so that the process goes free even while a pager blocks our output.
        leaver = threading.Thread(target=self._detach_after, args=(seconds,), daemon=True)
        leaver.start()
        try:
            with self._ending_on_signals():
                ready()
                return self._read()
        finally:
            self._leave.put(None)
            leaver.join()
            self._nesting.abandon_all()

    def _read(self) -> Event:
        while True:
            event = self._link.next_event(_QUIET)
            if event:
                self._notice(event)
                self._nesting.take(event)
                if event["kind"] in ("exit", "detach"):
                    return event
                if self._nesting.finished:
                    self._leave.put(None)
            elif _reader_is_gone():
                raise BrokenPipeError
            if not self._link.has_events:
                for sink in self._sinks:
                    sink.flush(quiet=event is None)
                self._resume_if_left_to_us()

    def _notice(self, event: Event) -> None:
        kind = event["kind"]
        if event["suspended"] != "none":
            self._look_at = self._look_at or 0.0
        elif kind == "resume" and event["all"]:
            self._look_at = None
        elif kind == "methodEntry":
            name = event.get("function", "a function")
            if "message" in event:
                self._warn_once(name, f"{name} is shown regardless of --if: {event['message']}")
            if "variables" not in event:
                self._warn_once(
                    "?",
                    f"{name} has no debug information. `?` marks unknown arguments and a raw result"
                    " register; --print '$NAME' shows any register",
                )

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warn(message)

    def _resume_if_left_to_us(self) -> None:
        """A crash suspends the process, and so may a client that then leaves.

        The server would keep it so for our sake, since we have `control`.
        """
        if self._look_at is None or monotonic() < self._look_at:
            return
        self._look_at = monotonic() + _LOOK_AGAIN
        with contextlib.suppress(ServerError):
            for session in self._link.call("session.list")["sessions"]:
                names = {client.get("name") for client in session["clients"]}
                if session["session"] == self._session and names == {CLIENT_NAME}:
                    self._look_at = None
                    self._link.call("session.resume")

    def _detach_after(self, seconds: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            self._leave.get(timeout=seconds)
        with contextlib.suppress(Error):
            self._link.send("session.detach")

    @contextlib.contextmanager
    def _ending_on_signals(self) -> Iterator[None]:
        numbers = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
        # What nohup or a shell's `&` has ignored stays ignored.
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._signalled) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _signalled(self, number: int, frame: FrameType | None) -> None:
        # `timeout` sends its signal twice, so only a second Ctrl-C stops waiting for the server.
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
        self._leave.put(None)


def thread_names(link: Link) -> dict[int, str]:
    try:
        return {each["thread"]: each["name"] for each in link.call("thread.list")["threads"]}
    except ServerError:
        # The session is over, and its last calls are still being read.
        return {}


def _reader_is_gone() -> bool:
    """Otherwise `| head` would leave the traps in place until there is something to write."""
    if sys.platform != "linux":
        return False
    poll = select.poll()
    poll.register(sys.stdout, 0)
    return any(flags & select.POLLERR for _, flags in poll.poll(0))
