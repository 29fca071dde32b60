"""The record that ties the x86-64 parts together."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ncai_server.arch.machine import Machine, Trap
from ncai_server.arch.x86_64 import relocation
from ncai_server.arch.x86_64.abi import ABI
from ncai_server.arch.x86_64.calls import X86Calls
from ncai_server.arch.x86_64.context import X86Context
from ncai_server.arch.x86_64.debug_registers import X86DebugRegisters
from ncai_server.arch.x86_64.frames import FRAMES
from ncai_server.arch.x86_64.instructions import LONGEST, disassemble, stub_slot
from ncai_server.arch.x86_64.registers import X86_64
from ncai_server.arch.x86_64.xsave import XSave

if TYPE_CHECKING:
    from ncai_server.arch.probes import Prober

_NT_PRSTATUS, _NT_PRFPREG, _NT_X86_XSTATE = 1, 2, 0x202
_R_64, _R_GLOB_DAT, _R_JUMP_SLOT, _R_IRELATIVE = 1, 6, 7, 37

# By si_code. int3 says SI_KERNEL here, not TRAP_BRKPT.
_TRAPS = {0x80: Trap.INSTRUCTION, 2: Trap.STEP, 4: Trap.HARDWARE}


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    context = X86Context(sets[_NT_PRSTATUS])
    values = {
        each.name: context.get(each.name).to_bytes(8, "little")[: each.size]
        for each in X86_64.registers
        if context.holds(each)
    }
    if raw := sets.get(_NT_X86_XSTATE) or sets.get(_NT_PRFPREG):
        area = XSave(raw)
        values |= {each.name: area.get(each.name) for each in X86_64.registers if area.holds(each)}
    return values


def _prober() -> "Prober":
    from ncai_server.arch.x86_64.probes.prober import X86Prober  # Most sessions never want one.

    return X86Prober()


MACHINE = Machine(
    arch=X86_64,
    dumped=_dumped,
    context=X86Context,
    extended=XSave,
    extended_notes=(_NT_X86_XSTATE, _NT_PRFPREG),
    group_features={"avx": "avx", "avx512": "avx512f"},
    debug_registers=X86DebugRegisters(),
    frames=FRAMES,
    abi=ABI,
    calls=X86Calls(),
    trap=b"\xcc",
    pc_in_user_area=16 * 8,
    trap_advance=1,
    classify_trap=lambda code: _TRAPS.get(code, Trap.OTHER),
    syscall=b"\x0f\x05",
    longest_instruction=LONGEST,
    disassemble=disassemble,
    relocate=relocation.relocate,
    copy_size=relocation.ROOM,
    slot_relocations=frozenset({_R_64, _R_GLOB_DAT, _R_JUMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=stub_slot,
    prober=_prober,
)
