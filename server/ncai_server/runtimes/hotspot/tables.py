"""The tables in which the VM describes its own C++ types, for tools that read it from outside."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ncai_server.runtimes.hotspot.memory import Memory
from ncai_server.runtimes.interface import UnreadableError
from ncai_server.target.module import Module

_MOST_ROWS = 20_000
_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
# One for each structure that has been reshaped before. With all of them, a field that is missing
# later fails only the request that needs it.
_ESSENTIAL = (
    *("JVMFlag::flags", "GrowableArrayBase::_len", "CodeCache::_heaps", "CodeBlob::_frame_size"),
    *("nmethod::_scopes_pcs_offset", "ThreadsSMRSupport::_java_thread_list"),
)


class UnsupportedError(UnreadableError):
    """Trying again will not help."""


class Field(NamedTuple):
    offset: int
    """In its object; of a static one, its address."""
    layout: struct.Struct


class _Type(NamedTuple):
    parent: str | None
    size: int
    signed: bool


class Tables:
    """A field is named `Type::field`, by any type that has or inherits it: fields move."""

    def __init__(self, memory: Memory, module: Module) -> None:
        self._module = module
        self._types: dict[str, _Type] = {}
        self._declared: dict[str, tuple[int, str | None]] = {}
        self._fields: dict[str, Field | None] = {}
        self._flags: dict[str, int] = {}
        self.constants: dict[str, int] = {}
        text, word, flag = memory.text, memory.word, memory.int32
        columns = ("TypeName", "SuperclassName", "Size", "IsIntegerType", "IsUnsigned")
        for name, parent, size, integer, unsigned in self._rows(memory, "Type", columns):
            above = text(word(parent)) if word(parent) else None
            signed = bool(flag(integer) and not flag(unsigned))
            self._types[text(word(name))] = _Type(above, word(size), signed)
        fields = ("TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address")
        for owner, name, type, static, offset, address in self._rows(memory, "Struct", fields):
            self._declared[f"{text(word(owner))}::{text(word(name))}"] = (
                word(address if flag(static) else offset),
                text(word(type)) if word(type) else None,
            )
        for name, value in self._rows(memory, "IntConstant", ("Name", "Value")):
            self.constants[text(word(name))] = flag(value)
        for name, value in self._rows(memory, "LongConstant", ("Name", "Value")):
            self.constants[text(word(name))] = word(value)
        # They are filled in by the library's constructors, and only whole ones may be kept.
        if not self.constants:
            raise UnreadableError("the JVM is still starting")
        for essential in _ESSENTIAL:
            self.field(essential)
        if not word(self.offset("JVMFlag::flags")):
            raise UnreadableError("the JVM is still starting")

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def field(self, name: str) -> Field:
        field = self._fields.get(name) or self._find(name)
        if field is None:
            raise _unknown(name)
        return field

    def offset(self, name: str) -> int:
        return self.field(name).offset

    def size(self, type: str) -> int:
        if type not in self._types:
            raise _unknown(type)
        return self._types[type].size

    def constant(self, *names: str) -> int:
        """By the first of the names that this version uses."""
        for name in names:
            if name in self.constants:
                return self.constants[name]
        raise _unknown(names[0])

    def flags(self, memory: Memory) -> dict[str, int]:
        """The addresses of the values of the `-XX` options."""
        if not self._flags:
            first, size = memory.word(self.offset("JVMFlag::flags")), self.size("JVMFlag")
            count = min(memory.word(self.offset("JVMFlag::numFlags")), _MOST_ROWS)
            name, value = self.offset("JVMFlag::_name"), self.offset("JVMFlag::_addr")
            self._flags = {
                memory.text(memory.word(row + name)): memory.word(row + value)
                for row in range(first, first + count * size, size)
                if memory.word(row + name)
            }
        return self._flags

    def _find(self, name: str) -> Field | None:
        if name not in self._fields:
            self._fields[name] = None
            owner: str | None
            owner, _, member = name.rpartition("::")
            for _ in self._types:
                if found := self._declared.get(f"{owner}::{member}"):
                    self._fields[name] = Field(found[0], self._layout(found[1]))
                    break
                known = self._types.get(owner)
                if not known or not (owner := known.parent):
                    break
        return self._fields[name]

    def _layout(self, spelling: str | None) -> struct.Struct:
        name = (spelling or "").removeprefix("volatile ").removeprefix("const ")
        type = _Type(None, 1, True) if name == "signed char" else self._types.get(name)
        if type is None or type.size not in _CODES:
            return struct.Struct("P")
        return struct.Struct(_CODES[type.size] if type.signed else _CODES[type.size].upper())

    def _rows(self, memory: Memory, kind: str, columns: tuple[str, ...]) -> Iterator[list[int]]:
        """The address of each cell. The first column is a name, and null ends the table."""

        def exported(name: str) -> int:
            symbol = self._module.symbols.exported(f"gHotSpotVM{kind}{name}".encode())
            if symbol is None:
                raise UnreadableError(
                    f"{self._module.path} is not HotSpot: it lacks the VM's tables"
                )
            return memory.word(self._module.bias + symbol.address)

        start, stride = exported("s"), exported("EntryArrayStride")
        if start not in self._module or not stride:
            raise UnreadableError("the JVM is still starting")
        offsets = [exported(f"Entry{column}Offset") for column in columns]
        for row in range(start, start + _MOST_ROWS * stride, stride):
            if not memory.word(row + offsets[0]):
                return
            yield [row + offset for offset in offsets]
        raise UnreadableError("the JVM's tables have no end")


def _unknown(name: str) -> UnreadableError:
    return UnsupportedError(f"this version of HotSpot is not supported: it describes no {name}")
