"""A server's side of the two encodings: requests in, replies and events out.

What goes out arrives here as a *payload*, already in msgpack, and leaves as a list of pieces for a
gathering write. For a msgpack client the payload is one of those pieces, untouched.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn, Protocol

import msgpack

from ncai_protocol.counting import check_json, check_msgpack
from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import Buffer, Framing
from ncai_protocol.jsonrpc import Id
from ncai_protocol.schema import contract
from ncai_protocol.spelling import Convert, outgoing_json

Pieces = list[Buffer]


class Encoding(Protocol):
    is_json: bool

    def decode(self, frame: memoryview) -> Any:
        """Raises PARSE_ERROR or LIMIT_EXCEEDED."""

    def result(self, request_id: Id, method: str, payload: Buffer) -> Pieces: ...

    def error(self, request_id: Id, payload: Buffer) -> Pieces: ...

    def batch(self, replies: Sequence[Buffer]) -> Pieces: ...

    def event(self, payload: Buffer) -> Pieces: ...

    def events(self, payloads: Sequence[Buffer]) -> Pieces: ...


def encoding_of(framing: Framing) -> Encoding:
    return Msgpack() if framing is Framing.MSGPACK else Json()


def _map_head(size: int, *items: str) -> bytes:
    """The start of a small msgpack map, whose rest is appended as it is."""
    return bytes([0x80 | size]) + b"".join(msgpack.packb(item) for item in items)


class Msgpack:
    is_json = False

    _REPLY = _map_head(3, "jsonrpc", "2.0", "id")
    _RESULT = msgpack.packb("result")
    _ERROR = msgpack.packb("error")
    _EVENT = _map_head(3, "jsonrpc", "2.0", "method", "session.event", "params")
    _EVENTS = _map_head(3, "jsonrpc", "2.0", "method", "session.events", "params")
    _EVENTS += _map_head(1, "events")
    _SERIES = _map_head(3, "jsonrpc", "2.0", "method", "session.series", "params")

    _packer = msgpack.Packer()

    def decode(self, frame: memoryview) -> Any:
        check_msgpack(frame)
        try:
            return msgpack.unpackb(frame, max_ext_len=0, ext_hook=_refuse_extension)
        except msgpack.ExtraData:
            problem = "bytes follow the value"
        except ValueError as error:
            problem = str(error) or "a reserved type byte"
            if "max_ext_len" in problem:
                problem = "extension types are not allowed"
        raise RpcError(Code.PARSE_ERROR, f"the message is not valid msgpack: {problem}")

    def result(self, request_id: Id, method: str, payload: Buffer) -> Pieces:
        return [self._REPLY + self._packer.pack(request_id) + self._RESULT, payload]

    def error(self, request_id: Id, payload: Buffer) -> Pieces:
        return [self._REPLY + self._packer.pack(request_id) + self._ERROR, payload]

    def batch(self, replies: Sequence[Buffer]) -> Pieces:
        return [self._packer.pack_array_header(len(replies)), *replies]

    def event(self, payload: Buffer) -> Pieces:
        return [self._EVENT, payload]

    def events(self, payloads: Sequence[Buffer]) -> Pieces:
        return [self._EVENTS, *self.batch(payloads)]

    def joined_events(self, count: int, payload: Buffer) -> Pieces:
        """The payload is so many events, end to end."""
        return [self._EVENTS + self._packer.pack_array_header(count), payload]

    def series(self, payload: Buffer) -> Pieces:
        return [self._SERIES, payload]


def _refuse_extension(code: int, data: bytes) -> NoReturn:
    raise ValueError("extension types are not allowed")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


class Json:
    is_json = True

    _decoder = json.JSONDecoder(parse_constant=_refuse_constant)
    _encoder = json.JSONEncoder(separators=(",", ":"), check_circular=False)

    def decode(self, frame: memoryview) -> Any:
        check_json(frame)
        try:
            return self._decoder.decode(str(frame, "utf-8-sig"))
        except ValueError as error:
            # Python's advice after the semicolon, on its limit for integers, is not for a client.
            problem = str(error).partition(";")[0]
            raise RpcError(Code.PARSE_ERROR, f"the message is not valid JSON: {problem}") from None

    def result(self, request_id: Id, method: str, payload: Buffer) -> Pieces:
        return self._message(id=request_id, result=_respelt(payload, _result_speller(method)))

    def error(self, request_id: Id, payload: Buffer) -> Pieces:
        return self._message(id=request_id, error=_respelt(payload, _error_speller()))

    def batch(self, replies: Sequence[Buffer]) -> Pieces:
        return [b"[", b",".join(replies), b"]"]

    def event(self, payload: Buffer) -> Pieces:
        return self._message(method="session.event", params=_respelt(payload, _event_speller()))

    def events(self, payloads: Sequence[Buffer]) -> Pieces:
        events = [_respelt(payload, _event_speller()) for payload in payloads]
        return self._message(method="session.events", params={"events": events})

    def _message(self, **members: Any) -> Pieces:
        return [self._encoder.encode({"jsonrpc": "2.0", **members}).encode("ascii")]


def _respelt(payload: Buffer, respell: Convert | None) -> Any:
    value = msgpack.unpackb(payload)
    return respell(value) if respell else value


@cache
def _result_speller(method: str) -> Convert | None:
    return outgoing_json(contract().methods[method].result)


@cache
def _event_speller() -> Convert | None:
    return outgoing_json(contract().types["Event"])


@cache
def _error_speller() -> Convert | None:
    data = {"properties": {"address": {"$ref": "#/types/u64"}}}
    return outgoing_json({"properties": {"data": data}})
