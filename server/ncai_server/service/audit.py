"""The audit log: who came in, and who attached, launched or changed anything.

A request is recorded before it takes effect, so hanging up early hides nothing, and one that cannot
be recorded is refused. What is copied from it is listed here, so a new parameter stays out.
"""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import Any

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import Buffer
from ncai_protocol.schema import contract
from ncai_server.service.calls import Call
from ncai_server.service.options import StartupError

log = logging.getLogger(__name__)

Fields = dict[str, Any]

METHODS = frozenset(
    (
        *(name for name, method in contract().methods.items() if method.scope == "opening"),
        *(name for name, method in contract().methods.items() if method.capability == "write"),
        *("session.detach", "session.kill", "thread.terminate", "signal.send", "console.write"),
        "profile.start",
    )
)

_COPIED = (
    *("pid", "container", "session", "argv", "cwd", "followForks", "all", "path", "probes"),
    *("executable", "sysroot"),
    *("thread", "address", "expression", "signal", "function", "names", "errno"),
)
_REFUSALS = (Code.ACCESS_DENIED, Code.MUST_POSSESS_CAPABILITY, Code.LIMIT_EXCEEDED)
_LONGEST_TEXT = 1024
_LONGEST_LIST = 64


class Audit:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._numbers = count(1)
        self._torn = False

    def note(self, event: str, fields: Fields) -> bool:
        """Says whether it was written."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        # All beyond printable ASCII is escaped, so a line is safe to show.
        line = json.dumps({"time": time, "event": event} | fields).encode() + b"\n"
        rest = b"\n" + line if self._torn else line
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
                self._torn = bool(rest)
        except OSError as error:
            log.error("cannot write to the audit log: %s", error.strerror)
        return not rest

    def follow(self, call: Call, who: Fields) -> None:
        """Records a call now, and its outcome when it has one."""
        method = call.request.method
        who = {"request": next(self._numbers), "method": method} | who
        # Nobody is ever kept attached for want of disk space.
        if not self.note("request", who | _details(call.params)) and method != "session.detach":
            raise RpcError(
                Code.NOT_AVAILABLE, f"{method} is refused: the server cannot write its audit log"
            )

        def answered(payload: Buffer, failed: bool) -> None:
            answer = msgpack.unpackb(payload)
            if failed:  # Its message could quote what was to be written.
                event = "refused" if answer["code"] in _REFUSALS else "failed"
                self.note(event, who | {"error": answer["data"]["name"]})
            else:
                opened = {name: answer[name] for name in ("session", "pid") if name in answer}
                self.note("done", who | opened)

        call.on_answer = answered

    def refused(self, call: Call, who: Fields, error: RpcError) -> None:
        what = {"method": _bounded(call.request.method), "error": error.code.name}
        self.note("refused", what | who | _details(call.params))


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[Audit | None]:
    if path is None:
        yield None
        return
    try:
        # A pipe that nobody reads must fail its writes rather than stop the service.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
        descriptor = os.open(path, flags, 0o600)
    except OSError as error:
        raise StartupError(f"cannot open the audit log {path}: {error.strerror}") from None
    try:
        yield Audit(descriptor)
    finally:
        os.close(descriptor)


def _details(params: Fields) -> Fields:
    details = {name: _bounded(params[name]) for name in _COPIED if name in params}
    if "address" in params:
        details["address"] = hex(params["address"])
    if "data" in params:
        details["size"] = len(params["data"])
    if "env" in params:
        details["envNames"] = _bounded(list(params["env"]))
    if "values" in params:
        details["registers"] = _bounded(list(params["values"]))
    return details


def _bounded(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return value[:_LONGEST_TEXT] + "..."
    if isinstance(value, list):
        more = ["..."] if len(value) > _LONGEST_LIST else []
        return [*map(_bounded, islice(value, _LONGEST_LIST)), *more]
    return value
