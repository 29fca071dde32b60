"""The debugged process as the prompt knows it: its session, and the thread and frame in focus."""

from collections.abc import Mapping
from typing import Any

from ncai._blocking.calls import Caller, Reply
from ncai._blocking.connection import Connection
from ncai._core.cpu import Cpu
from ncai.cli.prompt.syntax import Refusal

Record = dict[str, Any]
"""An object of the protocol, as the wire has it."""


class Process:
    def __init__(self, connection: Connection, client_id: int) -> None:
        self.client_id = client_id
        self._connection = connection
        self._caller = Caller(connection)
        self.session: Record | None = None
        """None before a process is opened, and once it has ended or been left."""
        self.cpu = Cpu()
        self.running = False
        self.thread = 0
        self.level = 0
        self.frame: Record = {}

    def open(self, method: str, params: Mapping[str, Any]) -> Record:
        self.session = session = self._caller.call(method, **params)
        self.cpu = Cpu().after(session)
        self.running, self.thread = not session["suspended"], session["pid"]
        self.level, self.frame = 0, {}
        return session

    def leave(self, session: int) -> None:
        """Even one that has ended is kept for its clients."""
        self._caller.send("session.detach", session=session)

    def call(self, method: str, /, **params: Any) -> Record:
        return self.send(method, **params).result()

    def send(self, method: str, /, **params: Any) -> Reply:
        """Calls that are sent before any result is asked for share a round trip."""
        return self._caller.send(method, session=self.live()["session"], **params)

    def ask(self, method: str, patience: float, /, **params: Any) -> Record | None:
        """For what can be done without: None if the answer does not come in time."""
        pending = self._connection.exchange.prepare()
        self._connection.send(pending, method, {"session": self.live()["session"], **params})
        return pending.result() if self._connection.wait(pending.answered, patience) else None

    def has_event(self, patience: float = 0) -> bool:
        backlog = self._connection.exchange.backlog
        return bool(self._connection.wait(lambda: bool(backlog) or None, patience))

    def take_event(self) -> Record | None:
        """One that has been read already."""
        return self._connection.exchange.backlog.take()

    def live(self) -> Record:
        if self.session is None:
            raise Refusal("there is no process")
        return self.session

    def stopped_thread(self) -> int:
        self.live()
        if self.running:
            raise Refusal("the process is running; Ctrl-C or `interrupt` pauses it")
        if not self.frame:
            raise Refusal(f"thread {self.thread} has no frame; `thread NUMBER` selects another")
        return self.thread

    def scope(self) -> Record:
        """The parameters that choose where an expression is evaluated: while it runs, globally."""
        return {} if self.running else {"thread": self.thread, "frame": self.level}

    def evaluate(self, expression: str) -> Record:
        return self.call("expression.evaluate", expression=expression, **self.scope())

    def address_of(self, expression: str) -> int:
        """A number or a pointer is an address; anything else has one."""
        variable = self.evaluate(expression)
        if variable.get("valueType") in ("int", "pointer"):
            number = int(variable["value"])
            return self.cpu.unsigned(number) if number < 0 else number % (1 << 64)
        if "address" not in variable:
            raise Refusal(f"`{expression}` is no address: it is {variable['text']}")
        return int(variable["address"])
