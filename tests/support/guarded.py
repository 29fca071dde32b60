"""A server with both tokens and an audit log, and its clients."""

import contextlib
import json
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from support.server import Server
from support.wire import Wire, dial

FULL = "the-full-token"
READ_ONLY = "the-read-only-token"
TOKENS = {"NCAI_TOKEN": FULL, "NCAI_READ_ONLY_TOKEN": READ_ONLY}
CAT = {"argv": ["/bin/cat"]}


class Guarded:
    def __init__(self, server: Server, audit_path: Path, closing: contextlib.ExitStack) -> None:
        self.server = server
        self.audit_path = audit_path
        self._closing = closing

    def stranger(self) -> Wire:
        return self._closing.enter_context(Wire(dial(self.server.address)))

    def client(self, token: str = FULL, **hello: Any) -> Wire:
        wire = self.stranger()
        wire.call("server.hello", token=token, **hello)
        return wire

    def audit(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.audit_path.read_text().splitlines()]


@pytest.fixture
def guarded(
    start_server: Callable[..., Server], tmp_path: Path
) -> Iterator[Callable[..., Guarded]]:
    """Starts one on loopback, with further arguments."""
    with contextlib.ExitStack() as closing:

        def start(*arguments: str, **options: Any) -> Guarded:
            path = tmp_path / "audit.jsonl"
            usual = ("--listen", "tcp://127.0.0.1:0", "--audit-log", str(path))
            return Guarded(start_server(*usual, *arguments, env=TOKENS, **options), path, closing)

        yield start


def hang_up(wire: Wire) -> None:
    """Returns once the server has let go of the connection."""
    wire.socket.shutdown(socket.SHUT_WR)
    wire.read_to_end()
