"""What reading a 32-bit Arm process takes."""

from collections.abc import Mapping

from ncai_server.arch import reading
from ncai_server.arch.abi import DataModel
from ncai_server.arch.arm.frames import FRAMES
from ncai_server.arch.arm.instructions import disassemble, instruction_set, stub_slot
from ncai_server.arch.arm.registers import ARM, INTEGER
from ncai_server.arch.machine import Cpu
from ncai_server.arch.reading import fields, numbered

_NT_PRSTATUS, _NT_ARM_VFP, _NT_ARM_TLS = 1, 0x400, 0x401
_R_ABS32, _R_GLOB_DAT, _R_JUMP_SLOT, _R_IRELATIVE = 2, 21, 22, 160
_CONTROL_BLOCK = 8


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    vfp = sets.get(_NT_ARM_VFP, b"")
    return (
        fields(ARM, [*INTEGER, "cpsr"], sets[_NT_PRSTATUS], 4)
        | fields(ARM, numbered("d", 32), vfp, 8)
        | fields(ARM, numbered("s", 32), vfp, 4)
        | fields(ARM, ["fpscr"], vfp[32 * 8 :], 4)
        | fields(ARM, ["tpidruro"], sets.get(_NT_ARM_TLS, b""), 4)
    )


MACHINE = Cpu(
    arch=ARM,
    frames=FRAMES,
    abi=reading.abi(
        thread_pointer=ARM.dwarf("tpidruro"),
        program_block=lambda address, size, alignment: (
            _CONTROL_BLOCK + (address - _CONTROL_BLOCK) % (alignment or 1)
        ),
        static_block=lambda offset: offset,
        dtv_offset=0,
        data=DataModel(char_is_signed=False, long_double="double"),
    ),
    dumped=_dumped,
    longest_instruction=4,
    disassemble=disassemble,
    instruction_set=instruction_set,
    slot_relocations=frozenset({_R_ABS32, _R_GLOB_DAT, _R_JUMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=stub_slot,
    stub_sizes=(12, 16),
)
