"""A thread in a core file."""

import struct
from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.cores.file import CoreFile
from ncai_server.cores.notes import ThreadNotes
from ncai_server.stacks import Stack


class CoreThread:
    suspended = alive = True
    runs = 0

    def __init__(self, file: CoreFile, notes: ThreadNotes) -> None:
        self._file = file
        self._cpu = file.cpu
        self.notes = notes
        self.id = notes.id
        self.stack: Stack | None = None

    @cached_property
    def values(self) -> dict[str, bytes]:
        """Its registers, by name."""
        try:
            return self._cpu.dumped(self.notes.read_sets(self._file))
        except (struct.error, ValueError, LookupError):
            raise self._corrupt() from None

    @cached_property
    def pc(self) -> int:
        return self._number("pc")

    @cached_property
    def sp(self) -> int:
        return self._number("sp")

    @cached_property
    def fp(self) -> int:
        data = self.register(self._cpu.frames.fp) or b""
        return int.from_bytes(data, self._cpu.arch.byte_order)

    def register(self, dwarf: int) -> bytes | None:
        register = self._cpu.arch.by_dwarf.get(dwarf)
        return self.values.get(register.name) if register else None

    def write_register(self, dwarf: int, data: bytes) -> None:
        raise _read_only()

    def write_memory(self, address: int, data: bytes) -> None:
        raise _read_only()

    def delivered(self, sp: int) -> int | None:
        return None

    def signal_masks(self) -> tuple[int, int]:
        """A core does not say which signals had handlers."""
        return self.notes.blocked, (1 << 64) - 1

    def _number(self, role: str) -> int:
        arch = self._cpu.arch
        data = self.values.get(arch.register(role).name)
        if not data:
            raise self._corrupt()
        return int.from_bytes(data, arch.byte_order)

    def _corrupt(self) -> RpcError:
        return RpcError(Code.NOT_AVAILABLE, f"the core's registers of thread {self.id} are corrupt")


def _read_only() -> RpcError:
    return RpcError(Code.ACCESS_DENIED, "a core file can only be read")
