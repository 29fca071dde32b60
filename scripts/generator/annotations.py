"""Maps schemas to Python annotations, and to code that wraps a value from the wire."""

import json
import re
from collections.abc import Collection

from ncai_protocol.schema import Contract, Method, Schema, type_name

from .spelling import pascal

_SCALARS = {
    "integer": "int",
    "number": "float",
    "string": "str",
    "boolean": "bool",
    "null": "None",
}


def is_record(schema: Schema) -> bool:
    return bool(schema.get("properties"))


def result_class(method: Method) -> str | None:
    """The name of the record that a method returns, unless its result is empty."""
    if is_record(method.result):
        return f"{pascal(method.name)}Result"
    return type_name(method.result)


def annotation(contract: Contract, schema: Schema, *, sent: bool) -> str:
    """What is `sent` is typed strictly. What is received may hold enum values of newer servers."""

    def inner(schema: Schema) -> str:
        return annotation(contract, schema, sent=sent)

    match type_name(schema):
        case "u64":
            return "int"
        case "bytes":
            return "bytes | bytearray | memoryview" if sent else "bytes"
        case str(name) if is_record(contract.types[name]) and not sent:
            return f"types.{name}"
        case str(name):
            return inner(contract.types[name])
    match schema:
        case {"anyOf": choices}:
            return " | ".join(map(inner, choices))
        case {"enum": values} if sent:
            return f"Literal[{', '.join(map(json.dumps, values))}]"
        case {"type": list(kinds)}:
            return " | ".join(inner(schema | {"type": kind}) for kind in kinds)
        case {"type": "array"}:
            return f"{'Sequence' if sent else 'list'}[{inner(schema.get('items', {}))}]"
        case {"type": "object"}:
            values = inner(schema.get("additionalProperties") or {})
            return f"{'Mapping' if sent else 'dict'}[str, {values}]"
        case {"type": kind}:
            return _SCALARS[kind]
    return "Any"


def wrapped(contract: Contract, schema: Schema, value: str) -> str:
    """An expression that gives `value` its annotated type; `value` itself if it has that type."""
    if name := type_name(schema):
        if name == "Event":
            return f"as_event({value})"
        if is_record(contract.types[name]):
            return f"types.{name}({value})"
        return wrapped(contract, contract.types[name], value)
    match schema:
        case {"items": item} if (each := wrapped(contract, item, "item")) != "item":
            return f"[{each} for item in {value}]"
        case {"additionalProperties": dict(item)} if (
            each := wrapped(contract, item, "item")
        ) != "item":
            return f"{{key: {each} for key, item in {value}.items()}}"
    return value


def unshadowed(text: str, members: Collection[str]) -> str:
    """Inside a class with a member called `bytes`, the type is `builtins.bytes`."""
    return re.sub(
        r'(?<![."])\b(bool|bytes|dict|float|int|list|str)\b',
        lambda found: f"builtins.{found[0]}" if found[0] in members else found[0],
        text,
    )
