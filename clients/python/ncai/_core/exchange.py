"""One connection's JSON-RPC state. It is not thread-safe: whoever does the I/O holds the lock."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import msgpack

from ncai._failures import ConnectionLost, from_wire
from ncai.errors import LimitExceeded
from ncai_protocol.errors import RpcError
from ncai_protocol.framing import PrefixReader
from ncai_protocol.limits import BATCH_CALLS
from ncai_protocol.series import Series, events_of, last_seq

from .backlog import Backlog, RawEvent
from .cpu import Cpu
from .encoding import Encoder, Params, request
from .listeners import Listeners
from .session_log import SessionLog

Result = dict[str, Any]
ResultHook = Callable[[Result], object]

_PING = Encoder().frame(request("server.ping", {}, None))


class Pending:
    """A call, from its request to its reply."""

    __slots__ = ("hook", "id", "reply")

    def __init__(self, request_id: int, hook: ResultHook | None = None) -> None:
        self.id = request_id
        self.hook = hook
        """Sees the result at its place in the stream, before any event that follows it."""
        self.reply: dict[str, Any] | None = None

    def answered(self) -> bool | None:
        return self.reply is not None or None

    def result(self) -> Result:
        assert self.reply is not None
        if "error" in self.reply:
            if self.reply["error"] is None:
                raise ConnectionLost("the connection was lost before the call was answered")
            raise from_wire(self.reply["error"])
        result: Result = self.reply["result"]
        return result


class Exchange:
    def __init__(self) -> None:
        self.outbox: deque[bytes | memoryview] = deque()
        self.backlog = Backlog()
        self.listeners = Listeners()
        self.failure: str | None = None
        self.reads = 0
        self.heard: dict[int, int] = {}
        """The `seq` of each session's latest event."""
        self.divert: Callable[[SessionLog, RawEvent], bool] | None = None
        """Sees each event of a logged session first. One that it takes reaches nobody else."""
        self._encoder = Encoder()
        self._reader = PrefixReader()
        self._ids = count(1)
        self._pending: dict[int, Pending] = {}
        self._logs: dict[int, SessionLog] = {}

    def prepare(self, hook: ResultHook | None = None) -> Pending:
        return Pending(next(self._ids), hook)

    def request(self, pending: Pending, method: str, params: Params) -> None:
        self.check()
        self.outbox.append(self._encoder.frame(request(method, params, pending.id)))
        self._pending[pending.id] = pending

    def batch(self, calls: Sequence[tuple[str, Params]]) -> list[Pending]:
        self.check()
        if len(calls) > BATCH_CALLS:
            raise LimitExceeded(f"a batch holds at most {BATCH_CALLS} calls, not {len(calls)}")
        batch = [self.prepare() for _ in calls]
        if batch:
            requests = [request(*call, each.id) for call, each in zip(calls, batch, strict=True)]
            self.outbox.append(self._encoder.frame(requests))
            self._pending.update((each.id, each) for each in batch)
        return batch

    def cancel(self, pending: Pending) -> None:
        """Asks the server to end the call's wait. The call still gets its reply."""
        if pending.id in self._pending and self.failure is None:
            cancel = request("$/cancelRequest", {"id": pending.id}, None)
            self.outbox.append(self._encoder.frame(cancel))

    def ping(self) -> None:
        self.outbox.append(_PING)

    def echo(self) -> None:
        """Has the server send something, which wakes whoever waits for a read."""
        if self.failure is None:
            self.request(self.prepare(), "server.ping", {})

    def restart(self) -> None:
        """Starts on a new connection. Calls that were under way may or may not have run."""
        for pending in self._pending.values():
            pending.reply = {"error": None}
        self._pending.clear()
        self.outbox.clear()
        self._reader = PrefixReader()
        self.failure = None

    def follow(self, session: Result) -> SessionLog:
        """Starts to log the session that a launch or attach has just returned."""
        log = self._logs.get(session["session"])
        if log is None:
            log = SessionLog(session["session"], session["pid"], Cpu().after(session))
            self._logs[log.session] = log
        log.seq = max(log.seq, session["seq"])
        if "core" in session:
            log.core, log.last_words = session["core"], session.get("event")
        if "event" in session:
            log.stopped(session["event"])
        return log

    def sent(self, size: int) -> None:
        """The first `size` bytes of the outbox's first item are on their way."""
        data = self.outbox.popleft()
        if size < len(data):
            self.outbox.appendleft(memoryview(data)[size:])

    def space(self) -> memoryview:
        return self._reader.space()

    def received(self, size: int) -> None:
        """`size` bytes have arrived in `space()`."""
        self.reads += 1
        self._reader.received(size)
        try:
            while (frame := self._reader.next_frame()) is not None:
                message = msgpack.unpackb(frame)
                for part in message if isinstance(message, list) else (message,):
                    self._accept(part, len(frame))
        except (RpcError, ValueError, LookupError, TypeError) as error:
            self.fail(f"the peer does not speak ncai's protocol ({error})")

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.outbox.clear()

    def check(self) -> None:
        if self.failure is not None:
            raise ConnectionLost(self.failure)

    def _accept(self, message: dict[str, Any], size: int) -> None:
        if "method" not in message:
            self._settle(message)
        elif message["method"] == "session.event":
            self.announce(message["params"])
        elif message["method"] == "session.events":
            for event in message["params"]["events"]:
                self.announce(event)
        elif message["method"] == "session.series":
            self._announce_series(message["params"], size)

    def _announce_series(self, series: Series, size: int) -> None:
        if self.divert is not None:
            for event in events_of(series):
                self.announce(event)
            return
        session = series["event"]["session"]
        self.heard[session] = max(last_seq(series), self.heard.get(session, 0))
        self.backlog.put_series(series, size)
        if (log := self._logs.get(session)) is not None:
            log.record_series(series, size)
        self.listeners.offer_series(series, size)

    def _settle(self, reply: dict[str, Any]) -> None:
        if reply["id"] is not None:
            pending = self._pending.pop(reply["id"])
        elif len(self._pending) == 1:
            pending = self._pending.popitem()[1]
        else:
            # Some call will never be answered, and there is no telling which.
            self.fail(f"the server could not read a request: {reply['error']['message']}")
            return
        if pending.hook is not None and "result" in reply:
            pending.hook(reply["result"])
        pending.reply = reply

    def announce(self, event: RawEvent) -> None:
        """Only during a read, as from a result's hook."""
        self.heard[event["session"]] = max(event["seq"], self.heard.get(event["session"], 0))
        log = self._logs.get(event["session"])
        if log is not None and self.divert is not None and self.divert(log, event):
            log.seq = max(log.seq, event["seq"])
            return
        self.backlog.put(event)
        if log is not None:
            if (child := log.record(event)) is not None:
                self._logs[child.session] = child
            if log.end is not None:
                del self._logs[log.session]
        if self.listeners.active:
            self.listeners.offer(event)
