"""Frames on i386."""

import re
from functools import partial
from typing import ClassVar

from ncai_server.arch.frames import FrameAbi, Layout, Read, SignalFrame
from ncai_server.arch.i386.registers import I386
from ncai_server.arch.machine import Instruction
from ncai_server.arch.x86_64.frames import follows_call
from ncai_server.arch.x86_64.inference import Path, infer
from ncai_server.arch.x86_64.prologues import infer_from_start

_DWARF = {r.name: r.dwarf for r in I386.registers if r.dwarf is not None}
_FP, _SP, _PC = _DWARF["ebp"], _DWARF["esp"], _DWARF["eip"]
_CALLEE_SAVED = ("ebx", "ebp", "esi", "edi")
_THREAD_WIDE = ("es", "cs", "ss", "ds", "fs", "gs", "fs_base", "gs_base")

# The words of the kernel's `sigcontext`.
_SIGCONTEXT = {
    **dict(
        zip(("edi", "esi", "ebp", "esp", "ebx", "edx", "ecx", "eax"), range(4, 12), strict=True)
    ),
    "eip": 14,
}
_OLD_MASK_AT, _SIGCONTEXT_SIZE, _RT_INFO_AT = 80, 88, 12
_RT_SIGRETURN, _SIGRETURN = b"\xb8\xad\0\0\0\xcd\x80", b"\x58\xb8\x77\0\0\0\xcd\x80"

# After the system call, the vDSO's `__kernel_vsyscall` pops three registers and returns. So does
# glibc's `__libc_do_syscall`, which calls that for those with six arguments.
_GO_BETWEENS = (b"\x5d\x5a\x59\xc3", b"\x5d\x5f\x5b\xc3")
_LOADS_EAX = re.compile(rb"\xb8(.[\0\1])\0\0", re.DOTALL)
_SYSCALL_SET_UP = 48
# In `clone`, the child calls its function soon after the system call has returned.
_THREAD_START = re.compile(rb"\xcd\x80.{0,8}\x85\xc0.{2,20}\xff[\xd0-\xd7]\Z", re.DOTALL)
_LONGEST_THREAD_START = 34


class _Path(Path):
    __slots__ = ()

    WORD = 4
    SP, FP = "esp", "ebp"
    NUMBERS: ClassVar = {I386.by_dwarf[dwarf].name: dwarf for dwarf in range(8)}
    PRESERVED = _CALLEE_SAVED
    WHOLE: ClassVar = {
        **{p: f"e{n}x" for n in "abcd" for p in (f"e{n}x", f"{n}x", f"{n}l", f"{n}h")},
        **{p: f"e{n}" for n in ("si", "di", "bp", "sp") for p in (f"e{n}", n)},
    }
    ADDRESS = re.compile(r"(?:dword ptr )?\[(\w+)(?: ([-+]) (0x[0-9a-f]+|\d+))?\]")
    PLT_HEADER = re.compile(rb"\xff[\x35\xb3].{4}\xff[\x25\xa3]", re.DOTALL)
    # Neither a call into the vDSO nor one for the pc is aligned.
    CALL_ALIGNMENT = 4
    PADDING = re.compile(r"\bnop\b|^xchg ax, ax|^lea (e[sd]i), .*\[\1\]|^add byte ptr \[eax\], al")
    NOT_AFTER_A_CALL = ("nop ", "xchg ax, ax", "lea esi, [esi]", "endbr32")

    @staticmethod
    def is_tail_call(jump: Instruction) -> bool:
        return jump.raw[:2] in (b"\xff\x25", b"\xff\xa3")


def _signal_frame(sigcontext: int, mask: int, number: int) -> SignalFrame:
    size = sigcontext + _SIGCONTEXT_SIZE
    saved = {_DWARF[name]: 4 * word - _SIGCONTEXT_SIZE for name, word in _SIGCONTEXT.items()}
    return SignalFrame(Layout(_SP, size, saved), mask, number)


# A handler with SA_SIGINFO returns to its three arguments, a `siginfo_t` and a `ucontext_t`.
_RT_FRAME = _signal_frame(sigcontext=160, mask=160 + _SIGCONTEXT_SIZE, number=_RT_INFO_AT)
# Any other returns to its one argument, which the trampoline pops, and a `sigcontext`.
_OLD_FRAME = _signal_frame(sigcontext=4, mask=4 + _OLD_MASK_AT, number=0)
_POPPED_FRAME = _signal_frame(sigcontext=0, mask=_OLD_MASK_AT, number=-4)

# By the code, and how much of it has been run.
_TRAMPOLINES = (
    *((_RT_SIGRETURN, done, _RT_FRAME) for done in (0, 5)),
    (_SIGRETURN, 0, _OLD_FRAME),
    *((_SIGRETURN, done, _POPPED_FRAME) for done in (1, 6)),
)


def _signal_frame_at(read: Read, pc: int) -> SignalFrame | None:
    for code, done, frame in _TRAMPOLINES:
        if pc >= done and read(pc - done, len(code)) == code:
            return frame
    return None


def _syscall_site(read: Read, pc: int, sp: int) -> int:
    for ending in _GO_BETWEENS:
        if read(pc, len(ending)) == ending:
            pc, sp = int.from_bytes(read(sp + 12, 4), "little"), sp + 16
    return pc


def _syscall_before(read: Read, pc: int) -> int | None:
    loads = _LOADS_EAX.findall(read(max(pc - _SYSCALL_SET_UP, 0), _SYSCALL_SET_UP))
    return int.from_bytes(loads[-1], "little") if loads else None


def _starts_thread(read: Read, pc: int) -> bool:
    start = max(pc - _LONGEST_THREAD_START, 0)
    return bool(_THREAD_START.search(read(start, pc - start)))


FRAMES = FrameAbi(
    pc=_PC,
    sp=_SP,
    fp=_FP,
    general=tuple(range(_PC + 1)),
    preserved=frozenset(_DWARF[name] for name in _CALLEE_SAVED + _THREAD_WIDE),
    just_called=Layout(_SP, 4, {_PC: -4}),
    chained=Layout(_FP, 8, {_FP: -8, _PC: -4}),
    signal=_RT_FRAME.layout,
    signal_mask=_RT_FRAME.mask,
    signal_info=_RT_INFO_AT,
    returns_from_signal=lambda read, pc: _signal_frame_at(read, pc) is not None,
    signal_variant=_signal_frame_at,
    follows_call=follows_call,
    syscall_site=_syscall_site,
    syscall_before=_syscall_before,
    infer=partial(infer, kind=_Path),
    infer_from_start=partial(infer_from_start, kind=_Path),
    alignment=16,
    starts_thread=_starts_thread,
)
