"""The heaps and tables of an assembly or of a portable PDB (ECMA-335, II.22 and II.24)."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, cached_property

from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Cursor, Span, printable

_LONGEST_NAME = 1024
_MOST_STREAMS = 16
_MOST_ROWS = 0xFFFFFF
_WIDE_STRINGS, _WIDE_GUIDS, _WIDE_BLOBS, _EXTRA_WORD = 1, 2, 4, 0x40

# A table's number, and its columns: a number of so many bytes, or an index of a heap, of a table
# or of one of several tables. No table after StateMachineMethod is read, so none needs a size.
_TABLES = {
    "Module": (0x00, "2 string guid guid guid"),
    "TypeRef": (0x01, "ResolutionScope string string"),
    "TypeDef": (0x02, "4 string string TypeDefOrRef Field MethodDef"),
    "FieldPtr": (0x03, "Field"),
    "Field": (0x04, "2 string blob"),
    "MethodPtr": (0x05, "MethodDef"),
    "MethodDef": (0x06, "4 2 2 string blob Param"),
    "ParamPtr": (0x07, "Param"),
    "Param": (0x08, "2 2 string"),
    "InterfaceImpl": (0x09, "TypeDef TypeDefOrRef"),
    "MemberRef": (0x0A, "MemberRefParent string blob"),
    "Constant": (0x0B, "2 HasConstant blob"),
    "CustomAttribute": (0x0C, "HasCustomAttribute CustomAttributeType blob"),
    "FieldMarshal": (0x0D, "HasFieldMarshal blob"),
    "DeclSecurity": (0x0E, "2 HasDeclSecurity blob"),
    "ClassLayout": (0x0F, "2 4 TypeDef"),
    "FieldLayout": (0x10, "4 Field"),
    "StandAloneSig": (0x11, "blob"),
    "EventMap": (0x12, "TypeDef Event"),
    "EventPtr": (0x13, "Event"),
    "Event": (0x14, "2 string TypeDefOrRef"),
    "PropertyMap": (0x15, "TypeDef Property"),
    "PropertyPtr": (0x16, "Property"),
    "Property": (0x17, "2 string blob"),
    "MethodSemantics": (0x18, "2 MethodDef HasSemantics"),
    "MethodImpl": (0x19, "TypeDef MethodDefOrRef MethodDefOrRef"),
    "ModuleRef": (0x1A, "string"),
    "TypeSpec": (0x1B, "blob"),
    "ImplMap": (0x1C, "2 MemberForwarded string ModuleRef"),
    "FieldRva": (0x1D, "4 Field"),
    "EncLog": (0x1E, "4 4"),
    "EncMap": (0x1F, "4"),
    "Assembly": (0x20, "4 2 2 2 2 4 blob string string"),
    "AssemblyProcessor": (0x21, "4"),
    "AssemblyOs": (0x22, "4 4 4"),
    "AssemblyRef": (0x23, "2 2 2 2 4 blob string string blob"),
    "AssemblyRefProcessor": (0x24, "4 AssemblyRef"),
    "AssemblyRefOs": (0x25, "4 4 4 AssemblyRef"),
    "File": (0x26, "4 string blob"),
    "ExportedType": (0x27, "4 4 string string Implementation"),
    "ManifestResource": (0x28, "4 4 string Implementation"),
    "NestedClass": (0x29, "TypeDef TypeDef"),
    "GenericParam": (0x2A, "2 2 TypeOrMethodDef string"),
    "MethodSpec": (0x2B, "MethodDefOrRef blob"),
    "GenericParamConstraint": (0x2C, "GenericParam TypeDefOrRef"),
    "Document": (0x30, "blob guid blob guid"),
    "MethodDebugInformation": (0x31, "Document blob"),
    "LocalScope": (0x32, "MethodDef ImportScope LocalVariable LocalConstant 4 4"),
    "LocalVariable": (0x33, "2 2 string"),
    "LocalConstant": (0x34, "string blob"),
    "ImportScope": (0x35, "ImportScope blob"),
    "StateMachineMethod": (0x36, "MethodDef MethodDef"),
}
_NAMES = {number: name for name, (number, _) in _TABLES.items()}

# The bits that say which table is meant, and the tables.
_CODED = {
    "TypeDefOrRef": (2, "TypeDef TypeRef TypeSpec"),
    "HasConstant": (2, "Field Param Property"),
    "HasCustomAttribute": (
        5,
        "MethodDef Field TypeRef TypeDef Param InterfaceImpl MemberRef Module DeclSecurity "
        "Property Event StandAloneSig ModuleRef TypeSpec Assembly AssemblyRef File ExportedType "
        "ManifestResource GenericParam GenericParamConstraint MethodSpec",
    ),
    "HasFieldMarshal": (1, "Field Param"),
    "HasDeclSecurity": (2, "TypeDef MethodDef Assembly"),
    "MemberRefParent": (3, "TypeDef TypeRef ModuleRef MethodDef TypeSpec"),
    "HasSemantics": (1, "Event Property"),
    "MethodDefOrRef": (1, "MethodDef MemberRef"),
    "MemberForwarded": (1, "Field MethodDef"),
    "Implementation": (2, "File AssemblyRef ExportedType"),
    "CustomAttributeType": (3, "MethodDef MemberRef"),
    "ResolutionScope": (2, "Module ModuleRef AssemblyRef TypeRef"),
    "TypeOrMethodDef": (1, "TypeDef MethodDef"),
}

METHOD_TOKENS = 0x06000000


def method_row(token: int) -> int:
    if not METHOD_TOKENS < token <= METHOD_TOKENS + _MOST_ROWS:
        raise BadMetadataError(f"{token:#x} is not the token of a method")
    return token - METHOD_TOKENS


@cache
def _layout(columns: str) -> struct.Struct:
    return struct.Struct("<" + columns)


class Table:
    """Rows count from 1."""

    __slots__ = ("_layout", "_span", "count")

    def __init__(self, span: Span, layout: struct.Struct) -> None:
        self._span = span
        self._layout = layout
        self.count = span.size // layout.size

    def __getitem__(self, row: int) -> tuple[int, ...]:
        if not 1 <= row <= self.count:
            raise BadMetadataError(f"{self._span.name} has no row {row}")
        size = self._layout.size
        return self._layout.unpack(self._span.read((row - 1) * size, size))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return self._layout.iter_unpack(self._span.whole())

    def last_up_to(self, column: int, value: int) -> int:
        """In a table sorted by that column. 0 if there is no such row."""
        return bisect_right(range(1, self.count + 1), value, key=lambda row: self[row][column])

    def run_of(self, column: int, value: int) -> range:
        """The rows with that value, in a table sorted by that column."""
        before = bisect_left(range(1, self.count + 1), value, key=lambda row: self[row][column])
        return range(before + 1, self.last_up_to(column, value) + 1)

    def rows_with(self, column: int, values: set[int]) -> list[int]:
        if not values:
            return []
        codes = self._layout.format[1:]
        before, after = _layout(codes[:column]).size, _layout(codes[column + 1 :]).size
        cells = struct.iter_unpack(f"<{before}x{codes[column]}{after}x", self._span.whole())
        return [row for row, (cell,) in enumerate(cells, 1) if cell in values]


class Metadata:
    def __init__(self, root: Span) -> None:
        streams = _streams(root)
        self._strings, self._blobs, self._guids = (
            streams.get(name) or Span.of(f"the stream {name}", b"\0")
            for name in ("#Strings", "#Blob", "#GUID")
        )
        stream = streams.get("#~") or streams.get("#-")
        if stream is None:
            raise BadMetadataError("it has no tables")
        self.pdb_id: bytes | None = None
        # A PDB has indexes of its assembly's tables, whose widths depend on their sizes.
        foreign: dict[int, int] = {}
        if pdb := streams.get("#Pdb"):
            self.pdb_id = pdb.read(0, 20)
            foreign = _row_counts(pdb, 24, 32)
        own = _row_counts(stream, 8, 24)
        [heaps] = stream.read(6, 1)
        codes = _column_codes(heaps, foreign | own)
        at = 24 + 4 * len(own) + (4 if heaps & _EXTRA_WORD else 0)
        self._tables: dict[str, Table] = {}
        for number in range(max(_NAMES) + 1):
            if name := _NAMES.get(number):
                layout = _layout("".join(codes[each] for each in _TABLES[name][1].split()))
                span = stream.part(f"the table {name}", at, layout.size * own.get(number, 0))
                self._tables[name] = Table(span, layout)
                at += span.size
            elif own.get(number):
                raise BadMetadataError(f"it has the unknown table {number:#x}")

    def __getitem__(self, table: str) -> Table:
        return self._tables[table]

    def string(self, index: int) -> str:
        for size in (64, _LONGEST_NAME):
            text, end, _ = self._strings.at_most(index, size).partition(b"\0")
            if end:
                return printable(text)
        raise BadMetadataError(f"the name at {index:#x} does not end")

    def all_strings(self) -> bytes:
        return self._strings.whole()

    def enclosing(self, row: int) -> int:
        """The row of the type that a nested one is in, or 0."""
        table = self["NestedClass"]
        found = table.last_up_to(0, row)
        return table[found][1] if found and table[found][0] == row else self._nesting.get(row, 0)

    @cached_property
    def _nesting(self) -> dict[int, int]:
        """Not every tool that rewrites assemblies sorts the table."""
        return {row[0]: row[1] for row in self["NestedClass"]}

    def blob(self, index: int, limit: int) -> bytes:
        head = Cursor(self._blobs.at_most(index, 4))
        size = head.unsigned()
        if size > limit:
            raise BadMetadataError(f"the blob at {index:#x} is too large, at {size} bytes")
        return self._blobs.read(index + head.at, size)

    def guid(self, index: int) -> bytes:
        return self._guids.read(16 * (index - 1), 16)


def _streams(root: Span) -> dict[str, Span]:
    magic, version_size = root.unpack("<4s8xI", 0)
    if magic != b"BSJB":
        raise BadMetadataError("it does not start as metadata does")
    [count] = root.unpack("<H", 18 + version_size)
    streams, at = {}, 20 + version_size
    for _ in range(min(count, _MOST_STREAMS)):
        offset, size = root.unpack("<II", at)
        raw = root.at_most(at + 8, 32).partition(b"\0")[0]
        name = printable(raw)
        streams[name] = root.part(f"the stream {name}", offset, size)
        at += 8 + (len(raw) + 4 & ~3)
    return streams


def _row_counts(stream: Span, mask_at: int, counts_at: int) -> dict[int, int]:
    [mask] = stream.unpack("<Q", mask_at)
    numbers = [number for number in range(64) if mask >> number & 1]
    counts = stream.unpack(f"<{len(numbers)}I", counts_at)
    if max(counts, default=0) > _MOST_ROWS:
        raise BadMetadataError("a table has more rows than tokens can name")
    return dict(zip(numbers, counts, strict=True))


def _column_codes(heaps: int, counts: dict[int, int]) -> dict[str, str]:
    rows = {name: counts.get(number, 0) for number, name in _NAMES.items()}
    wide = {
        "2": False,
        "4": True,
        "string": bool(heaps & _WIDE_STRINGS),
        "guid": bool(heaps & _WIDE_GUIDS),
        "blob": bool(heaps & _WIDE_BLOBS),
    }
    wide |= {name: count > 0xFFFF for name, count in rows.items()}
    for name, (bits, tables) in _CODED.items():
        wide[name] = max(rows[each] for each in tables.split()) > 0xFFFF >> bits
    return {name: "I" if is_wide else "H" for name, is_wide in wide.items()}
