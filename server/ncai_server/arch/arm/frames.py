"""Frames on 32-bit Arm."""

from collections.abc import Iterator

from ncai_server.arch import reading
from ncai_server.arch.arm import exidx
from ncai_server.arch.arm.instructions import LR, PC, SP, arm_step, is_thumb, thumb_step
from ncai_server.arch.frames import FrameAbi, Inferred, Layout, Read, SignalFrame
from ncai_server.arch.machine import Flow
from ncai_server.arch.simulation import Simulator

_FP = 11
_PRESERVED = frozenset(range(4, 12))
# GCC saves d8 to d15 under the numbers of s16 to s31, and LLVM under their own. So a rule that is
# silent about one of them does not show that it was left alone, and they do not count as preserved.
_VFP = (*range(80, 96), *range(264, 272))

# In a `ucontext`, which under SA_SIGINFO follows a `siginfo_t`.
_R0_AT, _MASK_AT, _INFO_SIZE = 32, 104, 128
_SIGRETURN, _RT_SIGRETURN, _EXIT = 119, 173, 1
_EARLY_PART = 16


def _signal_frame(context: int, info: int | None) -> SignalFrame:
    end = context + _MASK_AT
    saved = {n: context + _R0_AT + 4 * n - end for n in range(16)}
    return SignalFrame(Layout(SP, end, saved), end, info)


def _system_calls(number: int) -> list[tuple[bytes, bytes]]:
    """`mov r7, #number` and `svc`, in Arm, in Arm as the kernel has it, and in two Thumb forms."""
    byte = bytes([number])
    return [
        (byte + b"\x70\xa0\xe3", b"\0\0\0\xef"),
        (byte + b"\x70\xa0\xe3", byte + b"\0\x90\xef"),
        (b"\x4f\xf0" + byte + b"\x07", b"\0\xdf"),
        (byte + b"\x27", b"\0\xdf"),
    ]


_RT_FRAME = _signal_frame(_INFO_SIZE, 0)
_TRAMPOLINES = [
    (load, call, frame)
    for number, frame in ((_SIGRETURN, _signal_frame(0, None)), (_RT_SIGRETURN, _RT_FRAME))
    for load, call in _system_calls(number)
]


def _signal_at(read: Read, pc: int) -> SignalFrame | None:
    before, code = read(max(pc - 4, 0), 4), read(pc, 8)
    for load, call, frame in _TRAMPOLINES:
        if code.startswith(load + call) or (before.endswith(load) and code.startswith(call)):
            return frame
    return None


def _calls_before(read: Read, address: int) -> tuple[bool, bool]:
    """Whether a call ends there if the code is Arm, and if it is Thumb."""
    word = int.from_bytes(read(max(address - 4, 0), 4), "little")
    in_arm = word >> 24 & 15 == 0xB or word >> 25 == 0x7D or word & 0x0FFFFFF0 == 0x012FFF30
    in_thumb = word & 0xC000F800 == 0xC000F000 or word >> 16 & 0xFF87 == 0x4780
    return in_arm and address % 4 == 0, in_thumb


def _starts_thread(read: Read, address: int) -> bool:
    """`clone` ends the thread as soon as its function returns."""
    code = read(address, 12)
    return any(load + call in code for load, call in _system_calls(_EXIT))


def _thumb_starts(read: Read, pc: int) -> Iterator[int]:
    for address, code in reading.backwards(read, pc, 2):
        wide = code[:2] == b"\x2d\xe9" and code[3:4] >= b"\x40" and code[3] >> 5 == 2
        if code[1:2] == b"\xb5" or wide or code[:4] == b"\x4d\xf8\x04\xed":
            # A variadic function first pushes its arguments, and others make room for a structure.
            early = read(max(address - _EARLY_PART, 0), _EARLY_PART)
            for at in range(0, len(early), 2):
                half = int.from_bytes(early[at : at + 2], "little")
                grows = 0xB400 < half < 0xB410 or 0xB080 < half <= 0xB084
                if grows and _leads_to(_THUMB, read, address - len(early) + at, address):
                    address -= len(early) - at
                    break
            yield address


def _arm_starts(read: Read, pc: int) -> Iterator[int]:
    for address, code in reading.backwards(read, pc, 4):
        word = int.from_bytes(code[:4], "little")
        if word & 0xFFFFC000 == 0xE92D4000 or word == 0xE52DE004:
            for start in range(max(address - _EARLY_PART, 0), address, 4):
                early = int.from_bytes(read(start, 4), "little")
                grows = early >> 4 == 0xE92D000 or early >> 8 == 0xE24DD0 or early == 0xE52D3004
                if grows and _leads_to(_ARM, read, start, address):
                    address = start
                    break
            yield address


def _leads_to(simulator: Simulator, read: Read, start: int, end: int) -> bool:
    while start < end and (step := simulator.decode(read, start)) and step.flow is Flow.PLAIN:
        start += step.size
    return start == end


_THUMB = Simulator(thumb_step, _thumb_starts, SP, LR, _PRESERVED)
_ARM = Simulator(arm_step, _arm_starts, SP, LR, _PRESERVED)


def _infer(read: Read, pc: int, in_call: bool, _: int | None) -> Inferred | None:
    in_arm, thumb = _calls_before(read, pc)
    if not in_call or in_arm == thumb:
        thumb = is_thumb(read, pc)
    return (_THUMB if thumb else _ARM).infer(read, pc, in_call)


def _infer_from_start(read: Read, pc: int, _: int) -> Iterator[Inferred]:
    likelier, other = (_THUMB, _ARM) if is_thumb(read, pc) else (_ARM, _THUMB)
    yield from likelier.infer_from_start(read, pc)
    if pc % 4 == 0 and _calls_before(read, pc)[other is _THUMB]:
        yield from other.infer_from_start(read, pc)


FRAMES = FrameAbi(
    pc=PC,
    sp=SP,
    fp=_FP,
    link=LR,
    return_mask=~1,
    general=(*range(16), *_VFP),
    preserved=_PRESERVED,
    just_called=Layout(SP, 0, {}),
    # As GCC chains Arm code. Thumb's frame pointer has no fixed place in its frame.
    chained=Layout(_FP, 4, {PC: -4, _FP: -8}),
    signal=_RT_FRAME.layout,
    signal_mask=_RT_FRAME.mask,
    signal_info=0,
    signal_variant=_signal_at,
    returns_from_signal=lambda read, pc: _signal_at(read, pc) is not None,
    follows_call=lambda read, address: any(_calls_before(read, address)),
    syscall_before=reading.no_restart,
    infer=_infer,
    infer_from_start=_infer_from_start,
    alignment=8,
    starts_thread=_starts_thread,
    own_table=(exidx.PT_ARM_EXIDX, exidx.look_up),
)
