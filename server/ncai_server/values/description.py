"""A value as the protocol's `Variable`."""

from typing import Any

from ncai_protocol.errors import RpcError
from ncai_server.values.dynamic import most_derived
from ncai_server.values.target import reason
from ncai_server.values.text import Writer
from ncai_server.values.types import Kind
from ncai_server.values.value import Value

_VALUE_TYPES = {
    Kind.INT: "int",
    Kind.ENUM: "int",
    Kind.BOOL: "bool",
    Kind.FLOAT: "float",
    Kind.POINTER: "pointer",
}
_MSGPACK_INTEGERS = range(-(1 << 63), 1 << 64)


def describe(value: Value, name: str) -> dict[str, Any]:
    """All but what leads to its children. What cannot be read is said, not raised."""
    variable: dict[str, Any] = {"name": name, "type": value.type.name}
    writer = Writer()
    try:
        value = value.referent()
        if value.address is not None:
            variable["address"] = value.address
        if value.type.size is not None and value.type.size < 1 << 53:
            variable["size"] = value.type.size
        variable["text"] = writer.strict(value)
        variable |= _scalar(value)
    except RpcError as error:
        variable.setdefault("text", f"<{reason(error)}>")
        variable["unavailable"] = reason(error)
        return variable
    if value.bit_size is not None:
        variable["bits"] = value.bit_size
    if writer.truncated:
        variable["truncated"] = True
    declared = value.dereference() if value.type.kind is Kind.POINTER else value
    if (actual := most_derived(declared)) is not declared:
        variable["dynamicType"] = actual.type.name
    elif (python := value.target.python) and (actual_name := python.class_name(value)):
        variable["dynamicType"] = actual_name
    return variable


def _scalar(value: Value) -> dict[str, Any]:
    kind = value.type.kind
    if kind not in _VALUE_TYPES:
        return {}
    number: int | float | str = value.to_number()
    if kind is Kind.BOOL:
        number = bool(number)
    elif isinstance(number, int) and number not in _MSGPACK_INTEGERS:
        number = str(number)
    return {"valueType": _VALUE_TYPES[kind], "value": number}
