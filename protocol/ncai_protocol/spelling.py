"""Converts between the wire's spellings and plain values, wherever a schema says to.

Inside the server a `u64` is an int and `bytes` are bytes. A schema is compiled into a function that
visits only the places that it describes. Whether the shape is right is for `validation` to judge.
"""

import binascii
import math
import re
from collections.abc import Callable
from typing import Any

from ncai_protocol.schema import Schema, contract, type_name

Convert = Callable[[Any], Any]

JSON_INTEGER_MAX = 2**53

_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,16}")


class BadValue(Exception):
    """A value that the wire can spell but the server cannot take."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path: list[str | int] = []


def is_spelled(schema: Schema) -> bool:
    """Whether the two encodings spell this scalar differently."""
    if type_name(schema) in ("u64", "bytes"):
        return True
    choices = contract().resolve(schema).get("anyOf")
    return choices is not None and all(map(is_spelled, choices))


def incoming(schema: Schema, *, json: bool) -> Convert:
    """A function from a request's value to the plain one. It raises `BadValue`."""
    match type_name(schema):
        case "u64":
            return _u64_from_json if json else _u64
        case "bytes":
            return _bytes_from_json if json else _bytes
    schema = contract().resolve(schema)
    if is_spelled(schema):
        return _first_of([incoming(choice, json=json) for choice in schema["anyOf"]])
    if "items" in schema:
        return _incoming_array(incoming(schema["items"], json=json))
    if schema.get("type") == "object":
        fields = {
            name: incoming(field, json=json) for name, field in schema.get("properties", {}).items()
        }
        others = schema.get("additionalProperties")
        return _incoming_object(fields, incoming(others, json=json) if others else _scalar)
    return _scalar


def outgoing_json(schema: Schema) -> Convert | None:
    """A function that respells a plain value for JSON, in place; None if nothing differs."""
    if is_spelled(schema):
        return _to_json
    if type_name(schema) == "Scalar":
        return _scalar_to_json
    schema = contract().resolve(schema)
    if "items" in schema:
        item = outgoing_json(schema["items"])
        return (lambda values: [item(value) for value in values]) if item else None
    if (others := schema.get("additionalProperties")) and (other := outgoing_json(others)):
        return lambda values: {name: other(value) for name, value in values.items()}
    fields = {
        name: convert
        for name, field in schema.get("properties", {}).items()
        if (convert := outgoing_json(field))
    }

    def respell(value: dict[str, Any]) -> dict[str, Any]:
        for name in fields.keys() & value.keys():
            value[name] = fields[name](value[name])
        return value

    return respell if fields else None


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode("ascii")
    return hex(value) if isinstance(value, int) else value


def _scalar_to_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if isinstance(value, int) and abs(value) > JSON_INTEGER_MAX else value


def _incoming_object(fields: dict[str, Convert], other: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if type(value) is not dict:
            return value
        plain = {}
        for name, field in value.items():
            if name not in fields and not _is_text(name):
                raise BadValue("its keys must be Unicode strings")
            try:
                plain[name] = fields.get(name, other)(field)
            except BadValue as bad:
                bad.path.insert(0, name)
                raise
        return plain

    return convert


def _incoming_array(item: Convert) -> Convert:
    def convert(value: Any) -> Any:
        if type(value) is not list:
            return value
        plain: list[Any] = []
        try:
            for element in value:
                plain.append(item(element))
        except BadValue as bad:
            bad.path.insert(0, len(plain))
            raise
        return plain

    return convert


def _first_of(choices: list[Convert]) -> Convert:
    def convert(value: Any) -> Any:
        problems = []
        for choice in choices:
            try:
                return choice(value)
            except BadValue as bad:
                problems.append(bad.problem)
        raise BadValue("; or ".join(problems))

    return convert


def _scalar(value: Any) -> Any:
    kind = type(value)
    if kind is float:
        if not math.isfinite(value):
            raise BadValue("must be a finite number")
        # JSON Schema counts 1.0 as an integer, so handlers must get one.
        return _scalar(int(value)) if value.is_integer() else value
    if kind is int and not -(2**63) <= value < 2**64:
        raise BadValue("does not fit in 64 bits")
    if kind is str and not _is_text(value):
        raise BadValue("holds a lone surrogate, which is not Unicode text")
    return value


def _is_text(value: Any) -> bool:
    if type(value) is not str:
        return False
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def _u64(value: Any) -> int:
    if type(value) is int and 0 <= value < 2**64:
        return value
    if type(value) is str and _HEX.fullmatch(value):
        return int(value, 16)
    if type(value) is float and value.is_integer() and 0 <= value < JSON_INTEGER_MAX:
        return int(value)
    raise BadValue('must be an unsigned 64-bit integer or a hex string such as "0x401000"')


def _u64_from_json(value: Any) -> int:
    if type(value) in (int, float) and value > JSON_INTEGER_MAX:
        raise BadValue('is above 2^53, where JSON numbers lose digits; send a "0x..." string')
    return _u64(value)


def _bytes(value: Any) -> bytes:
    if type(value) is not bytes:
        raise BadValue("must be msgpack bin")
    return value


def _bytes_from_json(value: Any) -> bytes:
    try:
        return binascii.a2b_base64(value, strict_mode=True)
    except (TypeError, ValueError):
        raise BadValue("must be a base64 string, with its padding") from None
