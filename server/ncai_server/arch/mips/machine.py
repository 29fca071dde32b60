"""What reading a little-endian MIPS process takes, under the o32 ABI."""

from collections.abc import Iterator, Mapping

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch import reading
from ncai_server.arch.abi import DataModel
from ncai_server.arch.frames import FrameAbi, Layout, Read, SignalFrame
from ncai_server.arch.machine import Cpu
from ncai_server.arch.mips.instructions import disassemble, step, stub_slot
from ncai_server.arch.mips.registers import MIPSEL
from ncai_server.arch.reading import fields
from ncai_server.arch.registers import PRIVATE
from ncai_server.arch.simulation import Simulator

_NT_PRSTATUS, _NT_PRFPREG = 1, 2
_R_32, _R_JUMP_SLOT, _R_IRELATIVE = 2, 127, 128
_PC, _SP, _FP, _RA = map(MIPSEL.dwarf, ("pc", "sp", "fp", "lr"))
_PRESERVED = frozenset({*range(16, 24), _FP})
_GENERAL_SET = [
    *[None] * 6,
    *(each.name for each in MIPSEL.registers[:32]),
    *("lo", "hi", "pc", "badvaddr", "status", "cause"),
]
_FR = 1 << 26
# The thread pointer is this far into the first block, so that signed offsets reach further.
_TLS_BIAS = 0x7000

_USUAL_SIGNALS = {7: 0, 10: 7, 12: 31} | dict(
    enumerate((10, 12, 17, 30, 28, 23, 29, 19, 20, 18, 21, 22, 26, 27, 24, 25), start=16)
)

_SYSCALL = b"\x0c\0\0\0"
_SIGRETURN, _RT_SIGRETURN, _EXIT = 4119, 4193, 4001
# A frame starts with room for arguments. Its `sigcontext` has 64 bits for each register.
_ARGUMENTS, _RT_CONTEXT_AT, _CONTEXT_SIZE = 24, 176, 592


def _system_call(number: int) -> bytes:
    return number.to_bytes(2, "little") + b"\x02\x24" + _SYSCALL


def _signal_frame(context: int, info: int | None) -> SignalFrame:
    saved = {n: 16 + 8 * n - _CONTEXT_SIZE for n in range(1, 32)} | {_PC: 8 - _CONTEXT_SIZE}
    end = context + _CONTEXT_SIZE
    return SignalFrame(Layout(_SP, end, saved), end, info)


_RT_FRAME = _signal_frame(_RT_CONTEXT_AT, _ARGUMENTS)
_TRAMPOLINES = {
    _system_call(_SIGRETURN): _signal_frame(_ARGUMENTS, None),
    _system_call(_RT_SIGRETURN): _RT_FRAME,
}


def _signal_at(read: Read, pc: int) -> SignalFrame | None:
    return _TRAMPOLINES.get(read(pc, 8)) or _TRAMPOLINES.get(read(max(pc - 4, 0), 8))


def _follows_call(read: Read, address: int) -> bool:
    """jal, jalr or bal, and its delay slot."""
    word = int.from_bytes(read(max(address - 8, 0), 4), "little")
    return word >> 26 == 3 or word & 0xFC00003F == 9 or word & 0xFC1C0000 == 0x04100000


def _starts(read: Read, pc: int) -> Iterator[int]:
    for address, code in reading.backwards(read, pc, 4):
        # addiu sp, sp, -n
        if code[2:4] == b"\xbd\x27" and code[1] & 0x80:
            yield address


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    if len(sets[_NT_PRSTATUS]) >= 8 * len(_GENERAL_SET):
        # The ELF header of such a core differs only in a flag.
        raise RpcError(Code.NOT_AVAILABLE, "the core is of the n32 ABI; on MIPS only o32 is read")
    values = fields(MIPSEL, _GENERAL_SET, sets[_NT_PRSTATUS], 4)
    raw = sets.get(_NT_PRFPREG, b"")
    if len(raw) >= 33 * 8:
        wide = int.from_bytes(values.get("status", b""), "little") & _FR
        for n in range(32):
            # With 32-bit registers, an odd one is the upper half of its neighbour's slot.
            at = 8 * n if wide else 8 * (n & ~1) + 4 * (n & 1)
            values[f"f{n}"] = raw[at : at + 4]
        values |= fields(MIPSEL, ["fcsr", "fir"], raw[32 * 8 :], 4)
    return values


_SIMULATOR = Simulator(step, _starts, _SP, _RA, _PRESERVED)

MACHINE = Cpu(
    arch=MIPSEL,
    frames=FrameAbi(
        pc=_PC,
        sp=_SP,
        fp=_FP,
        link=_RA,
        zero_ends=True,
        general=(*range(1, 32), _PC),
        preserved=_PRESERVED,
        just_called=Layout(_SP, 0, {}),
        chained=Layout(_FP, 0, {}),
        signal=_RT_FRAME.layout,
        signal_mask=_RT_FRAME.mask,
        signal_info=_ARGUMENTS,
        signal_variant=_signal_at,
        returns_from_signal=lambda read, pc: _signal_at(read, pc) is not None,
        follows_call=_follows_call,
        syscall_before=reading.no_restart,
        infer=_SIMULATOR.infer,
        infer_from_start=_SIMULATOR.infer_from_start,
        alignment=8,
        starts_thread=lambda read, address: _system_call(_EXIT) in read(address, 16),
    ),
    abi=reading.abi(
        # The kernel keeps it, and leaves it out of cores.
        thread_pointer=PRIVATE + 1,
        program_block=lambda address, size, alignment: address % (alignment or 1) - _TLS_BIAS,
        static_block=lambda offset: offset - _TLS_BIAS,
        dtv_offset=-_TLS_BIAS - 8,
        data=DataModel(long_double="double"),
    ),
    dumped=_dumped,
    longest_instruction=4,
    disassemble=disassemble,
    slot_relocations=frozenset({_R_32, _R_JUMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    stub_slot=stub_slot,
    usual_signals=_USUAL_SIGNALS,
    signal_code_offset=4,
)
