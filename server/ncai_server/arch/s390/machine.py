"""What reading an s390x process takes."""

from collections.abc import Iterator, Mapping

from ncai_server.arch import reading
from ncai_server.arch.abi import DataModel
from ncai_server.arch.frames import FrameAbi, Layout, Read, SignalFrame
from ncai_server.arch.machine import Cpu
from ncai_server.arch.reading import fields, numbered
from ncai_server.arch.s390.instructions import LONGEST, disassemble, step, stub_slot
from ncai_server.arch.s390.registers import S390X
from ncai_server.arch.simulation import Simulator

_NT_PRSTATUS, _NT_PRFPREG, _NT_S390_VXRS_LOW, _NT_S390_VXRS_HIGH = 1, 2, 0x309, 0x30A
_R_GLOB_DAT, _R_JMP_SLOT, _R_64, _R_IRELATIVE = 10, 11, 22, 61
_PC, _SP, _FP, _LR = map(S390X.dwarf, ("pc", "sp", "fp", "lr"))
_PRESERVED = frozenset(map(S390X.dwarf, [*numbered("r", 8, 6), *numbered("f", 8, 8)]))
# Every caller leaves this much room for its callee, and a frame's address is above that.
_SAVE_AREA = 160

_SIGRETURN, _RT_SIGRETURN, _EXIT = b"\x0a\x77", b"\x0a\xad", b"\x0a\x01"
_RT_INFO_AT = 168


def _signal_frame(context: int, mask: int, info: int) -> SignalFrame:
    """A `_sigregs` is at `context`: the two words of the PSW, then the registers."""
    saved = {n: 16 + 8 * n for n in range(16)} | {_PC: 8}
    return SignalFrame(Layout(_SP, context, saved), mask, info)


_RT_FRAME = _signal_frame(336, 680, _RT_INFO_AT)
# The older frame has just the signal's number, after the registers.
_TRAMPOLINES = {_SIGRETURN: _signal_frame(176, _SAVE_AREA, 520), _RT_SIGRETURN: _RT_FRAME}


def _signal_at(read: Read, pc: int) -> SignalFrame | None:
    return _TRAMPOLINES.get(read(pc, 2))


def _follows_call(read: Read, address: int) -> bool:
    """brasl, bras or basr, with r14."""
    code = read(max(address - 6, 0), 6)
    return (
        code[:2] == b"\xc0\xe5" or code[2:4] == b"\xa7\xe5" or b"\x0d\xe0" < code[4:] < b"\x0d\xf0"
    )


def _starts(read: Read, pc: int) -> Iterator[int]:
    for address, code in reading.backwards(read, pc, 2):
        # stmg rN, r15, n(r15)
        if len(code) == 6 and code[0::5] == b"\xeb\x24" and code[1] & 15 == code[2] >> 4 == 15:
            yield address


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    general, real = sets[_NT_PRSTATUS], sets.get(_NT_PRFPREG, b"")
    access = general[18 * 8 :]
    values = (
        fields(S390X, ["pswm", "pswa", *numbered("r", 16)], general, 8)
        | fields(S390X, numbered("acr", 16), access, 4)
        | fields(S390X, ["tp"], access, 8)
        | fields(S390X, ["fpc"], real, 4)
        | fields(S390X, numbered("f", 16), real[8:], 8)
        | fields(S390X, numbered("v", 16, 16), sets.get(_NT_S390_VXRS_HIGH, b""), 16)
    )
    lower = sets.get(_NT_S390_VXRS_LOW, b"")
    if len(lower) >= 16 * 8 and "f15" in values:
        values |= {f"v{n}": values[f"f{n}"] + lower[8 * n : 8 * n + 8] for n in range(16)}
    return values


_SIMULATOR = Simulator(step, _starts, _SP, _LR, _PRESERVED, -_SAVE_AREA)

MACHINE = Cpu(
    arch=S390X,
    frames=FrameAbi(
        pc=_PC,
        sp=_SP,
        fp=_FP,
        link=_LR,
        sp_offset=-_SAVE_AREA,
        general=(*range(32), _PC),
        preserved=_PRESERVED,
        just_called=Layout(_SP, _SAVE_AREA, {}),
        chained=Layout(_FP, 0, {}),
        signal=_RT_FRAME.layout,
        signal_mask=_RT_FRAME.mask,
        signal_info=_RT_INFO_AT,
        signal_variant=_signal_at,
        returns_from_signal=lambda read, pc: _signal_at(read, pc) is not None,
        follows_call=_follows_call,
        syscall_before=reading.no_restart,
        infer=_SIMULATOR.infer,
        infer_from_start=_SIMULATOR.infer_from_start,
        alignment=8,
        starts_thread=lambda read, address: read(address, 2) == _EXIT,
    ),
    abi=reading.abi(
        thread_pointer=S390X.dwarf("tp"),
        # The block ends at the thread pointer, or as little before it as keeps its start aligned.
        program_block=lambda address, size, alignment: -size - (-address - size) % (alignment or 1),
        static_block=lambda offset: -offset,
        dtv_offset=8,
        data=DataModel(
            char_is_signed=False,
            long_double="quad",
            alignments={16: 8},
            filled_from_top=frozenset({*range(16, 32), *range(68, 84)}),
        ),
    ),
    dumped=_dumped,
    longest_instruction=LONGEST,
    disassemble=disassemble,
    slot_relocations=frozenset({_R_64, _R_GLOB_DAT, _R_JMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=stub_slot,
)
