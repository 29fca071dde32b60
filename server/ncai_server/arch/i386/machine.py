"""The record that ties the i386 parts together. The server that traces it is a 64-bit one."""

import struct
from collections.abc import Mapping

from ncai_server.arch.i386 import instructions
from ncai_server.arch.i386.abi import ABI
from ncai_server.arch.i386.calls import I386Calls, popped
from ncai_server.arch.i386.context import I386Context
from ncai_server.arch.i386.frames import FRAMES
from ncai_server.arch.i386.registers import I386
from ncai_server.arch.machine import Machine
from ncai_server.arch.x86_64.machine import MACHINE as X86_64
from ncai_server.arch.x86_64.xsave import XSave

_NT_PRSTATUS, _NT_386_TLS, _NT_X86_XSTATE, _NT_PRXFPREG = 1, 0x200, 0x202, 0x46E62B7F
_R_32, _R_GLOB_DAT, _R_JUMP_SLOT, _R_IRELATIVE = 1, 6, 7, 42
# The start of a `user_desc`: its index in the descriptor table, and its base.
_DESCRIPTOR = struct.Struct("<I4s8x")
_IN_THE_LDT = 4


class _XSave(XSave):
    """A 64-bit kernel keeps the x87's two addresses in eight bytes each."""

    def get(self, name: str) -> bytes:
        return super().get(name)[: I386.register(name).size]

    def set(self, name: str, value: bytes) -> None:
        super().set(name, value.ljust(len(super().get(name)), b"\0"))


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    context = I386Context(sets[_NT_PRSTATUS])
    values = {
        each.name: context.get(each.name).to_bytes(4, "little")[: each.size]
        for each in I386.registers
        if context.holds(each)
    }
    if raw := sets.get(_NT_X86_XSTATE) or sets.get(_NT_PRXFPREG):
        area = _XSave(raw)
        values |= {each.name: area.get(each.name) for each in I386.registers if area.holds(each)}
    descriptors = sets.get(_NT_386_TLS, b"")
    whole = len(descriptors) - len(descriptors) % _DESCRIPTOR.size
    bases = dict(_DESCRIPTOR.iter_unpack(descriptors[:whole]))
    for name in ("fs", "gs"):
        selector = context.get(name)
        if not selector & _IN_THE_LDT and selector >> 3 in bases:
            values[f"{name}_base"] = bases[selector >> 3]
    return values


MACHINE = Machine(
    arch=I386,
    dumped=_dumped,
    context=I386Context,
    extended=_XSave,
    extended_notes=(_NT_X86_XSTATE, _NT_PRXFPREG),
    # The user area has the tracer's layout, where the kernel looks the selectors up for us.
    pc_in_user_area=16 * 8,
    peeked={"fs_base": 21 * 8, "gs_base": 22 * 8},
    group_features=X86_64.group_features,
    debug_registers=X86_64.debug_registers,
    frames=FRAMES,
    abi=ABI,
    calls=I386Calls(),
    popped=popped,
    trap=X86_64.trap,
    trap_advance=X86_64.trap_advance,
    classify_trap=X86_64.classify_trap,
    syscall=b"\xcd\x80",
    longest_instruction=X86_64.longest_instruction,
    disassemble=instructions.disassemble,
    relocate=instructions.relocate,
    copy_size=X86_64.copy_size,
    slot_relocations=frozenset({_R_32, _R_GLOB_DAT, _R_JUMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=instructions.stub_slot,
    stub_offset=instructions.stub_offset,
)
