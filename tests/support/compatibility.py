"""Finds what would break a client that was written against the released protocol.

A request that was valid must stay valid and mean the same. What the server promised to send it must
still send, though it may add fields, kinds and enum values, which clients ignore.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ncai_protocol import PROTOCOL, limits
from ncai_protocol.errors import Code
from ncai_protocol.schema import Schema, contract, type_name

RELEASED = Path(__file__).resolve().parents[1] / "released" / "protocol.json"

Snapshot = dict[str, Any]

_SCALARS = ("u64", "bytes")
_LOWER_BOUNDS = ("minimum", "minItems", "minLength")
_UPPER_BOUNDS = ("maximum", "maxItems", "maxLength")


def released() -> Snapshot:
    return json.loads(RELEASED.read_text())


def current() -> Snapshot:
    api = contract()
    snapshot = {
        "protocol": PROTOCOL,
        "errors": {code.name: code.value for code in Code},
        "limits": {name: value for name, value in vars(limits).items() if name.isupper()},
        "events": {
            name: {"subscribed": k.subscribed, "required": k.required, "optional": k.optional}
            for name, k in api.event_kinds.items()
        },
        "methods": {
            name: {"capability": m.capability, "params": _bare(m.params), "result": _bare(m.result)}
            for name, m in api.methods.items()
        },
        "types": {name: _bare(schema) for name, schema in api.types.items()},
    }
    return json.loads(json.dumps(snapshot))


def dump(snapshot: Snapshot) -> str:
    """One entry a line, so that a diff shows what changed."""

    def section(value: Any) -> str:
        if not isinstance(value, dict):
            return json.dumps(value)
        entries = (f"    {json.dumps(key)}: {json.dumps(value[key])}" for key in sorted(value))
        return "{\n" + ",\n".join(entries) + "\n  }"

    return "{\n" + ",\n".join(f'  "{k}": {section(v)}' for k, v in snapshot.items()) + "\n}\n"


def breaks(old: Snapshot, new: Snapshot) -> list[str]:
    return list(_Comparison(old, new).run())


def _bare(schema: Schema) -> Schema:
    """Without prose, and without `allOf`, which only repeats the table of events."""
    bare = {key: value for key, value in schema.items() if key not in ("description", "allOf")}
    if "properties" in bare:
        bare["properties"] = {name: _bare(field) for name, field in bare["properties"].items()}
    return bare


class _Comparison:
    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        self._old, self._new = old, new
        self._seen: set[tuple[str | None, str | None, bool]] = set()

    def run(self) -> Iterator[str]:
        old, new = self._old, self._new
        if new["protocol"] < old["protocol"]:
            yield "the protocol number fell"
        for name, code in old["errors"].items():
            if new["errors"].get(name) != code:
                yield f"error {name} is no longer {code}"
        for name, limit in old["limits"].items():
            if new["limits"].get(name, 0) < limit:
                yield f"limit {name} fell"
        for name in _SCALARS:
            if old["types"][name] != new["types"].get(name):
                yield f"type {name} changed"
        for name, kind in old["events"].items():
            yield from self._event(f"event {name}", kind, new["events"].get(name))
        event = {"$ref": "#/types/Event"}
        yield from self._schema("Event", event, event, sent=False)
        for name, before in old["methods"].items():
            if (after := new["methods"].get(name)) is None:
                yield f"method {name} was removed"
                continue
            if after["capability"] not in (None, before["capability"]):
                yield f"method {name} needs another capability"
            yield from self._schema(f"{name} params", before["params"], after["params"], sent=True)
            yield from self._schema(f"{name} result", before["result"], after["result"], sent=False)

    def _event(self, where: str, old: Schema, new: Schema | None) -> Iterator[str]:
        if new is None:
            yield f"{where} was removed"
            return
        if old["subscribed"] and not new["subscribed"]:
            yield f"{where} is no longer sent by default"
        for field in {*old["required"]} - {*new["required"]}:
            yield f"{where}.{field} is no longer always there"
        for field in {*old["optional"]} - {*new["required"], *new["optional"]}:
            yield f"{where}.{field} was removed"

    def _schema(self, where: str, old: Schema, new: Schema, *, sent: bool) -> Iterator[str]:
        """`sent` says that the client sends the value, rather than receives it."""
        if sent and "default" in old and old["default"] != new.get("default"):
            yield f"{where} has another default"
        names = type_name(old), type_name(new)
        if names[0] in _SCALARS or names[1] in _SCALARS:
            widened = sent and names[1] == "u64" and old.get("type") == "integer"
            if names[0] != names[1] and not widened:
                yield f"{where} changed its type"
            return
        if all(names):
            if (*names, sent) in self._seen:
                return
            self._seen.add((*names, sent))
        old, new = _resolved(old, self._old), _resolved(new, self._new)
        if "anyOf" in old or "anyOf" in new:
            yield from self._choices(where, old.get("anyOf", [old]), new.get("anyOf", [new]), sent)
            return
        if not (_kinds(old) <= _kinds(new) if sent else _kinds(new) <= _kinds(old)):
            yield f"{where} changed its type"
            return
        yield from _constraints(where, old, new, sent)
        for name, field in old.get("properties", {}).items():
            if (counterpart := new.get("properties", {}).get(name)) is None:
                yield f"{where}.{name} was removed"
            else:
                yield from self._schema(f"{where}.{name}", field, counterpart, sent=sent)
        for keyword in ("items", "additionalProperties"):
            if old.get(keyword) and not new.get(keyword):
                yield f"{where} lost its {keyword}"
            elif old.get(keyword):
                yield from self._schema(f"{where}[]", old[keyword], new[keyword], sent=sent)

    def _choices(
        self, where: str, old: list[Schema], new: list[Schema], sent: bool
    ) -> Iterator[str]:
        def fits(before: Schema, after: Schema) -> bool:
            return not any(_Comparison(self._old, self._new)._schema("", before, after, sent=sent))

        if sent and not all(any(fits(before, after) for after in new) for before in old):
            yield f"{where} lost one of its forms"
        if not sent and not all(any(fits(before, after) for before in old) for after in new):
            yield f"{where} has a new form"


def _constraints(where: str, old: Schema, new: Schema, sent: bool) -> Iterator[str]:
    if "enum" in new and ({*old.get("enum", ())} - {*new["enum"]} or (sent and "enum" not in old)):
        yield f"{where} allows fewer values"
    before, after = {*old.get("required", ())}, {*new.get("required", ())}
    for name in after - before if sent else before - after:
        yield f"{where}.{name} is {'newly required' if sent else 'no longer always there'}"
    if not sent:
        return
    for bound in _LOWER_BOUNDS:
        if bound in new and (bound not in old or new[bound] > old[bound]):
            yield f"{where} has a tighter {bound}"
    for bound in _UPPER_BOUNDS:
        if bound in new and (bound not in old or new[bound] < old[bound]):
            yield f"{where} has a tighter {bound}"
    if new.get("pattern") not in (None, old.get("pattern")):
        yield f"{where} has another pattern"


def _resolved(schema: Schema, snapshot: Snapshot) -> Schema:
    while (name := type_name(schema)) is not None:
        schema = snapshot["types"][name]
    return schema


def _kinds(schema: Schema) -> set[str]:
    kinds = {schema["type"]} if isinstance(schema["type"], str) else {*schema["type"]}
    return kinds | {"integer"} if "number" in kinds else kinds
