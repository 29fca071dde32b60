"""The parts, as the interface has them."""

from collections.abc import Sequence

from ncai_server.arch import ir
from ncai_server.arch.frames import Read
from ncai_server.arch.native import clock_reader
from ncai_server.arch.probes import Blueprint, Patch, Surroundings
from ncai_server.arch.x86_64.probes.patches import patches
from ncai_server.arch.x86_64.probes.trampolines import X86Blueprint

# rdtsc; shl rdx, 32; or rax, rdx; ret
_READ_CLOCK = bytes.fromhex("0f31 48c1e220 4809d0 c3")


class X86Prober:
    nop = b"\x90"

    def patches(self, read: Read, site: int, around: Surroundings) -> Sequence[Patch]:
        return patches(read, site, around)

    def assemble(
        self, patch: Patch, script: ir.Script, board: ir.Board | None, around: Surroundings
    ) -> Blueprint:
        return X86Blueprint(patch, script, board, around)

    def clock(self) -> int:
        return clock_reader(_READ_CLOCK)()
