"""The one ordered stream of replies and events that a client reads.

A tracer sends each reply before the events that its request causes, and relaying in order keeps it
so. A batch would break that, since its replies leave together, after the last. So when an event
comes for a client with a batch under way, the batch's reply takes its place in the stream first,
and what follows waits behind that place.
"""

import json
from collections import deque
from dataclasses import dataclass, field

import msgpack

from ncai_protocol.encoding import Msgpack, Pieces, encoding_of
from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import Buffer, Framing
from ncai_protocol.jsonrpc import Id
from ncai_protocol.limits import MESSAGE_BYTES
from ncai_server.service.loop import Loop
from ncai_server.service.outbox import Outbox
from ncai_server.service.paths import PathMappings
from ncai_server.service.runs import Run

_REFUSAL_BYTES = 512
"""Room for an error in place of a result, apart from its id."""
_EVENT_BUNDLE_BYTES = 1 << 20
_EVENT_BUNDLE_LENGTH = 4096
"""A client must hold a whole bundle before it can hand out the first of it."""


@dataclass(eq=False, slots=True)
class Batch:
    unanswered: int
    room: int
    """What its results may take, with enough set aside to refuse every call."""
    holds_events: bool
    """False if a call in it may wait for long."""
    replies: list[bytes] = field(default_factory=list)

    @staticmethod
    def of(ids: list[object], *, holds_events: bool) -> "Batch":
        # JSON may spell a character of an id with 12 bytes.
        reserve = sum(_REFUSAL_BYTES + 12 * len(str(request_id)) for request_id in ids)
        return Batch(len(ids), MESSAGE_BYTES - reserve, holds_events)


class Output:
    def __init__(self, loop: Loop, outbox: Outbox, framing: Framing) -> None:
        self.encoding = encoding_of(framing)
        self.held_bytes = 0
        self.paths: PathMappings | None = None
        self._loop = loop
        self._outbox = outbox
        self._framing = framing
        self._under_way: list[Batch] = []
        self._held: deque[Batch | bytes] = deque()
        self._bundle: list[Buffer] = []
        self._bundle_bytes = 0

    def refuse(self, error: RpcError) -> None:
        """Answers a message whose id is not known."""
        self.reply(None, None, msgpack.packb(error.to_wire()))

    def reply(self, request_id: Id, method: str | None, payload: Buffer) -> None:
        """The payload is the result of `method` or, without one, an error."""
        self._send(self._encode(request_id, method, payload, MESSAGE_BYTES))

    def reply_in(self, batch: Batch, request_id: Id, method: str | None, payload: Buffer) -> None:
        room = max(batch.room, 0) + _REFUSAL_BYTES
        reply = b"".join(self._encode(request_id, method, payload, room))
        batch.room -= max(len(reply) + 1 - _REFUSAL_BYTES, 0)
        batch.replies.append(reply)

    def took_effect(self, batch: Batch) -> None:
        """A tracer has answered one of its calls, so the next event may be the batch's doing."""
        if batch.holds_events and batch not in self._under_way and batch not in self._held:
            self._under_way.append(batch)

    def stop_holding(self, batch: Batch) -> None:
        if batch in self._under_way:
            self._under_way.remove(batch)
        elif batch in self._held:
            self._held.remove(batch)
            self._release()

    def complete(self, batch: Batch) -> None:
        if batch in self._held:
            self._release()
            return
        self.stop_holding(batch)
        if batch.replies:
            self._send(self.encoding.batch(batch.replies))

    def event(self, payload: Buffer, *, bundled: bool) -> None:
        if self.paths is not None:
            payload = self.paths.translate_event(payload)
        if self._under_way:
            self._place_batches()
        if not bundled:
            self._send(self.encoding.event(payload))
            return
        is_long = len(self._bundle) >= _EVENT_BUNDLE_LENGTH
        if is_long or self._bundle_bytes + len(payload) > _EVENT_BUNDLE_BYTES:
            self._send_bundle()
        self._bundle.append(payload)
        self._bundle_bytes += len(payload)
        if len(self._bundle) == 1:
            self._loop.defer(self._send_bundle)

    def events(self, payload: Buffer, run: Run, *, bundled: bool) -> None:
        encoding = self.encoding
        if not bundled or self.paths is not None or not isinstance(encoding, Msgpack):
            for event in run.split(payload):
                self.event(event, bundled=bundled)
            return
        if self._under_way:
            self._place_batches()
        if run.is_series:
            self._send(encoding.series(payload))
        else:
            self._send(encoding.joined_events(run.total, payload))

    def heartbeat(self) -> None:
        """It has no place in the order, and passes what is held."""
        notification = {"jsonrpc": "2.0", "method": "server.heartbeat", "params": {}}
        is_json = self.encoding.is_json
        self._write([json.dumps(notification).encode() if is_json else msgpack.packb(notification)])

    def _encode(self, request_id: Id, method: str | None, payload: Buffer, room: int) -> Pieces:
        if self.paths is not None and method is not None:
            payload = self.paths.translate_result(method, payload)
        if len(payload) <= room:
            if method is None:
                pieces = self.encoding.error(request_id, payload)
            else:
                pieces = self.encoding.result(request_id, method, payload)
            if sum(map(len, pieces)) <= room:
                return pieces
        refusal = RpcError(
            Code.LIMIT_EXCEEDED,
            f"the call ran, but its reply would take the message beyond {MESSAGE_BYTES} bytes;"
            " ask for less at once",
            limit=MESSAGE_BYTES,
        )
        return self.encoding.error(request_id, msgpack.packb(refusal.to_wire()))

    def _place_batches(self) -> None:
        self._send_bundle()
        self._held += self._under_way
        self._under_way.clear()

    def _send_bundle(self) -> None:
        events, self._bundle, self._bundle_bytes = self._bundle, [], 0
        if len(events) > 1:
            self._send(self.encoding.events(events))
        elif events:
            self._send(self.encoding.event(events[0]))

    def _send(self, pieces: Pieces) -> None:
        if self._bundle:
            self._send_bundle()
        if self._held:
            message = b"".join(pieces)
            self._held.append(message)
            self.held_bytes += len(message)
            self._outbox.on_change()
        else:
            self._write(pieces)

    def _release(self) -> None:
        while self._held:
            first = self._held[0]
            if isinstance(first, bytes):
                self.held_bytes -= len(first)
                self._write([first])
            elif first.unanswered:
                break
            elif first.replies:
                self._write(self.encoding.batch(first.replies))
            self._held.popleft()
        self._outbox.on_change()

    def _write(self, pieces: Pieces) -> None:
        before, after = self._framing.wrap(sum(map(len, pieces)))
        self._outbox.write(before, *pieces, after)
