"""Generates `ncai.types`: a class for each object, result and kind of event."""

from collections import defaultdict
from collections.abc import Collection

from ncai_protocol.schema import Contract, EventKind, Schema

from .annotations import annotation, is_record, result_class, unshadowed, wrapped
from .spelling import describe, docstring, pascal, snake

_IMPORTS = """
from __future__ import annotations

import builtins
from typing import Any

from ncai import types
from ncai._record import EventRecord, Field, Record, as_event
"""

_PACKAGE_DOC = """The protocol's objects, results and events, as read-only views of a message.

A field that the server left out is None. `raw` has the whole message, with any field that is newer
than this client. An event of a kind that is newer than this client is a plain `Event`."""


def modules(contract: Contract) -> dict[str, str]:
    """The package's files, by name."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name, schema in contract.types.items():
        if is_record(schema) and name != "Event":
            groups["_objects"][name] = _record(contract, name, schema)
    for method in contract.methods.values():
        if is_record(method.result) and (result := result_class(method)):
            schema = method.result | {"description": f"The result of `{method.name}`."}
            groups["_results"][result] = _record(contract, result, schema)
    groups["_events"]["Event"] = _event(contract)
    for kind in contract.event_kinds.values():
        if _is_sent(kind):
            name = f"{pascal(kind.name)}Event"
            groups["_events"][name] = _event_kind(contract, name, kind)

    files = {
        f"{group}.py": "\n".join([f'"""The protocol\'s {group[1:]}."""', _IMPORTS, *code.values()])
        for group, code in groups.items()
    }
    exported = ["Record", *(name for code in groups.values() for name in code)]
    files["__init__.py"] = "\n".join(
        [
            f'"""{_PACKAGE_DOC}\n"""',
            "from ncai._record import Record",
            *(f"from .{group} import {', '.join(code)}" for group, code in groups.items()),
            f"__all__ = {exported}",
        ]
    )
    return files


def _is_sent(kind: EventKind) -> bool:
    """A reserved kind gets its class once its fields are settled."""
    return not kind.description.startswith("Reserved")


def _record(contract: Contract, name: str, schema: Schema, base: str = "Record") -> str:
    fields = _fields(contract, schema["properties"], schema.get("required", ()))
    return _class(f"{name}({base})", schema["description"], fields)


def _event(contract: Contract) -> str:
    """Every field of every kind, so that code need not narrow an event to look at it."""
    return _record(contract, "Event", contract.types["Event"], "EventRecord")


def _event_kind(contract: Contract, name: str, kind: EventKind) -> str:
    known = contract.types["Event"]["properties"]
    fields = _fields(contract, {key: known[key] for key in kind.required}, kind.required)
    return _class(f'{name}(Event, kind="{kind.name}")', kind.description, fields)


def _class(header: str, description: str, fields: list[str]) -> str:
    return "\n".join(
        [f"class {header}:", docstring(description, 1), "    __slots__ = ()", "", *fields, ""]
    )


def _fields(contract: Contract, fields: dict[str, Schema], required: Collection[str]) -> list[str]:
    lines = []
    for key, schema in fields.items():
        kind = unshadowed(annotation(contract, schema, sent=False), fields)
        kind += "" if key in required else " | None"
        # A lambda finds its class when it is called, so types may refer to each other freely.
        wrap = wrapped(contract, schema, "raw")
        arguments = f'"{key}"' if wrap == "raw" else f'"{key}", lambda raw: {wrap}'
        lines.append(f"    {snake(key)}: Field[{kind}] = Field({arguments})")
        if description := describe(schema):
            lines.append(docstring(description, 1))
    return lines
