"""The parts, as the interface has them."""

from collections.abc import Sequence

from ncai_server.arch import ir, native
from ncai_server.arch.aarch64.encoding import pack
from ncai_server.arch.aarch64.probes.assembler import ISB, NOP
from ncai_server.arch.aarch64.probes.features import features
from ncai_server.arch.aarch64.probes.patches import patch_at
from ncai_server.arch.aarch64.probes.trampoline import Blueprint
from ncai_server.arch.frames import Read
from ncai_server.arch.probes import Patch, Surroundings

# isb; mrs x0, cntvct_el0; ret
_READ_CLOCK = pack(ISB, 0xD53B_E040, 0xD65F_03C0)


class Arm64Prober:
    nop = pack(NOP)

    def patches(self, read: Read, site: int, around: Surroundings) -> Sequence[Patch]:
        return [patch_at(read, site, around)]

    def assemble(
        self, patch: Patch, script: ir.Script, board: ir.Board | None, around: Surroundings
    ) -> Blueprint:
        try:
            return Blueprint(patch, script, board, features(around.hardware))
        except RecursionError:
            raise ir.UnfitError("the expression is nested too deeply") from None

    def clock(self) -> int:
        return native.clock_reader(_READ_CLOCK)()
