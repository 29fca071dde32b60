"""Loads `schemas/`, the single source of truth for methods, objects and events.

A file there describes one method group. Its `types` are JSON Schemas (draft 7) that any file may
name as `#/types/NAME`. Its `methods` give `params` and `result` as the `properties` and `required`
of an object; this module supplies what they all share. `u64` and `bytes` are written as JSON
spells them, and stand for integer and bin in msgpack.
"""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

Schema = dict[str, Any]

Scope = Literal["server", "opening", "session", "either"]
"""Whom a method concerns: the server; a session that it makes or joins; a session that the client
is in; or such a session if there is one, and else the server."""

TYPE_PREFIX = "#/types/"

_SESSION_PARAMETER: Schema = {
    "$ref": "#/types/id",
    "description": "The session; by default the connection's latest attach or launch.",
}


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    group: str
    description: str
    scope: Scope
    capability: str | None
    ncai: tuple[str, ...]
    params: Schema
    result: Schema


@dataclass(frozen=True, slots=True)
class EventKind:
    name: str
    description: str
    subscribed: bool
    """Whether a client gets it without asking."""
    required: tuple[str, ...]
    optional: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Contract:
    methods: dict[str, Method]
    types: dict[str, Schema]
    event_kinds: dict[str, EventKind]

    def resolve(self, schema: Schema) -> Schema:
        """The schema itself, or the type that it refers to."""
        while (name := type_name(schema)) is not None:
            schema = self.types[name]
        return schema


def type_name(schema: Schema) -> str | None:
    """The type that `schema` refers to, if it is a reference."""
    reference: str | None = schema.get("$ref")
    return reference and reference.removeprefix(TYPE_PREFIX)


@cache
def contract() -> Contract:
    methods: dict[str, Method] = {}
    types: dict[str, Schema] = {}
    kinds: dict[str, EventKind] = {}
    for file in sorted(files(__package__).joinpath("schemas").iterdir(), key=lambda f: f.name):
        group = file.name.removesuffix(".json")
        document = json.loads(file.read_bytes())
        types |= document.get("types", {})
        for name, entry in document.get("methods", {}).items():
            methods[name] = _method(name, group, entry)
        for name, entry in document.get("kinds", {}).items():
            kinds[name] = _event_kind(name, entry)
    types["EventKind"] = {"type": "string", "enum": list(kinds), "description": "A kind of event."}
    types["Event"]["allOf"] = [
        {"if": {"properties": {"kind": {"const": name}}}, "then": {"required": list(kind.required)}}
        for name, kind in kinds.items()
        if kind.required
    ]
    return Contract(methods, types, kinds)


def _method(name: str, group: str, entry: dict[str, Any]) -> Method:
    scope: Scope = entry.get("scope", "session")
    params: Schema = _object(entry.get("params", {})) | {"additionalProperties": False}
    if scope in ("session", "either"):
        params["properties"] = params["properties"] | {"session": _SESSION_PARAMETER}
    return Method(
        name=name,
        group=group,
        description=entry["description"],
        scope=scope,
        capability=entry["capability"],
        ncai=tuple(entry.get("ncai", ())),
        params=params,
        result=_object(entry.get("result", {})),
    )


def _event_kind(name: str, entry: dict[str, Any]) -> EventKind:
    return EventKind(
        name=name,
        description=entry["description"],
        subscribed=entry.get("subscribed", True),
        required=tuple(entry.get("required", ())),
        optional=tuple(entry.get("optional", ())),
    )


def _object(schema: Schema) -> Schema:
    return schema if "$ref" in schema else {"type": "object", "properties": {}} | schema
