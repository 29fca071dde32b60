"""The integer registers, as the kernel's `user_regs_struct` holds them."""

import struct
from collections.abc import Sequence

from ncai_server.arch.machine import Context, Memory
from ncai_server.arch.registers import Register

_ORDER = """
    r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss
    fs_base gs_base ds es fs gs
"""
_INDEX = {name: index for index, name in enumerate(_ORDER.split())}
_RAX, _ORIG_RAX, _RIP, _FLAGS, _RSP = (
    _INDEX[name] for name in ("rax", "orig_rax", "rip", "eflags", "rsp")
)
_SYSCALL_ARGUMENTS = [_INDEX[name] for name in ("rdi", "rsi", "rdx", "r10", "r8", "r9")]
_LAYOUT = struct.Struct(f"<{len(_INDEX)}Q")

_MASK = (1 << 64) - 1
_NO_SYSCALL = _MASK
_TRAP_FLAG, _DIRECTION_FLAG, _RESUME_FLAG = 1 << 8, 1 << 10, 1 << 16
_RED_ZONE = 128


class X86Context(Context):
    def __init__(self, raw: bytes) -> None:
        self._values: list[int] = list(_LAYOUT.unpack(raw))

    def pack(self) -> bytes:
        return _LAYOUT.pack(*self._values)

    def holds(self, register: Register) -> bool:
        return register.name in _INDEX

    def get(self, name: str) -> int:
        return self._values[_INDEX[name]]

    def set(self, name: str, value: int) -> None:
        if name != "rip":
            self._values[_INDEX[name]] = value
        elif value != self.pc:
            self.jump(value)

    @property
    def pc(self) -> int:
        return self._values[_RIP]

    @property
    def sp(self) -> int:
        return self._values[_RSP]

    def set_pc(self, pc: int) -> None:
        self._values[_RIP] = pc

    def jump(self, pc: int) -> None:
        self._values[_RIP] = pc
        self._values[_ORIG_RAX] = _NO_SYSCALL
        self._values[_FLAGS] &= ~_RESUME_FLAG

    @property
    def syscall(self) -> int | None:
        number = self._values[_ORIG_RAX]
        return None if number & 0x80000000 else number

    def set_syscall(self, number: int | None) -> None:
        self._values[_ORIG_RAX] = _NO_SYSCALL if number is None else number

    @property
    def syscall_arguments(self) -> Sequence[int]:
        return [self._values[index] for index in _SYSCALL_ARGUMENTS]

    @property
    def arguments(self) -> Sequence[int]:
        return [self.get(name) for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9")]

    @property
    def result(self) -> int:
        value = self._values[_RAX]
        return value - (value >> 63 << 64)

    def set_result(self, value: int) -> None:
        self._values[_RAX] = value & _MASK

    def pass_hardware_breakpoint(self) -> None:
        self._values[_FLAGS] |= _RESUME_FLAG

    def stop_stepping(self) -> None:
        self._values[_FLAGS] &= ~_TRAP_FLAG

    def scratch(self, size: int) -> int:
        return (self.sp - _RED_ZONE - size) & ~15

    def prepare_syscall(self, instruction: int, number: int, *arguments: int) -> None:
        self.jump(instruction)
        self._values[_RAX] = number
        for index, value in zip(_SYSCALL_ARGUMENTS, arguments, strict=False):
            self._values[index] = value

    def prepare_call(self, function: int, return_address: int, memory: Memory) -> None:
        sp = self.scratch(0) - 8
        memory.write(sp, return_address.to_bytes(8, "little"))
        self.jump(function)
        self._values[_RSP] = sp
        self._values[_FLAGS] &= ~(_DIRECTION_FLAG | _TRAP_FLAG)

    def return_address(self, memory: Memory) -> int:
        return int.from_bytes(memory.read(self.sp, 8), "little")

    @property
    def return_sp(self) -> int:
        return self.sp + 8

    def may_have_returned(self, memory: Memory) -> bool:
        # The word that `ret` popped lies in the red zone, so no signal frame has overwritten it.
        return int.from_bytes(memory.read(self.sp - 8, 8), "little") == self.pc

    def hide_stepping(self, memory: Memory) -> None:
        # ptrace shows the trap flag only if the program set it itself.
        if not self._values[_FLAGS] & _TRAP_FLAG and (pushed := memory.read(self.sp + 1, 1)):
            memory.write(self.sp + 1, bytes([pushed[0] & ~(_TRAP_FLAG >> 8)]))
