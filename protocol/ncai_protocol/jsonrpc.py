"""The JSON-RPC 2.0 envelope of a request."""

import math
from enum import Enum
from typing import Any, NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.limits import BATCH_CALLS


class NoId(Enum):
    """A notification has no id, which is not the same as a null one."""

    NO_ID = 0


NO_ID = NoId.NO_ID

Id = int | float | str | None

_LONGEST_ID = 1024


class Request(NamedTuple):
    id: Id | NoId
    method: str
    params: dict[str, Any] | list[Any]


class Malformed(NamedTuple):
    """Not a request. It is answered even if it has no id, as JSON-RPC says."""

    id: Id
    error: RpcError


def parse_request(value: Any) -> Request | Malformed:
    if type(value) is not dict:
        return _malformed(None, "a request must be an object")
    request_id = value.get("id", NO_ID)
    if not _is_id(request_id):
        return _malformed(
            None, f"an id must be a number, null or a string of up to {_LONGEST_ID} characters"
        )
    if value.get("jsonrpc") != "2.0":
        return _malformed(request_id, 'a request must have "jsonrpc": "2.0"')
    method = value.get("method")
    if type(method) is not str:
        return _malformed(request_id, 'a request must have a "method", which is a string')
    params = value.get("params")
    if params is None:
        params = {}
    elif type(params) not in (dict, list):
        return _malformed(request_id, '"params" must be an object')
    return Request(request_id, method, params)


def parse_batch(values: list[Any]) -> list[Request | Malformed]:
    if not values:
        raise RpcError(Code.INVALID_REQUEST, "a batch must hold at least one request")
    if len(values) > BATCH_CALLS:
        raise RpcError(
            Code.LIMIT_EXCEEDED,
            f"a batch of {len(values)} calls is beyond the limit of {BATCH_CALLS}; split it",
            limit=BATCH_CALLS,
        )
    return [parse_request(value) for value in values]


def _is_id(value: Any) -> bool:
    kind = type(value)
    if kind is int or value is NO_ID or value is None:
        return True
    return (kind is str and len(value) <= _LONGEST_ID) or (kind is float and math.isfinite(value))


def _malformed(request_id: Id | NoId, problem: str) -> Malformed:
    error = RpcError(Code.INVALID_REQUEST, problem)
    return Malformed(None if request_id is NO_ID else request_id, error)
