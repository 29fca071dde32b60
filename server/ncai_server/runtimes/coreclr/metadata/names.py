"""Types and signatures as text: types as reflection names them, with C#'s keywords."""

import re

from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Cursor
from ncai_server.runtimes.coreclr.metadata.tables import Metadata

_DEEPEST = 32
_MOST_TYPES, _LETTERS_OF_A_TYPE = 1024, 64
_LARGEST_SIGNATURE = 1 << 14
_ARITY = re.compile(r"`\d+")

_FROM_ONE = "void bool char sbyte byte short ushort int uint long ulong float double string"
_KEYWORDS = dict(enumerate(_FROM_ONE.split(), 1))
_KEYWORDS |= {0x16: "System.TypedReference", 0x18: "nint", 0x19: "nuint", 0x1C: "object"}
_POINTER, _BY_REFERENCE, _VALUE_TYPE, _CLASS, _TYPE_PARAMETER, _ARRAY, _INSTANCE = range(0x0F, 0x16)
_FUNCTION_POINTER, _VECTOR, _METHOD_PARAMETER, _REQUIRED, _OPTIONAL = 0x1B, 0x1D, 0x1E, 0x1F, 0x20
_SENTINEL = 0x41
_VARIADIC, _GENERIC = 0x05, 0x10


def defined_type(metadata: Metadata, row: int) -> str:
    """As in ``System.Collections.Generic.List`1+Enumerator``."""
    names = []
    for _ in range(_DEEPEST):
        flags, name, namespace, *_ = metadata["TypeDef"][row]
        names.append(_qualified(metadata, namespace, name))
        # Visibilities from 2 up are those of nested types.
        if flags & 7 < 2:
            return "+".join(reversed(names))
        row = metadata.enclosing(row)
    raise BadMetadataError("types are nested without end")


def without_arity(name: str) -> str:
    return _ARITY.sub("", name)


def signature(metadata: Metadata, type_row: int, method_row: int) -> str:
    """As in `bool (string, ref int)`, or `T[] <T>(int)` for a generic method."""
    blob = metadata.blob(metadata["MethodDef"][method_row][4], _LARGEST_SIGNATURE)
    return _Speller(metadata, type_row, method_row).method(Cursor(blob), 0)


def _referenced_type(metadata: Metadata, row: int) -> str:
    names = []
    for _ in range(_DEEPEST):
        scope, name, namespace = metadata["TypeRef"][row]
        names.append(_qualified(metadata, namespace, name))
        if scope & 3 != 3:
            return "+".join(reversed(names))
        row = scope >> 2
    raise BadMetadataError("types are nested without end")


def _qualified(metadata: Metadata, namespace: int, name: int) -> str:
    prefix = metadata.string(namespace)
    return f"{prefix}.{metadata.string(name)}" if prefix else metadata.string(name)


class _Speller:
    """For one signature (II.23.2). Type specifications can refer to each other, so it counts."""

    def __init__(self, metadata: Metadata, type_row: int, method_row: int) -> None:
        self._metadata = metadata
        self._owners = {_TYPE_PARAMETER: type_row << 1, _METHOD_PARAMETER: method_row << 1 | 1}
        self._left = _MOST_TYPES

    def method(self, blob: Cursor, depth: int) -> str:
        convention = blob.byte()
        generic = ""
        if convention & _GENERIC:
            names = (self._parameter(_METHOD_PARAMETER, each) for each in range(blob.unsigned()))
            generic = f"<{', '.join(names)}>"
        count = blob.unsigned()
        result = self._type(blob, depth)
        parameters = [self._type(blob, depth) for _ in range(count)]
        if convention & 0x0F == _VARIADIC:
            parameters.append("...")
        return f"{result} {generic}({', '.join(parameters)})"

    def _spend(self, depth: int = 0) -> None:
        self._left -= 1
        if self._left < 0 or depth > _DEEPEST:
            raise BadMetadataError("a signature is too long or too deep")

    def _type(self, blob: Cursor, depth: int) -> str:
        self._spend(depth)
        depth += 1
        kind = blob.byte()
        if kind in _KEYWORDS:
            return _KEYWORDS[kind]
        if kind in (_CLASS, _VALUE_TYPE):
            name = self._named(blob.unsigned(), depth)
            self._left -= len(name) // _LETTERS_OF_A_TYPE
            return name
        if kind in self._owners:
            return self._parameter(kind, blob.unsigned())
        if kind == _INSTANCE:
            generic = without_arity(self._type(blob, depth))
            arguments = [self._type(blob, depth) for _ in range(blob.unsigned())]
            return f"{generic}<{', '.join(arguments)}>"
        if kind == _FUNCTION_POINTER:
            return f"delegate* {self.method(blob, depth)}"
        if kind == _ARRAY:
            return self._type(blob, depth) + _dimensions(blob)
        if kind in (_REQUIRED, _OPTIONAL):
            blob.unsigned()
            return self._type(blob, depth)
        forms = {_POINTER: "{}*", _BY_REFERENCE: "ref {}", _VECTOR: "{}[]", _SENTINEL: "{}"}
        if kind not in forms:
            raise BadMetadataError(f"a signature has the unknown element {kind:#x}")
        return forms[kind].format(self._type(blob, depth))

    def _named(self, coded: int, depth: int) -> str:
        table, row = coded & 3, coded >> 2
        if table == 0:
            return defined_type(self._metadata, row)
        if table == 1:
            return _referenced_type(self._metadata, row)
        [index] = self._metadata["TypeSpec"][row]
        return self._type(Cursor(self._metadata.blob(index, _LARGEST_SIGNATURE)), depth)

    def _parameter(self, kind: int, number: int) -> str:
        self._spend()
        table = self._metadata["GenericParam"]
        rows = table.run_of(2, self._owners[kind])
        if number < len(rows) and table[rows[number]][0] == number:
            return self._metadata.string(table[rows[number]][3])
        return f"!{number}" if kind == _TYPE_PARAMETER else f"!!{number}"


def _dimensions(blob: Cursor) -> str:
    rank = blob.unsigned()
    if not 1 <= rank <= _DEEPEST:
        raise BadMetadataError(f"an array has {rank} dimensions")
    for _sizes_then_lower_bounds in range(2):
        for _ in range(blob.unsigned()):
            blob.unsigned()
    return f"[{',' * (rank - 1) or '*'}]"
