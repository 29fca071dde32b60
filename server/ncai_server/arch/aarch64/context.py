"""The integer registers, as the kernel's `user_pt_regs` holds them, and the system call."""

import errno
import struct
from collections.abc import Sequence
from typing import Self

from ncai_server.arch.machine import RESTART_ERRORS, Memory
from ncai_server.arch.quirks import RewoundContext
from ncai_server.arch.registers import Register

_NAMES = [*(f"x{n}" for n in range(31)), "sp", "pc", "pstate"]
_INDEX = {name: index for index, name in enumerate(_NAMES)}
_X0, _X7, _X8, _LR, _SP, _PC, _PSTATE = 0, 7, 8, 30, 31, 32, 33
_LAYOUT = struct.Struct(f"<{len(_NAMES)}Q")
# What we know of the call follows the kernel's part, which is all that ptrace takes of a write.
_CALL = struct.Struct("<qQq?7x")

_MASK = (1 << 64) - 1
_STEPPING, _BRANCH_TYPE = 1 << 21, 3 << 10
_SYSCALL_SIZE = 4
# The ABI has no red zone, but Go keeps a frame pointer just below the stack pointer.
_SPARED = 128
# No kernel puts a signature in these bits.
_NEVER_SIGNED = (1 << 36) - 1


class Arm64Context(RewoundContext):
    number_note = 0x404

    def __init__(self, raw: bytes) -> None:
        self._values: list[int] = list(_LAYOUT.unpack_from(raw))
        self._values[_PSTATE] &= ~_STEPPING
        known = _CALL.unpack_from(raw, _LAYOUT.size) if len(raw) > _LAYOUT.size else (-1, 0, 0, 0)
        self._number: int = known[0]
        self._first: int = known[1]
        self._error: int = known[2]
        """Unless zero, it is the result, and x0 still has the first argument."""
        self._lacks_x7 = bool(known[3])

    def pack(self) -> bytes:
        call = _CALL.pack(self._number, self._first, self._error, self._lacks_x7)
        return _LAYOUT.pack(*self._values) + call

    def holds(self, register: Register) -> bool:
        return register.name in _INDEX

    def get(self, name: str) -> int:
        return self._values[_INDEX[name]]

    def set(self, name: str, value: int) -> None:
        if name != "pc":
            self._values[_INDEX[name]] = value
            if self._error:
                self._first = self._values[_X0]
        elif value != self.pc:
            self.jump(value)

    @property
    def pc(self) -> int:
        return self._values[_PC]

    @property
    def sp(self) -> int:
        return self._values[_SP]

    def set_pc(self, pc: int) -> None:
        self._values[_PC] = pc

    def jump(self, pc: int) -> None:
        self._values[_PC] = pc
        # Otherwise branch protection would want a landing pad there.
        self._values[_PSTATE] &= ~_BRANCH_TYPE
        self.set_syscall(None)
        self.passes = False

    @property
    def syscall(self) -> int | None:
        return None if self._number < 0 else self._number

    def set_syscall(self, number: int | None) -> None:
        self._number = -1 if number is None else number
        if number is None:
            self._error = 0

    @property
    def syscall_arguments(self) -> Sequence[int]:
        return [self._values[_X0] if self._number < 0 else self._first, *self._values[1:6]]

    @property
    def arguments(self) -> Sequence[int]:
        return self._values[:8]

    @property
    def result(self) -> int:
        value = self._values[_X0]
        return -self._error or value - (value >> 63 << 64)

    def set_result(self, value: int) -> None:
        if self._number >= 0 and -value in RESTART_ERRORS:
            self._error, self._values[_X0] = -value, self._first
        else:
            self._error, self._values[_X0] = 0, value & _MASK

    def pass_hardware_breakpoint(self) -> None:
        self.passes = True

    def stop_stepping(self) -> None:
        """The kernel alone decides that bit."""

    def scratch(self, size: int) -> int:
        return (self.sp - _SPARED - size) & ~15

    def prepare_syscall(self, instruction: int, number: int, *arguments: int) -> None:
        self.jump(instruction)
        self._values[_X8] = number
        self._values[: len(arguments)] = arguments

    def prepare_call(self, function: int, return_address: int, memory: Memory) -> None:
        self.jump(function)
        self._values[_SP], self._values[_LR] = self.scratch(0), return_address
        # An IFUNC resolver takes the CPU's features here. With none, it picks plain code.
        self._values[:2] = 0, 0

    def return_address(self, memory: Memory) -> int:
        return self._values[_LR]

    @property
    def return_sp(self) -> int:
        return self.sp

    def may_have_returned(self, memory: Memory) -> bool:
        # `retaa` leaves the signature in the register.
        return not (self._values[_LR] ^ self.pc) & _NEVER_SIGNED

    def hide_stepping(self, memory: Memory) -> None:
        """No instruction can see it."""

    @property
    def requested(self) -> int:
        return self._values[_X8] & 0x7FFF_FFFF

    @property
    def under_way(self) -> bool:
        return self._error == errno.ENOSYS

    def enter(self, number: int, at_entry: bool) -> None:
        self._number, self._first, self._error = number, self._values[_X0], errno.ENOSYS
        # There the kernel uses x7 to tell an entry from an exit.
        self._lacks_x7 = at_entry

    def leave(self, number: int, first_argument: int) -> None:
        self._number, self._first, self._error = number, first_argument, 0

    def unrewind(self, number: int, error: int) -> None:
        self._number, self._first, self._error = number, self._values[_X0], error
        self._values[_PC] += _SYSCALL_SIZE

    def adopt(self, earlier: Self) -> None:
        self._number, self._first, self._error = earlier._number, earlier._first, earlier._error
        self._lacks_x7 = earlier._lacks_x7
        self._values[_PC], self._values[_X8] = earlier.pc, earlier._values[_X8]

    @property
    def is_partial(self) -> bool:
        return self._lacks_x7

    def complete(self, current: Self) -> None:
        self._values[_X7], self._lacks_x7 = current._values[_X7], False

    def for_kernel(self, restart_number: int | None) -> bytes:
        values = list(self._values)
        if self.restarting:
            values[_PC] -= _SYSCALL_SIZE
            values[_X8] = self._number if restart_number is None else restart_number
        return _LAYOUT.pack(*values)

    def matches(self, raw: bytes) -> bool:
        return list(_LAYOUT.unpack_from(raw)[:_PSTATE]) == self._values[:_PSTATE]
