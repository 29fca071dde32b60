"""A connection's requests from arrival to answer, and the rules on their order.

Calls start in the order sent, and a tracer takes them in that order, so none need wait for the
answer to another. The exceptions change which sessions the client is in, and with that what later
requests mean: those finish before the next starts.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import Buffer
from ncai_protocol.jsonrpc import NO_ID, Id, Malformed, NoId, Request, parse_batch, parse_request
from ncai_protocol.limits import MEMORY_BYTES
from ncai_server.service.loop import Bell, Loop
from ncai_server.service.output import Batch, Output

log = logging.getLogger(__name__)

CANCEL = "$/cancelRequest"

_BARRIERS = frozenset(("session.launch", "session.attach", "session.openCore", "session.detach"))

_READ_AHEAD_CALLS = 1_000
_READ_AHEAD_BYTES = 1 << 20
"""How far to read past a call that holds up the rest, in search of its cancellation."""

_WINDOW_BYTES = 48 << 20
_CALL_BYTES = 32 << 10
"""A reply must be taken from its tracer whether or not the client reads it, so the calls in flight
are bounded by the memory that they may come to need."""

_LAUNCH_HOLD_SECONDS = 2.0


@dataclass(eq=False, slots=True)
class Call:
    """One request. Whoever it is handed to answers it once, now or later."""

    _calls: "Calls"
    request: Request
    batch: Batch | None
    waits: bool
    """Whether an event, which may never come, is what answers it."""
    params: dict[str, Any] = field(default_factory=dict)
    """Once validated."""
    on_cancel: Callable[[], None] | None = None
    then: Callable[[], None] | None = None
    """Runs right after its reply, before any later call starts."""
    weight: int = 0
    on_answer: Callable[[Buffer, bool], None] | None = None
    """Sees the payload, and whether that is an error."""

    @property
    def answered(self) -> bool:
        return self not in self._calls.in_flight

    def succeed(self, result: dict[str, Any]) -> None:
        self._calls.answer(self, msgpack.packb(result), failed=False)

    def fail(self, error: RpcError) -> None:
        self._calls.answer(self, msgpack.packb(error.to_wire()), failed=True)

    def relay(self, payload: Buffer, failed: bool) -> None:
        """Answers with a tracer's reply."""
        if self.batch is not None and not self.answered:
            self._calls.output.took_effect(self.batch)
        self._calls.answer(self, payload, failed=failed)

    def attempt(self, action: "Callable[[Call], None]") -> None:
        """Runs a step of the call. Whatever that raises answers the call, and harms no other."""
        try:
            action(self)
        except RpcError as error:
            self.fail(error)
        except Exception:
            log.exception("a fault in %r", self.request.method[:60])
            self.fail(_internal_error())


