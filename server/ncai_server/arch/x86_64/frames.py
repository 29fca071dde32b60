"""Frames on x86-64."""

import re

from ncai_server.arch.frames import FrameAbi, Layout, Read
from ncai_server.arch.x86_64.inference import CALLEE_SAVED, infer
from ncai_server.arch.x86_64.prologues import infer_from_start, starts_thread
from ncai_server.arch.x86_64.registers import X86_64

_DWARF = {r.name: r.dwarf for r in X86_64.registers if r.dwarf is not None}
_FP, _SP, _PC = _DWARF["rbp"], _DWARF["rsp"], _DWARF["rip"]
_THREAD_WIDE = ("es", "cs", "ss", "ds", "fs", "gs", "fs_base", "gs_base")

# The kernel's `ucontext`, which a handler's return leaves on top of the stack.
_SIGCONTEXT = (
    *(f"r{n}" for n in range(8, 16)),
    *("rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip"),
)
_SIGCONTEXT_AT, _MASK_AT, _INFO_AT = 40, 296, 304
_SIGRETURN = (b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05")

# Ends in `call rel32`, or in `call r/m` with each length of operand.
_CALL = re.compile(
    rb"(\xe8.{4}|\xff([\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54.."
    rb"|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5}))\Z",
    re.DOTALL,
)
_LONGEST_CALL = 7
_LOADS_EAX = re.compile(rb"(?<!\x41)\xb8(..)\0\0", re.DOTALL)
_SYSCALL_SET_UP = 32


def _returns_from_signal(read: Read, pc: int) -> bool:
    # A thread may also be stopped at the trampoline's second instruction.
    return any(
        read(pc - done, len(code)) == code for code in _SIGRETURN for done in (0, len(code) - 2)
    )


def follows_call(read: Read, address: int) -> bool:
    return bool(_CALL.search(read(max(address - _LONGEST_CALL, 0), _LONGEST_CALL)))


def _syscall_before(read: Read, pc: int) -> int | None:
    loads = _LOADS_EAX.findall(read(max(pc - _SYSCALL_SET_UP, 0), _SYSCALL_SET_UP))
    return int.from_bytes(loads[-1], "little") if loads else None


FRAMES = FrameAbi(
    pc=_PC,
    sp=_SP,
    fp=_FP,
    general=tuple(range(_PC + 1)),
    preserved=frozenset(_DWARF[name] for name in CALLEE_SAVED + _THREAD_WIDE),
    just_called=Layout(_SP, 8, {_PC: -8}),
    chained=Layout(_FP, 16, {_FP: -16, _PC: -8}),
    signal=Layout(
        _SP,
        _INFO_AT,
        {_DWARF[name]: _SIGCONTEXT_AT + 8 * n - _INFO_AT for n, name in enumerate(_SIGCONTEXT)},
    ),
    signal_mask=_MASK_AT,
    signal_info=_INFO_AT,
    returns_from_signal=_returns_from_signal,
    follows_call=follows_call,
    syscall_before=_syscall_before,
    infer=infer,
    infer_from_start=infer_from_start,
    alignment=16,
    starts_thread=starts_thread,
)
