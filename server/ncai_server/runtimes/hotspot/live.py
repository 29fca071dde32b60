"""The VM's memory as it is at this instant, for what changes while the VM runs.

A page that was kept from earlier may be older than the pointer that leads into it.
"""

from ncai_server.runtimes.hotspot.memory import torn
from ncai_server.runtimes.hotspot.vm import WORD, Vm

_LARGEST = 64 << 20


class Live:
    def __init__(self, vm: Vm) -> None:
        self._read = vm.view.read
        self.tables = vm.tables

    def read(self, address: int, size: int) -> bytes:
        sane = 0 < address < 1 << 63 and 0 < size <= _LARGEST
        data = self._read(address, size) if sane else b""
        if len(data) != size:
            raise torn(f"{size} bytes at {address:#x} cannot be read")
        return data

    def unsigned(self, address: int, size: int = WORD) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def get(self, address: int, field: str) -> int:
        offset, layout = self.tables.field(field)
        value: int = layout.unpack(self.read(address + offset, layout.size))[0]
        return value
