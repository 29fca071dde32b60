"""A command's connection. The greeting travels with the first calls, so it costs no round trip."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from ncai._blocking.calls import Caller, Reply
from ncai._blocking.connection import Connection
from ncai._core.backlog import Backlog
from ncai._destination import Destination
from ncai._failures import ConnectionLost, Unreachable
from ncai._transport import HELLO_SECONDS, dial, hello

Result = dict[str, Any]


class Link:
    def __init__(self, where: Destination, warn: Callable[[str], None], **greeting: Any) -> None:
        self._where = where
        self._greeting = hello(where, {}) | greeting
        self._connection = Connection(dial(where.address), lambda: dial(where.address))
        self._warnings = self._connection.listen(None, "debugOutput", lambda e: warn(e.message))
        self._send = Caller(self._connection).send
        self._hello = self._connection.exchange.prepare()
        self._mapped: Reply | None = None
        self._greeted = False

    def call(self, method: str, /, **params: Any) -> Result:
        return self.pipeline((method, params))[0]

    def pipeline(self, *calls: tuple[str, Mapping[str, Any]]) -> list[Result]:
        """Makes the calls in one round trip. It raises the first failure, the others' cause."""
        try:
            if not self._greeted:
                self._greet()
            replies = [self._send(method, **params) for method, params in calls]
        except ConnectionLost:
            # A server that turned us away may have said why before it hung up.
            self._await_welcome()
            raise
        self._await_welcome()
        return [reply.result() for reply in replies]

    def send(self, method: str, /, **params: Any) -> Reply:
        """After the first `call`: does not wait, and may be used from any thread."""
        return self._send(method, **params)

    def next_event(self, timeout: float) -> dict[str, Any] | None:
        return self._connection.wait(self._connection.exchange.backlog.take, timeout)

    def keep_events(self, count: int) -> None:
        """Before the first call: how many may wait, as all do that precede an awaited reply."""
        self._connection.exchange.backlog = Backlog(count)

    @property
    def has_events(self) -> bool:
        return bool(self._connection.exchange.backlog)

    def hand_over(self) -> tuple[Connection, int]:
        """The greeted connection and the client's id, for a command that shows every event."""
        self.pipeline()
        self._warnings.remove()
        return self._connection, self._hello.result()["clientId"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def _greet(self) -> None:
        self._greeted = True
        self._connection.send(self._hello, "server.hello", self._greeting)
        if mappings := self._where.mappings:
            self._mapped = self._send("source.setMappings", mappings=mappings)

    def _await_welcome(self) -> None:
        try:
            answered = self._connection.wait(self._hello.answered, HELLO_SECONDS)
        except ConnectionLost as error:
            raise Unreachable(f"no answer to server.hello: {error}") from None
        if not answered:
            raise Unreachable(f"no answer to server.hello within {HELLO_SECONDS:.0f} seconds")
        self._hello.result()
        if seconds := self._greeting.pop("heartbeat", None):
            self._connection.keep_pulse(seconds)
        if self._mapped is not None:
            self._mapped.result()
