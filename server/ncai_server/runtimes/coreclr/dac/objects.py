"""Types and their instances, as far as naming a thread needs them."""

import struct

from ncai_server.runtimes.coreclr.dac.answers import ManagedType
from ncai_server.runtimes.coreclr.dac.asking import Asking, TornError, damaged
from ncai_server.runtimes.coreclr.dac.connection import Interface
from ncai_server.runtimes.coreclr.dac.methods import from_token, module_at
from ncai_server.runtimes.coreclr.metadata import names
from ncai_server.runtimes.coreclr.metadata.spans import Span, in_blocks
from ncai_server.runtimes.coreclr.metadata.tables import Metadata
from ncai_server.target.view import View, read_word

_SOS = Interface.SOS
_TYPE_NAME, _TYPE_DATA = 36, 37
_WORD = struct.Struct("<Q")
_TYPE = struct.Struct("<I4xQ8xQ8xI4xI20x")
# A FieldDesc: its class, its row and flags, and its offset and type.
_FIELD = struct.Struct("<QII")
_FIELD_ROW, _IS_STATIC, _FIELD_OFFSET = (1 << 17) - 1, 1 << 24, (1 << 27) - 1
_STRING = struct.Struct("<QI")
_TYPE_DEF, _FIELD_DEF, _ROW = 0x02, 0x04, 0xFFFFFF
_FIELD_LIST, _FIELD_NAME = 4, 1  # Columns of TypeDef and of Field.
_DEEPEST, _LONGEST_STRING = 64, 4096
_THREAD_SIZE, _THREAD_OBJECT_SIZE = 1024, 96
"""No more than this of each is searched."""
_MARKS = 7
"""A collection uses the low bits of an object's pointer to its type."""


class Objects:
    def __init__(self, asking: Asking, view: View) -> None:
        self._asking = asking
        self._view = view
        # The core library is never unloaded, so these hold for good.
        self._core_types: dict[str, int] = {}
        self._core_fields: dict[tuple[int, str], int | None] = {}
        self._handle_offset: int | None = None

    def word(self, address: int) -> int:
        return read_word(self._view, address) if _is_pointer(address) else 0

    def type_of(self, instance: int) -> int:
        return self.word(instance) & ~_MARKS

    def type(self, address: int) -> ManagedType:
        what = f"the type at {address:#x}"
        free, module, parent, size, token = self._asking.record(
            what, _TYPE, _SOS, _TYPE_DATA, address
        )
        if free or token >> 24 != _TYPE_DEF:
            raise damaged(f"{what} is not one")
        return ManagedType(address, module, token, parent, size)

    def type_name(self, address: int) -> str:
        if name := self._asking.text(_TYPE_NAME, address):
            return name
        raise damaged(f"the type at {address:#x} has no name")

    def field_offset(self, address: int, name: str) -> int | None:
        if address not in self._core_types.values():
            return self._field_offset(address, name)
        if (address, name) not in self._core_fields:
            self._core_fields[address, name] = self._field_offset(address, name)
        return self._core_fields[address, name]

    def string(self, instance: int) -> str:
        if self._is_a(instance, "System.String"):
            header = self._view.read(instance, _STRING.size).ljust(_STRING.size, b"\0")
            size = 2 * min(_STRING.unpack(header)[1], _LONGEST_STRING)
            data = self._view.read(instance + _STRING.size, size) if size else b""
            if len(data) == size:
                return data.decode("utf-16-le", "replace")
        raise damaged(f"there is no string at {instance:#x}")

    def of_thread(self, thread: int) -> int | None:
        """The library does not say where a Thread has its handle, but the object points back."""
        known = self._handle_offset
        for offset in range(0, _THREAD_SIZE, 8) if known is None else [known]:
            found = self.word(self.word(thread + offset))
            if self._is_object_of(found, thread):
                # The first handle is the weak one, which lasts as long as the object does.
                self._handle_offset = offset
                return found
        return None

    def _is_object_of(self, instance: int, thread: int) -> bool:
        pointer = _WORD.pack(thread)
        data = self._view.read(instance, _THREAD_OBJECT_SIZE) if _is_pointer(instance) else b""
        if pointer not in data or not self._is_a(instance, "System.Threading.Thread"):
            return False
        offset = self.field_offset(self.type_of(instance), "_DONT_USE_InternalThread")
        return offset is not None and data[offset : offset + 8] == pointer

    def _is_a(self, instance: int, name: str) -> bool:
        address = self.type_of(instance)
        if name not in self._core_types and address:
            try:
                found = self.type(address)
            except TornError:
                return False
            metadata = self._metadata(found.module)
            # A program's own class of that name would have a parent in another module.
            is_core = found.parent and self.type(found.parent).module == found.module
            if is_core and names.defined_type(metadata, found.token & _ROW) == name:
                self._core_types[name] = address
        return self._core_types.get(name) == address

    def _field_offset(self, address: int, name: str) -> int | None:
        for _ in range(_DEEPEST):
            owner = self.type(address)
            if token := self._field_token(owner, name):
                return self._offset_in(owner, token, name)
            if not (address := owner.parent):
                return None
        raise damaged("a class's ancestors have no end")

    def _offset_in(self, owner: ManagedType, token: int, name: str) -> int | None:
        """The library would fetch all of the metadata for this too."""
        field = from_token(self._asking, owner.module, token)
        data = self._view.read(field, _FIELD.size) if field else b""
        home, first, second = _FIELD.unpack(data.ljust(_FIELD.size, b"\0"))
        offset, is_static = second & _FIELD_OFFSET, first & _IS_STATIC
        is_wanted = home == owner.address and not (first ^ token) & _FIELD_ROW
        if not is_wanted or (not is_static and offset >= owner.size):
            raise damaged(f"the field {name} is not within its class")
        return None if is_static else _WORD.size + offset

    def _field_token(self, owner: ManagedType, name: str) -> int | None:
        metadata, row = self._metadata(owner.module), owner.token & _ROW
        types, fields = metadata["TypeDef"], metadata["Field"]
        end = types[row + 1][_FIELD_LIST] if row < types.count else fields.count + 1
        for field in range(types[row][_FIELD_LIST], end):
            if metadata.string(fields[field][_FIELD_NAME]) == name:
                return _FIELD_DEF << 24 | field
        return None

    def _metadata(self, module: int) -> Metadata:
        """The library would fetch all of it, which is megabytes, for one name."""
        found = module_at(self._asking, module)
        read = in_blocks(lambda offset, size: self._view.read(found.metadata + offset, size))
        return Metadata(Span("the metadata", read, 0, found.metadata_size))


def _is_pointer(word: int) -> bool:
    return 1 << 16 <= word < 1 << 56 and not word % 8
