"""The integer registers, as the kernel's 32-bit `user_regs_struct` holds them."""

import struct
from collections.abc import Sequence

from ncai_server.arch.machine import Context, Memory
from ncai_server.arch.registers import Register

_ORDER = "ebx ecx edx esi edi ebp eax ds es fs gs orig_eax eip cs eflags esp ss"
_INDEX = {name: index for index, name in enumerate(_ORDER.split())}
_EAX, _ORIG_EAX, _EIP, _FLAGS, _ESP = (
    _INDEX[name] for name in ("eax", "orig_eax", "eip", "eflags", "esp")
)
_SYSCALL_ARGUMENTS = 6
_LAYOUT = struct.Struct(f"<{len(_INDEX)}I")

_MASK = (1 << 32) - 1
_NO_SYSCALL = _MASK
_TRAP_FLAG, _DIRECTION_FLAG, _RESUME_FLAG = 1 << 8, 1 << 10, 1 << 16
# The ABI has no red zone, but what a `ret` has just popped is evidence that we use.
_MARGIN = 128


class I386Context(Context):
    """Written back in this layout, an interrupted call's error gets its sign from the kernel."""

    def __init__(self, raw: bytes) -> None:
        self._values: list[int] = list(_LAYOUT.unpack(raw))

    def pack(self) -> bytes:
        return _LAYOUT.pack(*self._values)

    def holds(self, register: Register) -> bool:
        return register.name in _INDEX

    def get(self, name: str) -> int:
        return self._values[_INDEX[name]]

    def set(self, name: str, value: int) -> None:
        if name != "eip":
            self._values[_INDEX[name]] = value & _MASK
        elif value != self.pc:
            self.jump(value)

    @property
    def pc(self) -> int:
        return self._values[_EIP]

    @property
    def sp(self) -> int:
        return self._values[_ESP]

    def set_pc(self, pc: int) -> None:
        self._values[_EIP] = pc & _MASK

    def jump(self, pc: int) -> None:
        self._values[_EIP] = pc & _MASK
        self._values[_ORIG_EAX] = _NO_SYSCALL
        self._values[_FLAGS] &= ~_RESUME_FLAG

    @property
    def syscall(self) -> int | None:
        number = self._values[_ORIG_EAX]
        return None if number & 0x80000000 else number

    def set_syscall(self, number: int | None) -> None:
        self._values[_ORIG_EAX] = _NO_SYSCALL if number is None else number

    @property
    def syscall_arguments(self) -> Sequence[int]:
        return self._values[:_SYSCALL_ARGUMENTS]

    @property
    def arguments(self) -> Sequence[int]:
        return ()

    def argument(self, index: int, memory: Memory) -> int:
        return _word(memory, self.sp + 4 + 4 * index)

    @property
    def result(self) -> int:
        value = self._values[_EAX]
        return value - (value >> 31 << 32)

    @property
    def unsigned_result(self) -> int:
        return self._values[_EAX]

    def set_result(self, value: int) -> None:
        self._values[_EAX] = value & _MASK

    def pass_hardware_breakpoint(self) -> None:
        self._values[_FLAGS] |= _RESUME_FLAG

    def stop_stepping(self) -> None:
        self._values[_FLAGS] &= ~_TRAP_FLAG

    def scratch(self, size: int) -> int:
        return (self.sp - _MARGIN - size) & ~15

    def prepare_syscall(self, instruction: int, number: int, *arguments: int) -> None:
        self.jump(instruction)
        self._values[_EAX] = number
        self._values[: len(arguments)] = [value & _MASK for value in arguments]

    def prepare_call(self, function: int, return_address: int, memory: Memory) -> None:
        sp = self.scratch(0) - 4
        memory.write(sp, return_address.to_bytes(4, "little"))
        self.jump(function)
        self.set("esp", sp)
        self._values[_FLAGS] &= ~(_DIRECTION_FLAG | _TRAP_FLAG)

    def return_address(self, memory: Memory) -> int:
        return _word(memory, self.sp)

    @property
    def return_sp(self) -> int:
        return self.sp + 4

    def may_have_returned(self, memory: Memory) -> bool:
        return _word(memory, self.sp - 4) == self.pc

    def hide_stepping(self, memory: Memory) -> None:
        # ptrace shows the trap flag only if the program set it itself.
        if not self._values[_FLAGS] & _TRAP_FLAG and (pushed := memory.read(self.sp + 1, 1)):
            memory.write(self.sp + 1, bytes([pushed[0] & ~(_TRAP_FLAG >> 8)]))


def _word(memory: Memory, address: int) -> int:
    return int.from_bytes(memory.read(address, 4), "little")
