"""Frames on x86-64, and how to find one's shape in code that has no call frame information."""

import re
from dataclasses import dataclass, field, replace

from ncai_server.arch.frames import FrameAbi, Layout, Read
from ncai_server.arch.machine import Flow, Instruction
from ncai_server.arch.x86_64.instructions import LONGEST, disassemble
from ncai_server.arch.x86_64.registers import X86_64

_DWARF = {r.name: r.dwarf for r in X86_64.registers if r.dwarf is not None}
_FP, _SP, _PC = _DWARF["rbp"], _DWARF["rsp"], _DWARF["rip"]
_CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_THREAD_WIDE = ("es", "cs", "ss", "ds", "fs", "gs", "fs_base", "gs_base")
_JUST_CALLED = Layout(_SP, 8, {_PC: -8})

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

_MOST_INSTRUCTIONS = 400
_NUMBER = r"(0x[0-9a-f]+|\d+)"
_ADJUSTS_SP = re.compile(rf"(add|sub) rsp, (-?){_NUMBER}")
_SETS_SP = re.compile(rf"(?:mov rsp, |lea rsp, \[)(rsp|rbp)(?: ([-+]) {_NUMBER})?\]?")
_WRITES = re.compile(r"(?!cmp |test )\w+ [re](sp|bp)(,|$)")
_DEAD_ENDS = ("hlt", "ud2", "int3", "(bad)")
_PLT_HEADER = re.compile(rb"\xff\x35.{4}\xf2?\xff\x25", re.DOTALL)


def _returns_from_signal(read: Read, pc: int) -> bool:
    # A thread may also be stopped at the trampoline's second instruction.
    return any(
        read(pc - done, len(code)) == code for code in _SIGRETURN for done in (0, len(code) - 2)
    )


def _follows_call(read: Read, address: int) -> bool:
    return bool(_CALL.search(read(max(address - _LONGEST_CALL, 0), _LONGEST_CALL)))


def _syscall_before(read: Read, pc: int) -> int | None:
    loads = _LOADS_EAX.findall(read(max(pc - _SYSCALL_SET_UP, 0), _SYSCALL_SET_UP))
    return int.from_bytes(loads[-1], "little") if loads else None


_Value = tuple[int, int]
"""A register as it was at the start, and an offset from it."""


@dataclass(slots=True)
class _Path:
    """One way onward from the instruction in question, run symbolically."""

    pc: int
    sp: _Value | None = (_SP, 0)
    fp: _Value | None = (_FP, 0)
    pushed: dict[_Value, _Value | None] = field(default_factory=dict)
    """The slots written on the way, with the frame pointer's value where it was that."""
    popped: dict[int, _Value] = field(default_factory=dict)
    """The slots, filled before the start, that registers were restored from."""

    def fork(self, pc: int) -> "_Path":
        return replace(self, pc=pc, pushed=dict(self.pushed), popped=dict(self.popped))

    def run(self, text: str) -> None:
        mnemonic, _, operands = text.partition(" ")
        if mnemonic in ("push", "pushfq"):
            self.sp = _plus(self.sp, -8)
            if self.sp:
                self.pushed[self.sp] = self.fp if operands == "rbp" else None
        elif mnemonic in ("pop", "popfq"):
            self._pop(operands)
        elif mnemonic == "leave":
            self.sp = self.fp
            self._pop("rbp")
        elif text == "mov rbp, rsp":
            self.fp = self.sp
        elif match := _ADJUSTS_SP.fullmatch(text):
            amount = int(match[2] + match[3], 0)
            self.sp = _plus(self.sp, amount if match[1] == "add" else -amount)
        elif match := _SETS_SP.fullmatch(text):
            amount = int(match[2] + match[3], 0) if match[2] else 0
            self.sp = _plus(self.sp if match[1] == "rsp" else self.fp, amount)
        elif match := _WRITES.match(text):
            setattr(self, "sp" if match[1] == "sp" else "fp", None)

    def _pop(self, name: str) -> None:
        slot = self.sp
        if slot and slot not in self.pushed and name in _CALLEE_SAVED:
            self.popped[_DWARF[name]] = slot
        if name == "rbp":
            self.fp = self.pushed.get(slot) if slot else None
        self.sp = None if name == "rsp" else _plus(slot, 8)

    def leave(self, arguments: int = 0) -> Layout | None:
        """The frame, given that its return address is now on top, under so many bytes."""
        if self.sp is None:
            return None
        base, offset = self.sp[0], self.sp[1] + arguments + 8
        if offset <= 0:
            return None
        saved = {n: at - offset for n, (start, at) in self.popped.items() if start == base}
        return Layout(base, offset, saved | {_PC: -8})


def _plus(value: _Value | None, amount: int) -> _Value | None:
    # capstone spells a negative immediate as an unsigned one.
    amount -= amount >> 63 << 64 if amount > 0 else 0
    return value and (value[0], value[1] + amount)


def _decode(read: Read, pc: int) -> Instruction | None:
    return next(disassemble(read(pc, LONGEST), pc, "intel"), None)


def _infer(read: Read, pc: int, in_call: bool) -> Layout | None:
    """Runs the code forward to a return, and sees what that takes off the stack.

    Unlike reading a prologue, this needs no symbol to say where the function starts.
    """
    paths, seen = [_Path(pc)], set[int]()
    while paths and len(seen) < _MOST_INSTRUCTIONS:
        path = paths.pop()
        instruction = None if path.pc in seen else _decode(read, path.pc)
        if instruction is None or instruction.text in _DEAD_ENDS:
            continue
        seen.add(path.pc)
        if instruction.flow is Flow.RETURN or (
            instruction.flow is Flow.JUMP and "[rip" in instruction.text
        ):
            # The PLT's first entry goes to the loader with two words pushed.
            resolves = _PLT_HEADER.match(read(path.pc - 6, 9))
            layout = path.leave(16 if resolves else 0)
            # Calls are made on an aligned stack. If that does not add up, one that never
            # returns has led us into the next function.
            if layout and not (in_call and layout.base == _SP and layout.offset % 16):
                return layout
        elif instruction.flow is Flow.JUMP:
            if instruction.target is not None:
                paths.append(path.fork(instruction.target))
            if "jmp" not in instruction.text:
                paths.append(path.fork(instruction.end))
        else:
            path.run(instruction.text)
            path.pc = instruction.end
            if instruction.flow is not Flow.CALL or _returns_here(read, path.pc):
                paths.append(path)
    return None


def _returns_here(read: Read, pc: int) -> bool:
    """A call that padding or a function's start follows does not return."""
    after = _decode(read, pc)
    return bool(after and not after.text.startswith(("nop ", "endbr64", "push rbp")))


FRAMES = FrameAbi(
    pc=_PC,
    sp=_SP,
    fp=_FP,
    general=tuple(range(_PC + 1)),
    preserved=frozenset(_DWARF[name] for name in _CALLEE_SAVED + _THREAD_WIDE),
    just_called=_JUST_CALLED,
    chained=Layout(_FP, 16, {_FP: -16, _PC: -8}),
    signal=Layout(
        _SP,
        _INFO_AT,
        {_DWARF[name]: _SIGCONTEXT_AT + 8 * n - _INFO_AT for n, name in enumerate(_SIGCONTEXT)},
    ),
    signal_mask=_MASK_AT,
    signal_info=_INFO_AT,
    returns_from_signal=_returns_from_signal,
    follows_call=_follows_call,
    syscall_before=_syscall_before,
    infer=_infer,
)
