"""Generates the typed methods: a class for each prefix, so `thread.step` is `api.thread.step`."""

from collections import defaultdict

from ncai_protocol.schema import Contract, Method

from .annotations import annotation, result_class, unshadowed
from .spelling import describe, docstring, pascal, snake

_IMPORTS = """
from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ncai import types

from ..calls import Caller
"""


def modules(contract: Contract) -> dict[str, str]:
    """The trio package's files, by name."""
    groups: dict[str, list[Method]] = defaultdict(list)
    for method in contract.methods.values():
        # The connection sends `$/cancelRequest` itself: only it knows a request's id.
        if not method.name.startswith("$/"):
            groups[method.name.partition(".")[0]].append(method)
    files = {f"{group}.py": _group(contract, group, members) for group, members in groups.items()}
    return files | {"__init__.py": _api(sorted(groups))}


def scopes(contract: Contract) -> str:
    names = [method.name for method in contract.methods.values() if not takes_session(method)]
    return f'"""The methods that concern no open session."""\nSESSIONLESS = frozenset({names})'


def takes_session(method: Method) -> bool:
    return method.scope in ("session", "either")


def _api(groups: list[str]) -> str:
    lines = [
        '"""Every method of the protocol, typed."""',
        "from functools import cached_property",
        "from ..calls import Caller",
        *(f"from .{group} import {pascal(group)}Methods" for group in groups),
        "class Api(Caller):",
        docstring("The protocol's methods, by prefix: `thread.step` is `api.thread.step`.", 1),
    ]
    for group in groups:
        lines += [
            "    @cached_property",
            f"    def {snake(group)}(self) -> {pascal(group)}Methods:",
            f"        return {pascal(group)}Methods(self)",
        ]
    return "\n".join(lines)


def _group(contract: Contract, group: str, members: list[Method]) -> str:
    names = [_name(method) for method in members]
    return "\n".join(
        [
            f'"""The `{group}.*` methods."""',
            _IMPORTS,
            f"class {pascal(group)}Methods:",
            "    def __init__(self, caller: Caller) -> None:",
            "        self._caller = caller",
            *(_method(contract, method, names) for method in members),
        ]
    )


def _name(method: Method) -> str:
    return snake(method.name.partition(".")[2])


def _method(contract: Contract, method: Method, siblings: list[str]) -> str:
    params = method.params["properties"]
    # All are keywords, so that a later protocol may reorder them or make one optional.
    signature = ["self", "*"] if params else ["self"]
    for key, schema in params.items():
        kind = unshadowed(annotation(contract, schema, sent=True), siblings)
        optional = "" if key in method.params.get("required", ()) else " | None = None"
        signature.append(f"{snake(key)}: {kind}{optional}")
    notes = [f"`{snake(key)}`: {text}" for key in params if (text := describe(params[key]))]
    values = ", ".join(f'"{key}": {snake(key)}' for key in params)
    sender = "_call" if takes_session(method) else "_connection.call"
    call = f'await self._caller.{sender}("{method.name}", {{{values}}})'
    result = (name := result_class(method)) and f"types.{name}"
    return "\n".join(
        [
            f"    async def {_name(method)}({', '.join(signature)}) -> {result}:",
            docstring(method.description, 2, notes),
            f"        return {result}({call})" if result else f"        {call}",
        ]
    )
