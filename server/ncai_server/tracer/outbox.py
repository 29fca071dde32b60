"""What the tracer has to say to the service, in order."""

import socket
from typing import Any

import msgpack

from ncai_protocol.errors import RpcError
from ncai_server.link import codec
from ncai_server.link.messages import Events, FromTracer, Reply

Payload = bytes | bytearray
Result = dict[str, Any] | bytearray
"""A bytearray is a result that its handler has encoded already."""

_WORTH_JOINING = 64 << 10
_LONGEST_RUN = 256

pack = msgpack.Packer().pack


class Outbox:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._parts: list[Payload] = []
        self._caused_from = 0
        self._run: list[bytes] = []
        self._run_next = (0, 0, 0, False)
        """What an event that continues the run has: its session, seq, client and `batch`."""

    def send_in_run(self, session: int, seq: int, client: int, batch: bool, payload: bytes) -> None:
        """An uncaused event, which shares a message with its neighbours for the same client."""
        if (session, seq, client, batch) != self._run_next or len(self._run) == _LONGEST_RUN:
            self._end_run()
        self._run.append(payload)
        self._run_next = session, seq + 1, client, batch

    def _end_run(self) -> None:
        if self._run:
            run, self._run, (session, seq, client, batch) = self._run, [], self._run_next
            message = Events(session, seq - 1, len(run), [client], [client] * batch, False)
            self.send_uncaused(message, b"".join(run))

    def send(self, message: FromTracer, payload: Payload = b"") -> None:
        if self._run:
            self._end_run()
        self._parts += (codec.encode(message, len(payload)), payload)

    def send_uncaused(self, message: FromTracer, payload: Payload) -> None:
        """It precedes the current request's reply, unless what that has caused is in the way."""
        self._end_run()
        is_first = self._caused_from == len(self._parts)
        self.send(message, payload)
        if is_first:
            self.mark()

    def reply(self, ticket: int, outcome: Result | RpcError) -> None:
        if isinstance(outcome, RpcError):
            self.send(Reply(ticket, True), pack(outcome.to_wire()))
        else:
            self.send(Reply(ticket, False), pack(outcome) if isinstance(outcome, dict) else outcome)

    def mark(self) -> None:
        """What is sent from here on is caused by the current request, and follows its reply."""
        self._end_run()
        self._caused_from = len(self._parts)

    def reply_at_mark(self, ticket: int, outcome: Result | RpcError) -> None:
        self._end_run()
        caused = self._parts[self._caused_from :]
        del self._parts[self._caused_from :]
        self.reply(ticket, outcome)
        self._parts += caused

    def flush(self) -> None:
        """Blocks, but not for long: the service always reads, whatever its clients do."""
        self._end_run()
        if not self._parts:
            return
        parts, self._parts = self._parts, []
        try:
            for part in parts if max(map(len, parts)) > _WORTH_JOINING else [b"".join(parts)]:
                self._link.sendall(part)
        except OSError:
            # The service is gone. The loop is about to see that too.
            return
