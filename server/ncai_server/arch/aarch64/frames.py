"""Frames on AArch64."""

from ncai_server.arch.aarch64 import encoding
from ncai_server.arch.aarch64.encoding import FP, LR, SIZE, SP, SVC
from ncai_server.arch.aarch64.inference import CALLEE_SAVED, infer, infer_from_start
from ncai_server.arch.aarch64.registers import AARCH64
from ncai_server.arch.frames import FrameAbi, Layout, Read
from ncai_server.arch.machine import Flow

_PC = AARCH64.dwarf("pc")
# A callee keeps their low halves, which is all that code ever expects of them after a call.
_SAVED_VECTORS = tuple(AARCH64.dwarf(f"v{n}") for n in range(8, 16))
_THREAD_WIDE = (AARCH64.dwarf("tpidr"), AARCH64.dwarf("vg"))

# The kernel's `rt_sigframe`: a siginfo, then a ucontext whose first record has the NEON registers.
_MASK_AT, _REGISTERS_AT, _VECTORS_AT = 168, 312, 608
_IN_SIGNAL_FRAME = {
    **{dwarf: _REGISTERS_AT + 8 * dwarf for dwarf in range(_PC + 1)},
    **{AARCH64.dwarf(f"v{n}"): _VECTORS_AT + 16 * n for n in range(32)},
}
_NUMBER_REGISTER, _SIGRETURN, _EXIT = 8, 139, 93
_SYSCALL_SET_UP = 24
# ldp x17, x30, [sp], #16; br x16
_BINDER_END = bytes.fromhex("f17bc1a8 00021fd6")
_LONGEST_BINDER = 192


def _calls_kernel(read: Read, address: int, number: int) -> bool:
    words = encoding.unpack(read(address, 2 * SIZE)) if address >= 0 else ()
    return words[1:] == (SVC,) and encoding.last_constant(words, _NUMBER_REGISTER) == number


def _returns_from_signal(read: Read, pc: int) -> bool:
    # A thread may also be stopped at the trampoline's second instruction.
    return any(_calls_kernel(read, pc - done, _SIGRETURN) for done in (0, SIZE))


def _follows_call(read: Read, address: int) -> bool:
    return encoding.flow_of(encoding.word_at(read, address - SIZE)) is Flow.CALL


def _syscall_before(read: Read, pc: int) -> int | None:
    words = encoding.words_before(read, pc, _SYSCALL_SET_UP)
    return encoding.last_constant(words, _NUMBER_REGISTER)


def _is_in_binder(read: Read, pc: int) -> bool:
    """glibc's lazy binder is described without the 16 bytes that the PLT has pushed for it."""
    code = read(pc - SIZE, _LONGEST_BINDER) if pc >= SIZE else b""
    end = code.find(_BINDER_END)
    if end < 0 or end % SIZE:
        return False
    flows = map(encoding.flow_of, encoding.unpack(code[SIZE:end]))
    return all(flow in (Flow.PLAIN, Flow.CALL) for flow in flows)


FRAMES = FrameAbi(
    pc=_PC,
    sp=SP,
    fp=FP,
    link=LR,
    general=(*range(_PC + 1), *_SAVED_VECTORS),
    preserved=frozenset((*CALLEE_SAVED, *_SAVED_VECTORS, *_THREAD_WIDE)),
    just_called=Layout(SP, 0, {}),
    chained=Layout(FP, 16, {FP: -16, _PC: -8}),
    # The record of frame pointer and return address may be anywhere in its frame.
    loose_chain=True,
    signal=Layout(SP, 0, _IN_SIGNAL_FRAME),
    signal_mask=_MASK_AT,
    signal_info=0,
    returns_from_signal=_returns_from_signal,
    follows_call=_follows_call,
    syscall_before=_syscall_before,
    infer=infer,
    infer_from_start=infer_from_start,
    is_misdescribed=_is_in_binder,
    alignment=16,
    # In `clone`, the child calls its function and then exits.
    starts_thread=lambda read, pc: _calls_kernel(read, pc, _EXIT),
    signed_above=(48, 52, 47, 42, 39, 36),
)
