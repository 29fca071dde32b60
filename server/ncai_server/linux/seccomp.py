"""Whether a thread's seccomp filters would let it make a system call of ours."""

import operator
import os
import struct
from collections.abc import Callable, Sequence

from ncai_server.linux import procfs, ptrace

_INSTRUCTION = struct.Struct("HBBI")
_MASK = 0xFFFFFFFF
_ALLOW, _LOG, _ACTION = 0x7FFF0000, 0x7FFC0000, 0xFFFF0000
_AUDIT_64_BIT_LITTLE = 0xC0000000

# Classic BPF, as far as the kernel accepts it in a filter.
_LD, _LDX, _ST, _STX, _ALU, _JMP, _RET = range(7)
_ABSOLUTE, _MEMORY, _LENGTH = 0x20, 0x60, 0x80
_NEGATE, _FROM_X, _RETURN_A, _TO_A = 0x80, 0x08, 0x10, 0x80
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x00: operator.add,
    0x10: operator.sub,
    0x20: operator.mul,
    0x30: operator.floordiv,
    0x40: operator.or_,
    0x50: operator.and_,
    0x60: lambda a, b: a << b % 32,
    0x70: lambda a, b: a >> b % 32,
    _NEGATE: lambda a, _: -a,
    0xA0: operator.xor,
}
_TESTS: dict[int, Callable[[int, int], object]] = {
    0x10: operator.eq,
    0x20: operator.gt,
    0x30: operator.ge,
    0x40: operator.and_,
}


def allows(tid: int, number: int, after: int, arguments: Sequence[int]) -> bool:
    """The thread must be stopped. `after` is the address that follows the call's instruction.

    Reading filters takes CAP_SYS_ADMIN. Without it, only a thread with no more of them than the
    server is trusted: they are then a container's, which allow whatever a C library does.
    """
    count = procfs.status(tid).seccomp_filters
    if not count:
        return True
    try:
        filters = [ptrace.seccomp_filter(tid, index) for index in range(count)]
        with open(f"/proc/{tid}/exe", "rb", buffering=0) as program:
            machine = int.from_bytes(program.read(20)[18:], "little")
    except OSError:
        return count <= procfs.status(os.getpid()).seccomp_filters
    words = (each % (1 << 64) for each in arguments)
    data = struct.pack("iI7Q", number, _AUDIT_64_BIT_LITTLE | machine, after, *words)
    return all(_verdict(each, data) & _ACTION in (_ALLOW, _LOG) for each in filters)


def _verdict(code: bytes, data: bytes) -> int:
    program = list(_INSTRUCTION.iter_unpack(code))
    a = x = at = 0
    scratch = [0] * 16
    while True:
        opcode, if_true, if_false, k = program[at]
        at += 1
        kind, operation, operand = opcode & 7, opcode & 0xF0, x if opcode & _FROM_X else k
        if kind in (_LD, _LDX):
            if operation == _ABSOLUTE:
                k = struct.unpack_from("I", data, k)[0]
            elif operation in (_MEMORY, _LENGTH):
                k = scratch[k] if operation == _MEMORY else len(data)
            a, x = (k, x) if kind == _LD else (a, k)
        elif kind in (_ST, _STX):
            scratch[k] = a if kind == _ST else x
        elif kind == _ALU:
            try:
                a = _ARITHMETIC[operation](a, operand) & _MASK
            except (KeyError, ZeroDivisionError):
                return 0
        elif kind == _JMP:
            test = _TESTS.get(operation)
            at += (if_true if test(a, operand) else if_false) if test else k
        elif kind == _RET:
            return a if opcode & _RETURN_A else k
        else:
            a, x = (x, x) if opcode & _TO_A else (a, a)
