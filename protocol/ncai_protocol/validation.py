"""Checks a request's parameters against its method's schema, and makes them plain values.

fastjsonschema accepts, twenty times faster than jsonschema; jsonschema explains a refusal, and is
not even imported until there is one.
"""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

import fastjsonschema

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.schema import Method, Schema, contract
from ncai_protocol.spelling import BadValue, incoming, is_spelled

Params = dict[str, Any]
Path = Sequence[str | int]

_DRAFT = "http://json-schema.org/draft-07/schema#"
_QUOTED_CHARACTERS = 60


def find_method(name: str) -> Method:
    methods = contract().methods
    try:
        return methods[name]
    except KeyError:
        hint = _suggestion(name, list(methods)) or "; rpc.discover lists the methods"
        raise RpcError(Code.METHOD_NOT_FOUND, f"there is no method {quote(name)}{hint}") from None


def validate(method: Method, params: Params | list[Any], *, json: bool) -> Params:
    """The parameters with `u64` as int and `bytes` as bytes, without nulls and without defaults."""
    if isinstance(params, list):
        if params:
            raise _invalid(method, (), "must be named, in an object, not listed by position")
        params = {}
    convert, accept = _compiled(method.name, json)
    try:
        plain: Params = convert({key: value for key, value in params.items() if value is not None})
    except BadValue as bad:
        raise _invalid(method, bad.path, bad.problem) from None
    try:
        accept(plain)
    except fastjsonschema.JsonSchemaValueException as refusal:
        raise _explain(method, plain) or _invalid(method, (), refusal.message) from None
    return plain


def prepare(*methods: str) -> None:
    """Spares their first calls in msgpack the milliseconds that compiling a schema takes."""
    for name in methods:
        _compiled(name, False)


def quote(text: str) -> str:
    """A client's text, made short and printable for a message."""
    return repr(text[:_QUOTED_CHARACTERS]) + ("..." if len(text) > _QUOTED_CHARACTERS else "")


@cache
def _compiled(name: str, json: bool) -> tuple[Callable[[Params], Any], Callable[[Params], Any]]:
    params = contract().methods[name].params
    accept = fastjsonschema.compile({"$schema": _DRAFT} | _plain(params), use_default=False)
    return incoming(params, json=json), accept


def _plain(schema: Schema) -> Schema:
    """The schema of the converted value, without references. Conversion has checked the rest."""
    if is_spelled(schema):
        return {}
    plain = dict(contract().resolve(schema))
    if "properties" in plain:
        plain["properties"] = {name: _plain(field) for name, field in plain["properties"].items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(plain.get(keyword), dict):
            plain[keyword] = _plain(plain[keyword])
    if "anyOf" in plain:
        plain["anyOf"] = [_plain(choice) for choice in plain["anyOf"]]
    return plain


def _explain(method: Method, params: Params) -> RpcError | None:
    from jsonschema import Draft7Validator

    known = list(method.params["properties"])
    # A misspelt parameter is the cause of a missing one, so it is the one to report.
    for name in params:
        if name not in known:
            takes = f"; it takes {', '.join(known) or 'none'}"
            return _invalid(method, [name], f"no such parameter{_suggestion(name, known) or takes}")
    for error in Draft7Validator(_plain(method.params)).iter_errors(params):
        rule: Any = error.validator_value
        instance: Any = error.instance
        path = list(error.absolute_path)
        if error.validator == "required":
            path.append(next(name for name in rule if name not in instance))
        return _invalid(method, path, _problem(str(error.validator), rule))
    return None


def _problem(keyword: str, rule: Any) -> str:
    """States the rule, never the value: that may be a token, or megabytes long."""
    match keyword:
        case "required":
            return "is required"
        case "type" | "enum":
            return f"must be {_allowed({keyword: rule})}"
        case "anyOf":
            return f"must be {', or '.join(map(_allowed, rule))}"
        case "minimum":
            return f"must be at least {rule}"
        case "maximum":
            return f"must be at most {rule}"
        case "minItems" | "minLength" if rule == 1:
            return "must not be empty"
        case "maxLength":
            return f"must be at most {rule} characters long"
    return f"breaks the schema's rule {keyword}: {rule}"


def _allowed(schema: Schema) -> str:
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    types = schema["type"]
    return f"of type {types if isinstance(types, str) else ' or '.join(types)}"


def _suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(name[:_QUOTED_CHARACTERS], known, n=1, cutoff=0.75)
    return f"; did you mean {close[0]}?" if close else ""


def _invalid(method: Method, path: Path, problem: str) -> RpcError:
    path = [step[:_QUOTED_CHARACTERS] if isinstance(step, str) else step for step in path]
    place = "".join(
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]"
        for step in path
    )
    return RpcError(Code.INVALID_PARAMS, f"{method.name}: params{place}: {problem}", path=path)
