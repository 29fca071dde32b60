"""The seccomp filter of the sandbox, for x86-64.

No call that it allows takes a path, an address on a network or another process's id, so none
depends on who the caller is.
"""

import errno
import struct

from ncai_server.runtimes.coreclr.dac.sandbox import ARENA, ARENA_SIZE

_INSTRUCTION = struct.Struct("HBBI")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16  # In a seccomp_data.
_X86_64 = 0xC000003E
_KILL, _TRAP, _ERRNO, _ALLOW = 0x80000000, 0x30000, 0x50000, 0x7FFF0000

_READ, _WRITE, _CLOSE, _FSTAT, _PREAD, _SCHED_GETAFFINITY = 0, 1, 3, 5, 17, 204
_MMAP, _MPROTECT, _MUNMAP, _BRK, _MREMAP = 9, 10, 11, 12, 25
_SIGRETURN, _GETPID, _GETTID, _FUTEX, _EXIT_GROUP = 15, 39, 186, 202, 231
_OPENAT, _NEWFSTATAT, _PIPE2 = 257, 262, 293
_PROT_NONE = 0


def program(socket: int, library: int) -> bytes:
    """The socket cannot be closed, so the tracer can tell by it whether the process lives."""
    # The numbers of i386 mean other calls. Those of x32 have a bit set, and so match nothing.
    code = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _KILL)]
    for number in (_READ, _WRITE):
        code += _rule(_ALLOW, number, socket)
    for number in (_READ, _PREAD, _FSTAT, _CLOSE):
        code += _rule(_ALLOW, number, library)
    # The sandbox imitates these.
    code += _rule(_TRAP, _MMAP, 0, ARENA_SIZE, _PROT_NONE)
    code += _rule(_TRAP, _MUNMAP, ARENA, ARENA_SIZE)
    for number in (_OPENAT, _NEWFSTATAT, _PIPE2):
        code += _rule(_TRAP, number)
    for number in (_MMAP, _MPROTECT, _MUNMAP, _BRK, _MREMAP):
        code += _rule(_ALLOW, number)
    for number in (_SIGRETURN, _GETPID, _GETTID, _EXIT_GROUP):
        code += _rule(_ALLOW, number)
    code += _rule(_ALLOW, _SCHED_GETAFFINITY, 0)
    # It does nothing, successfully: there is no other thread, and glibc aborts on an error.
    code += _rule(_ERRNO, _FUTEX)
    code.append((_RETURN, 0, 0, _ERRNO | errno.EPERM))
    return b"".join(_INSTRUCTION.pack(*each) for each in code)


def _rule(verdict: int, number: int, *arguments: int) -> list[tuple[int, int, int, int]]:
    """Of a small argument only the low half counts, as it does for the kernel in a descriptor."""
    tests = [(_NUMBER, number)]
    for n, value in enumerate(arguments):
        tests.append((_ARGUMENTS + 8 * n, value & 0xFFFFFFFF))
        if value >> 32:
            tests.append((_ARGUMENTS + 8 * n + 4, value >> 32))
    code = [(_RETURN, 0, 0, verdict)]
    for offset, value in reversed(tests):
        code = [(_LOAD, 0, 0, offset), (_IF_EQUAL, 0, len(code), value), *code]
    return code
