"""Types and their instances, as far as naming a thread needs them."""

import struct

from ncai_server.runtimes.coreclr.dac.answers import ManagedType
from ncai_server.runtimes.coreclr.dac.asking import Asking, damaged
from ncai_server.runtimes.coreclr.dac.connection import (
    QUERY_INTERFACE,
    Interface,
    failed,
    guid,
    number,
)
from ncai_server.target.view import View, read_word

_SOS = Interface.SOS
_GET_MODULE, _FROM_TOKEN, _TYPE_NAME, _TYPE_DATA, _FIELD_DATA = 12, 24, 36, 37, 42
_METADATA_IMPORT, _FIND_FIELD = guid("7dac8207-d3ae-4c75-9b67-92801a497d44"), 28
_WORD = struct.Struct("<Q")
_TYPE = struct.Struct("<I4xQ8xQ8xI4xI20x")
_FIELD = struct.Struct("<28xI8xI8xI8x")
_STRING = struct.Struct("<QI")
_TYPE_DEF = 0x02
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
        if name := self._asking.text(_SOS, _TYPE_NAME, address):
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
        """The library does not say where a Thread has its handle. The object points back, though."""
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
            # It validates the address, which asking for a name does less thoroughly.
            if failed(self._asking.call(_SOS, _TYPE_DATA, address, bytearray(_TYPE.size))):
                return False
            if self._asking.text(_SOS, _TYPE_NAME, address) == name:
                self._core_types[name] = address
        return self._core_types.get(name) == address

    def _field_offset(self, address: int, name: str) -> int | None:
        for _ in range(_DEEPEST):
            owner = self.type(address)
            if token := self._field_token(owner, name):
                what, record = f"the field {name}", self._asking.record
                (field,) = record(what, _WORD, _SOS, _FROM_TOKEN, owner.module, token)
                echo, offset, static = record(what, _FIELD, _SOS, _FIELD_DATA, field)
                if echo != token or (not static and offset >= owner.size):
                    raise damaged(f"{what} is not within its class")
                return None if static else _WORD.size + offset
            if not (address := owner.parent):
                return None
        raise damaged("a class's ancestors have no end")

    def _field_token(self, owner: ManagedType, name: str) -> int | None:
        asking, out = self._asking, bytearray(4)
        with asking.object(_SOS, _GET_MODULE, owner.module) as module:
            if module:
                with asking.object(module, QUERY_INTERFACE, _METADATA_IMPORT) as metadata:
                    if metadata:
                        wide = f"{name}\0".encode("utf-16-le")
                        result = asking.call(metadata, _FIND_FIELD, owner.token, wide, 0, 0, out)
                        return None if result else number(out)
        raise damaged(f"the metadata of the module at {owner.module:#x} cannot be read")


def _is_pointer(word: int) -> bool:
    return 1 << 16 <= word < 1 << 56 and not word % 8
