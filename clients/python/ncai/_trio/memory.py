"""A target's memory."""

import io
from collections import deque

from ncai import types
from ncai._core.session_log import SessionLog
from ncai.errors import InvalidAddress, LimitExceeded
from ncai_protocol.limits import MEMORY_BYTES

from .api import Api
from .calls import Reply
from .symbols import Symbols

# Small enough to stay in the CPU's cache through each copy on the way; enough of them in flight
# to cover a slow link's round trip.
_PIECE_BYTES = 1 << 20
_PIECES_IN_FLIGHT = 8

_PAGE_BYTES = 4096


class Memory:
    """`target.memory`. A place is an address or a symbol's name. Breakpoints do not show."""

    def __init__(self, api: Api, symbols: Symbols, log: SessionLog) -> None:
        self._log = log
        self._api = api
        self._symbols = symbols

    async def read(self, place: int | str, size: int) -> bytes:
        """Reads any amount. If some is unmapped, `InvalidAddress.data["readable"]` says where."""
        address = await self._symbols.address(place)
        if size > MEMORY_BYTES:
            return await self._read_in_pieces(address, size)
        result = await self._api.memory.read(address=address, size=size)
        return result.data

    async def write(self, place: int | str, data: bytes | bytearray | memoryview) -> None:
        """Writes up to 16 MiB, to code too: all of it, or none."""
        await self._api.memory.write(address=await self._symbols.address(place), data=data)

    async def read_int(self, place: int | str, size: int = 8, *, signed: bool = False) -> int:
        """Reads an integer of `size` bytes, in the target's byte order."""
        return self._log.cpu.number(await self.read(place, size), signed=signed)

    async def write_int(self, place: int | str, value: int, size: int = 8) -> None:
        """Writes an integer of `size` bytes, in the target's byte order."""
        await self.write(place, value.to_bytes(size, self._log.cpu.byte_order, signed=value < 0))

    async def read_string(self, place: int | str, *, limit: int = 1 << 20) -> bytes:
        """Reads up to the next NUL. A string beyond `limit` bytes is `LimitExceeded`."""
        address = await self._symbols.address(place)
        text = bytearray()
        while len(text) <= limit:
            # The page after a string's last may be unmapped.
            position = address + len(text)
            page = await self.read(position, _PAGE_BYTES - position % _PAGE_BYTES)
            part, end, _ = page.partition(b"\0")
            text += part
            if end and len(text) <= limit:
                return bytes(text)
        raise LimitExceeded(f"the string at {address:#x} is longer than {limit} bytes")

    async def search(
        self, pattern: bytes, *, start: int = 0, end: int | None = None, align: int = 1
    ) -> list[int]:
        """Every address from `start` up to `end` at which readable memory holds `pattern`."""
        addresses: list[int] = []
        position: int | None = start
        while position is not None and (end is None or position < end):
            size = None if end is None else end - position
            found = await self._api.memory.search(
                pattern=pattern, address=position, size=size, align=align
            )
            addresses += found.addresses
            position = found.next if found.truncated else None
        return addresses

    async def regions(self) -> list[types.Region]:
        """The mappings, in address order."""
        result = await self._api.memory.map()
        return result.regions

    async def _read_in_pieces(self, address: int, size: int) -> bytes:
        # BytesIO hands over its buffer without a copy, and each piece is freed for the next.
        data = io.BytesIO()
        replies: deque[Reply] = deque()
        asked = 0
        while data.tell() < size:
            while asked < size and len(replies) < _PIECES_IN_FLIGHT:
                piece = min(_PIECE_BYTES, size - asked)
                replies.append(
                    await self._api.send("memory.read", address=address + asked, size=piece)
                )
                asked += piece
            try:
                result = await replies.popleft().result()
            except InvalidAddress as error:
                error.data["readable"] = data.tell() + error.data.get("readable", 0)
                raise
            data.write(result["data"])
        return data.getvalue()
