"""The seccomp filter of the sandbox, for x86-64.

No call that it allows takes a path, an address on a network or another process's id, so none
depends on who the caller is.
"""

import errno
import struct

_INSTRUCTION = struct.Struct("HBBI")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16  # In a seccomp_data.
_X86_64 = 0xC000003E
_KILL, _TRAP, _ERRNO, _ALLOW = 0x80000000, 0x30000, 0x50000, 0x7FFF0000

_READ, _WRITE, _CLOSE, _FSTAT, _PREAD, _SCHED_GETAFFINITY = 0, 1, 3, 5, 17, 204
_WHATEVER_THE_ARGUMENTS = {
    9: _ALLOW,  # mmap
    10: _ALLOW,  # mprotect
    11: _ALLOW,  # munmap
    12: _ALLOW,  # brk
    15: _ALLOW,  # rt_sigreturn
    25: _ALLOW,  # mremap
    39: _ALLOW,  # getpid
    186: _ALLOW,  # gettid
    231: _ALLOW,  # exit_group
    # futex does nothing, successfully: there is no other thread, and glibc aborts on an error.
    202: _ERRNO,
    # The sandbox imitates these.
    257: _TRAP,  # openat
    262: _TRAP,  # newfstatat
    293: _TRAP,  # pipe2
}


def program(socket: int, library: int) -> bytes:
    """The socket cannot be closed, so the tracer can tell by it whether the process lives."""
    by_first_argument = [
        (_READ, socket),
        (_WRITE, socket),
        *((number, library) for number in (_READ, _PREAD, _FSTAT, _CLOSE)),
        (_SCHED_GETAFFINITY, 0),
    ]
    # The numbers of i386 mean other calls. Those of x32 have a bit set, and so match nothing.
    code = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _KILL)]
    for number, first in by_first_argument:
        # The kernel too looks only at the low half of a descriptor or a pid.
        code += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, 3, number)]
        code += [(_LOAD, 0, 0, _ARGUMENTS), (_IF_EQUAL, 0, 1, first), (_RETURN, 0, 0, _ALLOW)]
    code.append((_LOAD, 0, 0, _NUMBER))
    for number, verdict in _WHATEVER_THE_ARGUMENTS.items():
        code += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, verdict)]
    code.append((_RETURN, 0, 0, _ERRNO | errno.EPERM))
    return b"".join(_INSTRUCTION.pack(*each) for each in code)
