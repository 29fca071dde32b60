"""Holds what the server sends to the schemas, more strictly than a client may.

No undeclared field is allowed, an event has only the fields of its kind, and `u64` and `bytes` must
be spelt as the encoding says. It shares the schemas with the server, but none of its checking.
"""

import base64
import re
from functools import cache
from typing import Any

from ncai_protocol.errors import Code
from ncai_protocol.schema import Schema, contract, type_name

_TYPES = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_OF_EVERY_EVENT = {"session", "seq", "kind", "suspended", "thread", "address", "frame", "registers"}


def check_result(method: str, result: Any, *, json: bool) -> None:
    _check(result, contract().methods[method].result, json, f"{method}: result")


def check_event(event: Any, *, json: bool) -> None:
    _check(event, {"$ref": "#/types/Event"}, json, "event")


def check_error(error: Any) -> None:
    assert error.keys() == {"code", "message", "data"}, error
    assert error["data"]["name"] == Code(error["code"]).name, error
    assert isinstance(error["message"], str), error
    assert error["message"], error


def _check(value: Any, schema: Schema, json: bool, where: str) -> None:
    name = type_name(schema)
    if name in ("u64", "bytes"):
        assert _is_spelt(name, value, json), f"{where}: {value!r:.80} is not {name}"
        return
    schema = contract().resolve(schema)
    if choices := schema.get("anyOf"):
        assert any(_fits(value, choice, json) for choice in choices), f"{where}: {value!r:.80}"
        return
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    assert type(value) in _python_types(*kinds), f"{where}: {value!r:.80} is not {kinds}"
    assert "enum" not in schema or value in schema["enum"], f"{where}: {value!r} is not listed"
    assert "minimum" not in schema or value >= schema["minimum"], f"{where}: {value} is too small"
    assert "maximum" not in schema or value <= schema["maximum"], f"{where}: {value} is too large"
    if "items" in schema:
        for index, item in enumerate(value):
            _check(item, schema["items"], json, f"{where}[{index}]")
    if "properties" in schema or "additionalProperties" in schema:
        _check_fields(value, schema, json, where)
    if name == "Event":
        kind = contract().event_kinds[value["kind"]]
        assert value.keys() >= set(kind.required), f"{where}: {value} lacks one of {kind.required}"
        extra = value.keys() - _OF_EVERY_EVENT - {*kind.required, *kind.optional}
        assert not extra, f"{where}: a {kind.name} event does not declare {extra}"


def _check_fields(value: dict[str, Any], schema: Schema, json: bool, where: str) -> None:
    missing = set(schema.get("required", ())) - value.keys()
    assert not missing, f"{where} lacks {missing}"
    for key, field in value.items():
        declared = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        assert declared, f"{where}.{key} is not declared"
        _check(field, declared, json, f"{where}.{key}")


def _fits(value: Any, schema: Schema, json: bool) -> bool:
    try:
        _check(value, schema, json, "")
    except AssertionError:
        return False
    return True


def _is_spelt(name: str, value: Any, json: bool) -> bool:
    if not json:
        return type(value) is bytes if name == "bytes" else type(value) is int and value >= 0
    if type(value) is not str:
        return False
    if name == "u64":
        return re.fullmatch("0x[0-9a-f]{1,16}", value) is not None
    try:
        base64.b64decode(value, validate=True)
    except ValueError:
        return False
    return True


@cache
def _python_types(*kinds: str) -> tuple[type, ...]:
    return tuple(python for kind in kinds for python in _TYPES[kind])
