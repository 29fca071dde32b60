"""The editor's end of the conversation: its messages, and what it has said that it understands."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import trio

from ncai_protocol.errors import RpcError
from ncai_protocol.framing import Framing, HeaderReader

Json = dict[str, Any]

_CHUNK = 1 << 16


class NotDap(Exception):
    """What arrives is not the Debug Adapter Protocol, so there is nobody to answer."""


def messages(descriptor: int) -> Iterator[Json]:
    """Blocks for each, until the editor hangs up."""
    reader = HeaderReader()
    with suppress(OSError):
        while data := os.read(descriptor, _CHUNK):
            reader.feed(data)
            try:
                while (frame := reader.next_frame()) is not None:
                    yield _decode(bytes(frame))
            except RpcError as error:
                raise NotDap(error.message) from None


def _decode(frame: bytes) -> Json:
    try:
        message = json.loads(frame)
    except (ValueError, RecursionError) as error:
        raise NotDap(f"a message is not JSON: {error}") from None
    # Helix counts from 0, where the specification counts from 1.
    if not isinstance(message, dict) or type(message.get("seq")) is not int:
        raise NotDap("a message has no `seq`")
    return message


def present(fields: Json) -> Json:
    """DAP has no nulls for what is absent."""
    return {name: value for name, value in fields.items() if value is not None}


class Editor:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._numbers = count(1)
        self._questions: dict[int, trio.MemorySendChannel[Json]] = {}
        self.traits: Json = {}
        """The arguments of `initialize`."""

    def supports(self, feature: str) -> bool:
        return self.traits.get(f"supports{feature}") is True

    @property
    def _is_helix(self) -> bool:
        return self.traits.get("clientID") == "hx"

    @property
    def first_line(self) -> int:
        return 0 if self.traits.get("linesStartAt1") is False else 1

    @property
    def first_column(self) -> int:
        return 0 if self.traits.get("columnsStartAt1") is False else 1

    def its_line(self, line: int) -> int:
        return line - 1 + self.first_line

    def our_line(self, line: int) -> int:
        return line + 1 - self.first_line

    def event(self, name: str, /, **body: Any) -> None:
        message = {"type": "event", "event": name, "body": present(body)}
        # Helix selects whichever thread starts or ends, and then does not show the next stop.
        if self._is_helix and name == "thread":
            return
        # Nor does Helix 25.07 show a session's first stop, or one that it handles before the
        # response to its step. It does show a repetition.
        if self._is_helix and name == "stopped":
            self.send(message)
        self.send(message)

    def say(self, line: str, /, category: str = "console", **fields: Any) -> None:
        self.event("output", category=category, output=f"{line}\n", **fields)

    def invalidate(self, *areas: str) -> None:
        if self.supports("InvalidatedEvent"):
            self.event("invalidated", areas=areas)

    async def ask(self, command: str, **arguments: Any) -> Json:
        """Makes a reverse request, and returns the editor's response."""
        number = self.send({"type": "request", "command": command, "arguments": arguments})
        sender, receiver = trio.open_memory_channel[Json](1)
        self._questions[number] = sender
        try:
            return await receiver.receive()
        finally:
            self._questions.pop(number, None)

    def answered(self, response: Json) -> None:
        number = response.get("request_seq")
        if isinstance(number, int) and (asker := self._questions.pop(number, None)):
            asker.send_nowait(response)

    def send(self, message: Json) -> int:
        """It blocks: an editor that reads slowly slows a chatty target, and nothing piles up."""
        # Helix takes a response with a body, where it expects none, for a failure.
        if self._is_helix and message["type"] == "response" and message.get("body") == {}:
            del message["body"]
        number = next(self._numbers)
        body = json.dumps({"seq": number, **message}, separators=(",", ":")).encode()
        rest = memoryview(Framing.HEADERS.wrap(len(body))[0] + body)
        # An editor that has gone has closed our input too, and that ends the adapter.
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        return number
