"""The record that ties the AArch64 parts together."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ncai_server.arch.aarch64 import encoding, relocation, vectors
from ncai_server.arch.aarch64.abi import ABI
from ncai_server.arch.aarch64.calls import Arm64Calls
from ncai_server.arch.aarch64.context import Arm64Context
from ncai_server.arch.aarch64.debug_registers import Arm64DebugRegisters
from ncai_server.arch.aarch64.exclusives import exclusive_at
from ncai_server.arch.aarch64.frames import FRAMES
from ncai_server.arch.aarch64.instructions import disassemble, stub_slot
from ncai_server.arch.aarch64.registers import AARCH64
from ncai_server.arch.machine import Machine, Trap
from ncai_server.arch.register_sets import join_sets

if TYPE_CHECKING:
    from ncai_server.arch.probes import Prober

_NT_PRSTATUS, _PRSTATUS_SIZE = 1, 34 * 8
_R_ABS64, _R_GLOB_DAT, _R_JUMP_SLOT, _R_IRELATIVE = 257, 1025, 1026, 1032

# By si_code.
_TRAPS = {1: Trap.INSTRUCTION, 2: Trap.STEP, 4: Trap.HARDWARE}
# As `__builtin_debugtrap` has it. `__builtin_trap` is another `brk`, with no code after it.
_DEBUG_TRAP = encoding.BRK | 0xF000 << 5
_DEBUG_REGISTERS = Arm64DebugRegisters()


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    context = Arm64Context(sets[_NT_PRSTATUS][:_PRSTATUS_SIZE])
    rest = vectors.Vectors(join_sets({n: sets[n] for n in vectors.NOTES if n in sets}))
    values = {}
    for each in AARCH64.registers:
        if context.holds(each):
            values[each.name] = context.get(each.name).to_bytes(8, "little")
        elif rest.holds(each):
            values[each.name] = rest.get(each.name)
    return values


def _prober() -> "Prober":
    # Most sessions never want one.
    from ncai_server.arch.aarch64.probes.prober import Arm64Prober

    return Arm64Prober()


MACHINE = Machine(
    arch=AARCH64,
    dumped=_dumped,
    context=Arm64Context,
    extended=vectors.Vectors,
    extended_notes=vectors.NOTES,
    joins_extended=True,
    group_features={"sve": "sve", "pauth": "paca"},
    debug_registers=_DEBUG_REGISTERS,
    early_traps=_DEBUG_REGISTERS,
    rewinds=True,
    exclusive_at=exclusive_at,
    frames=FRAMES,
    abi=ABI,
    calls=Arm64Calls(),
    trap=encoding.pack(encoding.BRK),
    trap_advance=0,
    passable_traps=(encoding.pack(encoding.BRK), encoding.pack(_DEBUG_TRAP)),
    classify_trap=lambda code: _TRAPS.get(code, Trap.OTHER),
    syscall=encoding.pack(encoding.SVC),
    longest_instruction=encoding.SIZE,
    code_alignment=encoding.SIZE,
    disassemble=disassemble,
    relocate=relocation.relocate,
    copy_size=relocation.ROOM,
    slot_relocations=frozenset({_R_ABS64, _R_GLOB_DAT, _R_JUMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=stub_slot,
    # Branch protection puts instructions before and after these, and so shifts the entries.
    stub_sizes=(16,),
    untagged=encoding.untagged,
    prober=_prober,
)
