"""The `key=value` words of `ncai call`, typed by the method's schema."""

import binascii
import difflib
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack

from ncai_protocol.schema import Method, Schema, contract, type_name
from ncai_protocol.spelling import BadValue, incoming

_BYTES = "hex:DIGITS, text:TEXT or base64:DATA"
_TRUTHS = {"true": True, "false": False}


def parameters(method: Method | None, words: Sequence[str]) -> dict[str, Any]:
    """Raises ValueError, fit to show. A method that is newer than this client has no schema."""
    params: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        is_json, key = key.endswith(":"), key.removesuffix(":")
        if not (key and equals):
            raise ValueError(f"expected KEY=VALUE or KEY:=JSON, not {word!r}")
        name, dot, member = key.partition(".")
        schema = _schema_of(method, name)
        try:
            _put(params, name, member if dot else None, schema, text, is_json)
            msgpack.packb(params[name])
        except UnicodeEncodeError:
            raise ValueError(f"{key}: it is not UTF-8") from None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{key}: {error}") from None
    if method and (absent := [k for k in method.params.get("required", ()) if k not in params]):
        wanted = " ".join(f"{key}={shape(method.params['properties'][key])}" for key in absent)
        raise ValueError(f"{method.name} needs {wanted}")
    return params


def shape(schema: Schema) -> str:
    """What a value looks like, for help."""
    if (name := type_name(schema)) in ("u64", "bytes"):
        return "NUMBER" if name == "u64" else "BYTES"
    schema = contract().resolve(schema)
    if "items" in schema:
        return f"{shape(schema['items'])}..."
    if (listed := choices(schema)) and len(listed) <= 4:
        return "|".join(listed)
    words = {"integer": "N", "number": "NUMBER", "string": "TEXT", "boolean": "true|false"}
    shapes = [words.get(kind, "JSON") for kind in _kinds(schema) if kind != "null"]
    return "|".join(shapes or map(shape, schema.get("anyOf", ()))) or "JSON"


def choices(schema: Schema) -> list[str]:
    schema = contract().resolve(schema)
    if "items" in schema:
        return choices(schema["items"])
    return [*_TRUTHS] if schema.get("type") == "boolean" else [*map(str, schema.get("enum", ()))]


def description(method: Method) -> Iterator[dict[str, str]]:
    for key, schema in method.params["properties"].items():
        notes = ["Required."] if key in method.params.get("required", ()) else []
        notes.append(schema.get("description", ""))
        if "default" in schema:
            notes.append(f"By default, {json.dumps(schema['default']).strip(chr(34))}.")
        yield {"KEY": key, "VALUE": shape(schema), "MEANING": " ".join(filter(None, notes))}


def _schema_of(method: Method | None, key: str) -> Schema:
    if method is None:
        return {}
    known: dict[str, Schema] = method.params["properties"]
    if key not in known:
        near = difflib.get_close_matches(key, known, 1)
        hint = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known) or 'none'}"
        raise ValueError(f"{method.name} has no parameter {key!r}; {hint}")
    return known[key]


def _put(
    params: dict[str, Any], key: str, member: str | None, schema: Schema, text: str, is_json: bool
) -> None:
    resolved = contract().resolve(schema)
    if member is not None:
        if resolved.get("type", "object") != "object":
            raise ValueError(f"{key} has no members")
        inner = resolved.get("properties", {}).get(member) or resolved.get("additionalProperties")
        if not isinstance(members := params.setdefault(key, {}), dict):
            raise ValueError("it is given twice")
        _put(members, member, None, inner if isinstance(inner, dict) else {}, text, is_json)
    elif "items" in resolved and not is_json:
        if not isinstance(items := params.setdefault(key, []), list):
            raise ValueError("it is given twice")
        items.append(_typed(resolved["items"], text))
    elif key in params:
        raise ValueError("it is given twice")
    else:
        params[key] = _from_json(schema, text) if is_json else _typed(schema, text)


def _typed(schema: Schema, text: str) -> Any:
    if type_name(schema) == "bytes":
        return _bytes(text)
    resolved = contract().resolve(schema)
    for choice in resolved.get("anyOf", ()):
        try:
            return _typed(choice, text)
        except ValueError:
            continue
    kinds = ["integer"] if type_name(schema) == "u64" else _kinds(resolved)
    if "boolean" in kinds and text in _TRUTHS:
        return _TRUTHS[text]
    if (number := _number(text, kinds)) is not None:
        return number
    if "string" in kinds or not resolved:
        return text
    if "object" in kinds:
        raise ValueError("give its members as KEY.NAME=VALUE, or all of it as KEY:=JSON")
    raise ValueError(f"expected {shape(schema)}, not {text!r}")


def _kinds(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _number(text: str, kinds: list[str]) -> int | float | None:
    if not {"integer", "number"}.intersection(kinds):
        return None
    try:
        whole = int(text, 0)
    except ValueError:
        try:
            return float(text) if "number" in kinds and math.isfinite(float(text)) else None
        except ValueError:
            return None
    if not -(1 << 63) <= whole < 1 << 64:
        raise ValueError(f"{text} does not fit in 64 bits")
    return whole


def _bytes(text: str) -> bytes:
    form, colon, data = text.partition(":")
    try:
        match form + colon:
            case "hex:":
                return bytes.fromhex(data)
            case "text:":
                return os.fsencode(data)
            case "base64:":
                return binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        raise ValueError(f"{data!r} is not {form}") from None
    raise ValueError(f"expected {_BYTES}")


def _from_json(schema: Schema, text: str) -> Any:
    try:
        return incoming(schema, json=True)(json.loads(text))
    except BadValue as bad:
        raise ValueError(f"it {bad.problem}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"bad JSON: {error}") from None
