"""Turns calls into frames."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

import msgpack

from ncai.errors import LimitExceeded
from ncai_protocol.framing import PREFIX
from ncai_protocol.limits import MESSAGE_BYTES

Params = Mapping[str, Any]


def camel_case(params: Params) -> dict[str, Any]:
    """Python's keywords as the wire spells them: `keep_alive` is `keepAlive`, `pass_` is `pass`."""
    return {
        re.sub("_(.?)", lambda found: found[1].upper(), key) if "_" in key else key: value
        for key, value in params.items()
    }


def request(method: str, params: Params, request_id: int | None) -> dict[str, Any]:
    # A server older than a parameter refuses it even when it is null.
    given = {key: value for key, value in params.items() if value is not None}
    if request_id is None:
        return {"jsonrpc": "2.0", "method": method, "params": given}
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": given}


class Encoder:
    def __init__(self) -> None:
        self._packer = msgpack.Packer(default=_plain)

    def frame(self, message: object) -> bytes:
        try:
            body: bytes = self._packer.pack(message)
        except UnicodeEncodeError as error:
            error.reason = f"{error.object!r} is not UTF-8, which is all that the protocol carries"
            raise
        if len(body) > MESSAGE_BYTES:
            # The server would skip it unread, and so could not say which call it refuses.
            raise LimitExceeded(
                f"a message of {len(body)} bytes is beyond the limit of {MESSAGE_BYTES} bytes"
            )
        return PREFIX.pack(len(body)) + body


def _plain(value: object) -> object:
    match value:
        case int():
            raise OverflowError(f"{value:#x} does not fit in 64 bits")
        case os.PathLike():
            return os.fsdecode(value)
        case SupportsIndex():
            return value.__index__()
        case Mapping():
            return dict(value)
        case Iterable():
            return list(value)
    raise TypeError(f"cannot send {value!r}: the protocol has no such type")
