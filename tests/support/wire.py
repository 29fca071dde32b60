"""A small blocking client, written from the protocol alone, that checks all that it receives.

Values are left as the wire spells them: in the JSON framings an address is a "0x…" string.
"""

import base64
import json
import socket
from collections.abc import Iterable
from copy import deepcopy
from itertools import count
from typing import Any, Self

import msgpack

from support import conformance
from support.server import PATIENCE

FRAMINGS = ("msgpack", "headers", "lines")

Message = dict[str, Any]


class WireError(Exception):
    def __init__(self, error: Message) -> None:
        self.code: int = error["code"]
        self.message: str = error["message"]
        self.data: Message = error["data"]
        self.name: str = self.data["name"]
        super().__init__(f"{self.name}: {self.message}")


def dial(address: str) -> socket.socket:
    if address.startswith("tcp://"):
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        return socket.create_connection((host.strip("[]"), int(port)), PATIENCE)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(address.removeprefix("unix:"))
    except OSError:
        sock.close()
        raise
    sock.settimeout(PATIENCE)
    return sock


def _events_in(method: str, params: Message) -> list[Message]:
    if method != "session.series":
        assert method in ("session.event", "session.events"), method
        return [params] if method == "session.event" else params["events"]
    events = [deepcopy(params["event"]) for _ in range(params["count"])]
    for column in params["columns"]:
        for holder, value in zip(events, column["values"], strict=True):
            for step in column["path"][:-1]:
                holder = holder[step]
            holder[column["path"][-1]] = value
    assert events[0] == params["event"]
    return [event | {"seq": event["seq"] + index} for index, event in enumerate(events)]


class Wire:
    def __init__(self, sock: socket.socket, framing: str = "msgpack") -> None:
        assert framing in FRAMINGS
        self.socket = sock
        self.framing = framing
        self.events: list[Message] = []
        """Every event received, consumed or not."""
        self.heartbeats = 0
        self.log: list[Any] = []
        """Every message in order of arrival; a batch's reply is a list."""
        sock.settimeout(PATIENCE)
        self._input = sock.makefile("rb")
        self._ids = count(1)
        self._methods: dict[Any, str] = {}
        self._replies: dict[Any, Message] = {}
        self._consumed = 0
        self._client_id: int | None = None

    @property
    def client_id(self) -> int:
        if self._client_id is None:
            self._client_id = self.call("server.hello")["clientId"]
        return self._client_id

    def call(self, method: str, /, **params: Any) -> Message:
        return self.reply(self.send(method, **params))

    def fails(self, name: str, method: str, /, **params: Any) -> WireError:
        return self.reply_fails(name, self.send(method, **params))

    def send(self, method: str, /, **params: Any) -> int:
        request = self.request(method, params)
        self.write(request)
        return request["id"]

    def notify(self, method: str, /, **params: Any) -> None:
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def reply(self, request_id: Any) -> Message:
        """The result of that request. Raises its error."""
        outcome = self._outcome(request_id)
        if isinstance(outcome, WireError):
            raise outcome
        return outcome

    def reply_fails(self, name: str, request_id: Any) -> WireError:
        """The error that answers that request; None stands for one whose id was not readable."""
        outcome = self._outcome(request_id)
        assert isinstance(outcome, WireError), f"expected {name}, got {outcome!r:.300}"
        assert outcome.name == name, f"expected {name}, got {outcome}"
        return outcome

    def batch(self, calls: Iterable[tuple[str, Message]]) -> list[Any]:
        """Each call's result or `WireError`, in the order of the calls."""
        return [self._outcome(request_id) for request_id in self.send_batch(calls)]

    def send_batch(self, calls: Iterable[tuple[str, Message]]) -> list[int]:
        requests = [self.request(method, params) for method, params in calls]
        self.write(requests)
        return [request["id"] for request in requests]

    def next_event(self, *kinds: str) -> Message:
        """The next event of one of `kinds`, or of any. Those before it are passed over for good."""
        while True:
            while self._consumed == len(self.events):
                self.receive()
            event = self.events[self._consumed]
            self._consumed += 1
            if not kinds or event["kind"] in kinds:
                return event

    def request(self, method: str, params: Any, request_id: Any = None) -> Message:
        """A request, not yet sent, whose reply will be expected."""
        request_id = next(self._ids) if request_id is None else request_id
        self._methods[request_id] = method
        return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}

    def encode(self, message: Any) -> bytes:
        if self.framing == "msgpack":
            return msgpack.packb(message)
        return json.dumps(message, default=lambda data: base64.b64encode(data).decode()).encode()

    def frame(self, body: bytes) -> bytes:
        if self.framing == "msgpack":
            return len(body).to_bytes(4) + body
        if self.framing == "headers":
            return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
        return body + b"\n"

    def write(self, *messages: Any) -> None:
        """Sends the messages in one write."""
        self.socket.sendall(b"".join(self.frame(self.encode(message)) for message in messages))

    def write_body(self, body: bytes) -> None:
        self.socket.sendall(self.frame(body))

    def receive(self) -> Any:
        """The next message, checked and filed. Raises EOFError if the server has closed."""
        try:
            body = self._read_body()
        except TimeoutError:
            raise AssertionError(f"nothing came; the last were {self.log[-5:]!r:.2000}") from None
        except ConnectionResetError:
            body = b""
        if not body:
            raise EOFError("the server closed the connection")
        assert len(body) <= 32 << 20
        message = msgpack.unpackb(body) if self.framing == "msgpack" else json.loads(body)
        self.log.append(message)
        for part in message if isinstance(message, list) else [message]:
            self._file(part)
        return message

    def read_to_end(self) -> None:
        """Receives until the server closes the connection."""
        try:
            while True:
                self.receive()
        except EOFError:
            return

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _outcome(self, request_id: Any) -> Message | WireError:
        while request_id not in self._replies:
            self.receive()
        reply = self._replies.pop(request_id)
        return WireError(reply["error"]) if "error" in reply else reply["result"]

    def _read_body(self) -> bytes:
        if self.framing == "msgpack":
            return self._input.read(int.from_bytes(self._input.read(4)))
        line = self._input.readline()
        if self.framing == "lines" or not line:
            return line
        assert line.startswith(b"Content-Length: "), line
        assert self._input.readline() == b"\r\n"
        return self._input.read(int(line.split()[1]))

    def _file(self, message: Message) -> None:
        is_json = self.framing != "msgpack"
        assert message["jsonrpc"] == "2.0"
        if message.get("method") == "server.heartbeat":
            self.heartbeats += 1
            return
        if "method" in message:
            assert message.keys() == {"jsonrpc", "method", "params"}, message
            for event in _events_in(message["method"], message["params"]):
                conformance.check_event(event, json=is_json)
                self.events.append(event)
            return
        request_id = message["id"]
        assert request_id is None or request_id in self._methods, f"nobody asked for {message}"
        method = self._methods.pop(request_id, "")
        if "error" in message:
            assert message.keys() == {"jsonrpc", "id", "error"}, message
            conformance.check_error(message["error"])
        else:
            assert message.keys() == {"jsonrpc", "id", "result"}, message
            conformance.check_result(method, message["result"], json=is_json)
        self._replies[request_id] = message