class Calls:
    def __init__(self, loop: Loop, output: Output, start: Callable[[Call], None]) -> None:
        self.output = output
        self.in_flight: dict[Call, None] = {}
        self.progress = Bell()
        self._loop = loop
        self._start = start
        self._queue: deque[Call] = deque()
        self._queued_bytes = 0
        self._barrier: Call | None = None
        self._weight = 0
        self._paused = False
        self._latest_batch: Batch | None = None
        self._advancing = False
        self._waits_refused = False

    @property
    def has_room(self) -> bool:
        return (
            not self._paused
            and len(self._queue) < _READ_AHEAD_CALLS
            and self._queued_bytes < _READ_AHEAD_BYTES
        )

    @property
    def idle(self) -> bool:
        return not self._queue and not self.in_flight

    def receive(self, frame: memoryview) -> None:
        """Takes one message. Raises RpcError if it is refused as a whole."""
        message = self.output.encoding.decode(frame)
        if type(message) is list:
            requests = parse_batch(message)
            batch = Batch.of(
                [request.id for request in requests],
                holds_events=not any(map(_waits, requests)),
            )
            for request in requests:
                self._enqueue(request, batch)
        else:
            self._enqueue(parse_request(message), None)
        self._queued_bytes += len(frame)
        self._advance()

    def cancel(self, request_id: object) -> None:
        for call in list(self.in_flight):
            if call.request.id == request_id and call.on_cancel is not None:
                self._cancel(call)

    def pause(self, paused: bool) -> None:
        """Starts nothing new while the client does not read its replies."""
        self._paused = paused
        if not paused:
            self._loop.defer(self._advance)

    def refuse_waits(self) -> None:
        """Cancels every wait, present and future: the client will send nothing more."""
        self._waits_refused = True
        for call in list(self.in_flight):
            if call.waits:
                self._cancel(call)

    def abandon(self) -> None:
        """Nobody is left to answer."""
        self._queue.clear()
        waits = [call for call in self.in_flight if call.waits]
        self.in_flight.clear()
        # Its tracers may not hear of the loss for a whole grace period, or ever.
        for call in waits:
            self._cancel(call)

    def answer(self, call: Call, payload: Buffer, *, failed: bool) -> None:
        if call not in self.in_flight:
            return
        del self.in_flight[call]
        if call.on_answer is not None:
            call.on_answer(payload, failed)
        self._weight -= call.weight
        if call is self._barrier:
            self._barrier = None
        method = None if failed else call.request.method
        self._reply(call.request.id, call.batch, method, payload)
        if call.then is not None:
            call.then()
        if self._queue:
            self._advance()
        self.progress.ring()

    def _enqueue(self, request: Request | Malformed, batch: Batch | None) -> None:
        if isinstance(request, Malformed):
            self._reply(request.id, batch, None, msgpack.packb(request.error.to_wire()))
        else:
            self._queue.append(Call(self, request, batch, _waits(request)))

    def _reply(
        self, request_id: Id | NoId, batch: Batch | None, method: str | None, payload: Buffer
    ) -> None:
        if request_id is not NO_ID:
            try:
                self._write(request_id, batch, method, payload)
            except (TypeError, ValueError):
                log.exception("cannot encode a reply to %s", method)
                self._write(request_id, batch, None, msgpack.packb(_internal_error().to_wire()))
        if batch is not None:
            batch.unanswered -= 1
            if not batch.unanswered:
                self.output.complete(batch)

    def _write(
        self, request_id: Id, batch: Batch | None, method: str | None, payload: Buffer
    ) -> None:
        if batch is None:
            self.output.reply(request_id, method, payload)
        else:
            self.output.reply_in(batch, request_id, method, payload)

    def _advance(self) -> None:
        if self._advancing:
            return
        self._advancing = True
        try:
            while self._queue:
                if self._may_begin(self._queue[0]):
                    self._begin(self._queue.popleft())
                elif not self._cancel_out_of_turn():
                    return
            self._queued_bytes = 0
        finally:
            self._advancing = False

    def _may_begin(self, call: Call) -> bool:
        if self._barrier is not None or self._weight >= _WINDOW_BYTES:
            return False
        # A batch once begun must end: the output that caused the pause may be held behind it.
        return not self._paused or (call.batch is not None and call.batch is self._latest_batch)

    def _begin(self, call: Call) -> None:
        self.in_flight[call] = None
        self._latest_batch = call.batch
        method = call.request.method
        if method in _BARRIERS:
            self._barrier = call
        call.attempt(self._start)
        if call not in self.in_flight:
            return
        if not call.waits:
            call.weight = _weight(call)
            self._weight += call.weight
        elif self._waits_refused:
            self._cancel(call)
        if method == "session.launch" and (batch := call.batch) is not None:
            # A constructor may block for ever, and the client's other sessions must be heard.
            self._loop.after(
                _LAUNCH_HOLD_SECONDS,
                lambda: None if call.answered else self.output.stop_holding(batch),
            )

    def _cancel_out_of_turn(self) -> bool:
        """A cancellation cannot wait for the call that it cancels. Says if any call has ended."""
        before = len(self.in_flight)
        for call in list(self._queue):
            _, method, params = call.request
            if method == CANCEL and isinstance(params, dict) and params.get("id") is not None:
                self.cancel(params["id"])
        return len(self.in_flight) < before

    @staticmethod
    def _cancel(call: Call) -> None:
        action, call.on_cancel = call.on_cancel, None
        if action is not None:
            action()


def _waits(request: Request | Malformed) -> bool:
    if isinstance(request, Malformed):
        return False
    _, method, params = request
    return method == "session.wait" or (type(params) is dict and params.get("wait") is True)


def _weight(call: Call) -> int:
    size: int = call.params["size"] if call.request.method == "memory.read" else 0
    return _CALL_BYTES + min(size, MEMORY_BYTES) + len(call.params.get("data", b""))


def _internal_error() -> RpcError:
    return RpcError(Code.INTERNAL, "a fault in the server; its log has the details")
