"""Puts instrumentation and relocated code together, and gives them an address."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from ncai_server.arch import ir
from ncai_server.arch.frames import Read
from ncai_server.arch.machine import Context
from ncai_server.arch.probes import Exit, Patch, Surroundings
from ncai_server.arch.x86_64.probes import displaced
from ncai_server.arch.x86_64.probes.instrumentation import Instrumentation, instrument
from ncai_server.arch.x86_64.probes.jumps import jumps

_REACH = 1 << 31


@dataclass(frozen=True, slots=True)
class X86Trampoline:
    address: int
    jump: bytes
    relocated: Mapping[int, int]
    originals: Mapping[int, int]
    _instrumentation: Instrumentation

    @property
    def code(self) -> bytes:
        return self._instrumentation.code

    @property
    def trap(self) -> int:
        return self.address + self._instrumentation.trap

    def leave(self, context: Context, read: Read) -> Exit:
        return self._instrumentation.leave(context.pc - self.address, context, read)


class X86Blueprint:
    def __init__(
        self, patch: Patch, script: ir.Script, board: ir.Board | None, around: Surroundings
    ) -> None:
        self._jumps = list(jumps(patch))
        self._copies = copies = displaced.copy(patch.instructions)
        self._instrumentation = instrument(script, patch.site, copies.code, board, around.hardware)
        self.size = len(self._instrumentation.code)
        targets = [patch.start, patch.end, *(link.target for link in copies.links)]
        self.reach = range(max(max(targets) - _REACH + 1, 0), min(targets) + _REACH - self.size)

    def first(self, low: int) -> int | None:
        low = max(low, self.reach.start)
        found = [at for jump in self._jumps if (at := jump.first(low)) is not None]
        return min(found) if found and min(found) < self.reach.stop else None

    def place(self, address: int) -> X86Trampoline:
        jump = next(filter(None, (each.to(address) for each in self._jumps)), None)
        if jump is None or address not in self.reach:
            raise ValueError(f"no jump from there can lead to {address:#x}")
        code, offset = bytearray(self._instrumentation.code), self._instrumentation.relocated
        base = address + offset
        for link in self._copies.links:
            struct.pack_into("<i", code, offset + link.offset, link.target - base - link.origin)
        return X86Trampoline(
            address,
            jump,
            {original: base + at for original, at in self._copies.starts.items()},
            {base + at: original for at, original in self._copies.originals.items()},
            self._instrumentation._replace(code=bytes(code)),
        )
