"""What reading a little-endian 64-bit PowerPC process takes, under the ELFv2 ABI."""

import re
from collections.abc import Iterator, Mapping

from ncai_server.arch import reading
from ncai_server.arch.abi import DataModel, LongDouble
from ncai_server.arch.frames import FrameAbi, Layout, Read, SignalFrame
from ncai_server.arch.machine import Cpu, Flow
from ncai_server.arch.ppc.instructions import disassemble, step
from ncai_server.arch.ppc.registers import PPC64LE, PT_REGS
from ncai_server.arch.reading import fields, numbered
from ncai_server.arch.simulation import Simulator

_NT_PRSTATUS, _NT_PRFPREG, _NT_PPC_VMX, _NT_PPC_VSX = 1, 2, 0x100, 0x102
_R_GLOB_DAT, _R_JMP_SLOT, _R_ADDR64, _R_IRELATIVE = 20, 21, 38, 248
_PC, _SP, _FP, _LR, _THREAD_POINTER = map(PPC64LE.dwarf, ("pc", "sp", "fp", "lr", "r13"))
_PRESERVED = frozenset(map(PPC64LE.dwarf, [*numbered("r", 19, 13), *numbered("f", 18, 14)]))
# The thread pointer is this far into the first block, so that signed offsets reach further.
_TLS_BIAS = 0x7000

_STDU_R1, _STDUX_R1 = 0xF8218001, 0x7C21016A
_POP = b"\x80\0\x21\x38"
_RT_SIGRETURN, _EXIT = b"\xac\0\0\x38\x02\0\0\x44", b"\x01\0\0\x38"
# In a `ucontext`. The `siginfo_t` after it is where the kernel's configuration puts it.
_MASK_AT, _REGISTERS_AT = 40, 232
_PROLOGUE = 256
# Tag_GNU_Power_ABI_FP, which is the first of the file's attributes.
_FLOAT_ABI, _IEEE_LONG_DOUBLE = rb"gnu\0\x01.{4}\x04(.)", 0xC


def _signal_frame(context: int) -> SignalFrame:
    kept = {*numbered("r", 32), "pc", "lr", "ctr"}
    end = context + _REGISTERS_AT
    saved = {PPC64LE.dwarf(name): 8 * n for n, name in enumerate(PT_REGS) if name in kept}
    return SignalFrame(Layout(_SP, end, saved), context + _MASK_AT, None)


_BEFORE_POP, _AFTER_POP, _OF_QEMU = _signal_frame(128), _signal_frame(0), _signal_frame(144)


def _signal_at(read: Read, pc: int) -> SignalFrame | None:
    """The kernel's trampoline first pops the handler's linkage area. qemu-user's does not."""
    before, code = read(max(pc - 8, 0), 8), read(pc, 12)
    if code == _POP + _RT_SIGRETURN:
        return _BEFORE_POP
    if _POP + _RT_SIGRETURN in before + code[:8]:
        return _AFTER_POP
    return _OF_QEMU if _RT_SIGRETURN in before[4:] + code[:8] else None


def _follows_call(read: Read, address: int) -> bool:
    """Any branch that sets the link register."""
    word = int.from_bytes(read(max(address - 4, 0), 4), "little")
    return word >> 26 in (16, 18, 19) and bool(word & 1)


def _starts(read: Read, pc: int) -> Iterator[int]:
    for address, code in reading.backwards(read, pc, 4):
        word = int.from_bytes(code[:4], "little")
        if word & 0xFFFF8003 == _STDU_R1 or word & 0xFFFF07FF == _STDUX_R1:
            # Registers are saved before the frame is made, in what will be its top.
            start = address
            while address - start < _PROLOGUE and _runs_on(read, start - 4):
                start -= 4
            yield start


def _runs_on(read: Read, address: int) -> bool:
    found = step(read, address) if address >= 0 else None
    return bool(
        found and (found.flow is Flow.PLAIN or found.conditional) and found.flow != Flow.CALL
    )


def _long_double(attributes: bytes) -> LongDouble | None:
    """Fedora builds with IEEE's format, and Debian with IBM's. DWARF calls them the same."""
    found = re.search(_FLOAT_ABI, attributes, re.DOTALL)
    return "quad" if found and found[1][0] & _IEEE_LONG_DOUBLE == _IEEE_LONG_DOUBLE else None


def _dumped(sets: Mapping[int, bytes]) -> dict[str, bytes]:
    names = [None if name == "softe" else name for name in PT_REGS]
    vectors = sets.get(_NT_PPC_VMX, b"")
    values = (
        fields(PPC64LE, names, sets[_NT_PRSTATUS], 8)
        | fields(PPC64LE, [*numbered("f", 32), "fpscr"], sets.get(_NT_PRFPREG, b""), 8)
        | fields(PPC64LE, [*numbered("vr", 32), "vscr"], vectors, 16)
        | fields(PPC64LE, ["vrsave"], vectors[33 * 16 :], 4)
    )
    lower = sets.get(_NT_PPC_VSX, b"")
    if len(lower) >= 32 * 8 and "f31" in values:
        values |= {f"vs{n}": lower[8 * n : 8 * n + 8] + values[f"f{n}"] for n in range(32)}
    return values


_SIMULATOR = Simulator(step, _starts, _SP, _LR, _PRESERVED)

MACHINE = Cpu(
    arch=PPC64LE,
    frames=FrameAbi(
        pc=_PC,
        sp=_SP,
        fp=_FP,
        link=_LR,
        zero_ends=True,
        general=(*range(64), _LR, _PC),
        preserved=_PRESERVED,
        just_called=Layout(_SP, 0, {}),
        chained=Layout(_FP, 0, {}),
        signal=_BEFORE_POP.layout,
        signal_mask=_BEFORE_POP.mask,
        signal_info=0,
        signal_variant=_signal_at,
        returns_from_signal=lambda read, pc: _signal_at(read, pc) is not None,
        follows_call=_follows_call,
        syscall_before=reading.no_restart,
        infer=_SIMULATOR.infer,
        infer_from_start=_SIMULATOR.infer_from_start,
        alignment=16,
        starts_thread=lambda read, address: _EXIT + _RT_SIGRETURN[4:] in read(address, 12),
    ),
    abi=reading.abi(
        thread_pointer=_THREAD_POINTER,
        program_block=lambda address, size, alignment: address % (alignment or 1) - _TLS_BIAS,
        static_block=lambda offset: offset - _TLS_BIAS,
        dtv_offset=-_TLS_BIAS - 8,
        data=DataModel(
            char_is_signed=False,
            long_double="pair",
            doubles_only=frozenset(range(32, 64)),
            chosen=_long_double,
        ),
    ),
    dumped=_dumped,
    longest_instruction=4,
    disassemble=disassemble,
    slot_relocations=frozenset({_R_ADDR64, _R_GLOB_DAT, _R_JMP_SLOT}),
    ifunc_relocation=_R_IRELATIVE,
    # Its `.plt` holds addresses. The linker puts stubs among the code, and names them itself.
    stub_slot=lambda entry, address: None,
)
