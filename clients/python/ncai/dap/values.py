"""The server's variables as the editor takes them."""

from ncai.dap.editor import Json, present
from ncai.dap.handles import Frame, Handles, Value


def describe(handles: Handles, frame: Frame, variable: Json, *, as_hex: bool) -> Json:
    """The fields that a variable shares with the result of an evaluation or an assignment."""
    fields = {
        "value": _text(variable, as_hex),
        "type": variable.get("dynamicType") or variable["type"],
        "variablesReference": 0,
        "memoryReference": _memory(variable),
    }
    if "reference" in variable:
        indexed = variable.get("indexed", False)
        fields["variablesReference"] = handles.number(Value(frame, variable["reference"], indexed))
        count = min(variable["childCount"], (1 << 31) - 1)
        fields["indexedVariables" if indexed else "namedVariables"] = count
    return present(fields)


def note(name: str, text: str, reference: int = 0) -> Json:
    """A row that is no variable."""
    hint = {"kind": "virtual", "attributes": ["readOnly"]}
    return {"name": name, "value": text, "variablesReference": reference, "presentationHint": hint}


def _text(variable: Json, as_hex: bool) -> str:
    if as_hex and variable.get("valueType") == "int" and "value" in variable:
        bits = variable.get("bits") or 8 * variable.get("size", 8)
        return hex(int(variable["value"]) & (1 << bits) - 1)
    return str(variable["text"])


def _memory(variable: Json) -> str | None:
    """Of a pointer, the user wants to see what it points to."""
    is_pointer = variable.get("valueType") == "pointer"
    address = variable.get("value" if is_pointer else "address")
    return hex(int(address)) if address else None
