"""The schemas as an OpenRPC document, which `rpc.discover` returns."""

from typing import Any

from ncai_protocol import PROTOCOL
from ncai_protocol.errors import Code
from ncai_protocol.schema import TYPE_PREFIX, Method, Schema, contract

_COMPONENT_PREFIX = "#/components/schemas/"


def document(version: str) -> dict[str, Any]:
    api = contract()
    return {
        "openrpc": "1.3.2",
        "info": {
            "title": "ncai",
            "description": "A remote debug server for Linux processes. Events arrive as the"
            " notification `session.event`, whose parameters are an `Event`.",
            "version": version,
            "x-protocol": PROTOCOL,
        },
        "methods": [_method(method) for method in api.methods.values()],
        "components": {
            "schemas": {name: _relinked(schema) for name, schema in api.types.items()},
            "errors": {
                code.name: {"code": code.value, "message": code.meaning} for code in Code if code
            },
        },
    }


def _method(method: Method) -> dict[str, Any]:
    required = method.params.get("required", ())
    params = [
        _parameter(name, schema, name in required)
        for name, schema in method.params["properties"].items()
    ]
    return {
        "name": method.name,
        "description": method.description,
        "tags": [{"name": method.group}],
        "paramStructure": "by-name",
        # OpenRPC wants the required parameters first.
        "params": sorted(params, key=lambda parameter: not parameter["required"]),
        "result": {"name": "result", "schema": _relinked(method.result)},
        "x-ncai": list(method.ncai),
        "x-capability": method.capability,
    }


def _parameter(name: str, schema: Schema, required: bool) -> dict[str, Any]:
    described = {"description": schema["description"]} if "description" in schema else {}
    return {"name": name, **described, "required": required, "schema": _relinked(schema)}


def _relinked(value: Any) -> Any:
    if isinstance(value, list):
        return [_relinked(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item.replace(TYPE_PREFIX, _COMPONENT_PREFIX) if key == "$ref" else _relinked(item)
        for key, item in value.items()
    }
