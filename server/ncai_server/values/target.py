"""What values need of the program that they are in."""

from collections.abc import Callable

from ncai_protocol.errors import Code, RpcError
from ncai_server.target.modules import Modules

Writer = Callable[[int, bytes], None]


class NoValue(RpcError):
    """The value cannot be known here. `why` is for a variable's `unavailable`."""

    def __init__(self, why: str) -> None:
        super().__init__(Code.NOT_AVAILABLE, f"the value is not available: {why}")
        self.why = why


class Unreadable(RpcError):
    def __init__(self, address: int) -> None:
        super().__init__(Code.INVALID_ADDRESS, f"address {address:#x} is not mapped")
        self.why = self.message


UNKNOWABLE = (NoValue, Unreadable)
"""What reading a value can raise through no fault of the reader's."""


class Target:
    """Without a `writer`, as for a core file, nothing can be assigned."""

    def __init__(self, modules: Modules, writer: Writer | None = None) -> None:
        self.modules = modules
        self.machine = modules.view.machine
        self.word_size = self.machine.arch.word_size
        self.byte_order = self.machine.arch.byte_order
        self.address_mask = (1 << 8 * self.word_size) - 1
        self.read_some = modules.view.read
        """As many of the bytes as are mapped."""
        self._writer = writer

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise Unreadable(address + len(data))
        return data

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.word_size), self.byte_order)

    def write(self, address: int, data: bytes) -> None:
        if self._writer is None:
            raise RpcError(Code.ACCESS_DENIED, "this target is read-only")
        self._writer(address, data)
