"""ptrace(2) requests. A failure is an OSError: ProcessLookupError if the thread was killed.

python-ptrace makes the call, but for the few requests that every stop needs. Its own debugger
classes are not used: they attach with SIGSTOP, miss existing threads and poll.
"""

import ctypes
import os
import struct
import warnings
from enum import IntEnum

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from ptrace.binding.func import ptrace as _ptrace
    from ptrace.binding.linux_struct import iovec_struct
    from ptrace.error import PtraceError

_PEEKDATA, _PEEKUSER, _POKEDATA, _POKEUSER, _KILL, _DETACH = 2, 3, 5, 6, 8, 17
_SETOPTIONS, _GETEVENTMSG, _GETSIGINFO, _SETSIGINFO, _GETREGSET, _SETREGSET = range(0x4200, 0x4206)
_SEIZE, _INTERRUPT, _LISTEN, _PEEKSIGINFO, _GETSIGMASK, _SETSIGMASK = range(0x4206, 0x420C)
_GET_SYSCALL_INFO = 0x420E
_SECCOMP_GET_FILTER = 0x420C

NT_PRSTATUS = 1
SIGINFO_SIZE = 128

# TRACESYSGOOD, and an event for each of fork, vfork, clone, exec, vfork-done and exit.
_OPTIONS = 0x7F
_TRACEEXIT = 0x40


class Run(IntEnum):
    """How far a resumed thread goes."""

    FREELY = 7
    ONE_INSTRUCTION = 9
    TO_SYSCALL = 24


class Event(IntEnum):
    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    VFORK_DONE = 5
    EXIT = 6
    STOP = 128


# Only the tracer's main thread may call ptrace, so one buffer serves every request. The largest
# register set is XSAVE with AMX, at 11 KiB.
_buffer = ctypes.create_string_buffer(64 << 10)
_view = memoryview(_buffer).cast("B")
_address = ctypes.addressof(_buffer)
_vector = iovec_struct(_address, 0)
_vector_address = ctypes.addressof(_vector)
_U64 = struct.Struct("Q")
_SYSCALL_INFO = struct.Struct("32x6Q")
_SECCOMP_STOP = struct.pack("iii", 5, 0, 7 << 8 | 5).ljust(SIGINFO_SIZE, b"\0")
_SIGNAL_CODE = struct.Struct("8xi")

# With its arguments converted beforehand, and the GIL kept, a request takes a third of the time.
# None of those that go this way blocks.
_bare = ctypes.PyDLL(None, use_errno=True).ptrace
_bare.restype = ctypes.c_long
_word = ctypes.c_ulong
_to_buffer, _to_vector = _word(_address), _word(_vector_address)


def _failure() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def _request(request: int, tid: int, address: int = 0, data: int = 0, peek: bool = False) -> int:
    try:
        result: int = _ptrace(request, tid, address, data, peek)
    except PtraceError as error:
        raise OSError(error.errno, os.strerror(error.errno)) from None
    return result


def seize(tid: int, reports_exit: bool = True) -> None:
    _request(_SEIZE, tid, 0, _OPTIONS if reports_exit else _OPTIONS & ~_TRACEEXIT)


def seize_quietly(tid: int) -> None:
    """With no event that would stop it. Unlike the rest, any thread may ask this."""
    _request(_SEIZE, tid)


def report_exit(tid: int) -> None:
    _request(_SETOPTIONS, tid, 0, _OPTIONS)


def interrupt(tid: int) -> None:
    _request(_INTERRUPT, tid)


def listen(tid: int) -> None:
    _request(_LISTEN, tid)


def resume(tid: int, how: Run = Run.FREELY, signal: int = 0) -> None:
    if _bare(how, tid, None, _word(signal) if signal else None):
        raise _failure()


def detach(tid: int, signal: int = 0) -> None:
    _request(_DETACH, tid, 0, signal)


def kill(tid: int) -> None:
    """Needs no right to signal. Only since Linux 5.19 is it sure to kill."""
    _request(_KILL, tid)


def event_message(tid: int) -> int:
    _request(_GETEVENTMSG, tid, 0, _address)
    return int(_U64.unpack_from(_view)[0])


def get_siginfo(tid: int) -> bytes:
    if _bare(_GETSIGINFO, tid, None, _to_buffer):
        raise _failure()
    return _view[:SIGINFO_SIZE].tobytes()


def signal_code(tid: int) -> int:
    """The `si_code` of the signal that it has stopped for."""
    if _bare(_GETSIGINFO, tid, None, _to_buffer):
        raise _failure()
    code: int = _SIGNAL_CODE.unpack_from(_view)[0]
    return code


def set_siginfo(tid: int, info: bytes) -> None:
    _view[:SIGINFO_SIZE] = info
    _request(_SETSIGINFO, tid, 0, _address)


def latest_syscall_arguments(tid: int) -> tuple[int, ...]:
    """With the first as it was passed, which on arm64 no register set has.

    The kernel gives them only at an entry or a seccomp stop, and it goes by the stop's siginfo.
    """
    own = get_siginfo(tid)
    set_siginfo(tid, _SECCOMP_STOP)
    try:
        _request(_GET_SYSCALL_INFO, tid, _SYSCALL_INFO.size, _address)
        return _SYSCALL_INFO.unpack_from(_view)
    finally:
        set_siginfo(tid, own)


def queued_siginfos(tid: int, first: int, most: int) -> list[bytes]:
    """Some of the signals queued for this thread alone, which it has not stopped for yet."""
    assert most * SIGINFO_SIZE <= len(_view)
    arguments = ctypes.create_string_buffer(struct.pack("QIi", first, 0, most))
    count = _request(_PEEKSIGINFO, tid, ctypes.addressof(arguments), _address)
    starts = range(0, count * SIGINFO_SIZE, SIGINFO_SIZE)
    return [_view[start : start + SIGINFO_SIZE].tobytes() for start in starts]


def get_signal_mask(tid: int) -> int:
    _request(_GETSIGMASK, tid, _U64.size, _address)
    return int(_U64.unpack_from(_view)[0])


def set_signal_mask(tid: int, mask: int) -> None:
    _U64.pack_into(_view, 0, mask)
    _request(_SETSIGMASK, tid, _U64.size, _address)


def get_register_set(tid: int, note: int) -> bytes:
    """The whole set, whose size is the kernel's to say."""
    _vector.len = len(_view)
    if _bare(_GETREGSET, tid, _word(note), _to_vector):
        raise _failure()
    return _view[: _vector.len].tobytes()


def set_register_set(tid: int, note: int, data: bytes) -> None:
    _view[: len(data)] = data
    _vector.len = len(data)
    if _bare(_SETREGSET, tid, _word(note), _to_vector):
        raise _failure()


def seccomp_filter(tid: int, index: int) -> bytes:
    """A BPF program, which has at most 4,096 instructions of 8 bytes."""
    return _view[: 8 * _request(_SECCOMP_GET_FILTER, tid, index, _address)].tobytes()


def peek_word(tid: int, address: int) -> bytes:
    return _U64.pack(_request(_PEEKDATA, tid, address, peek=True) % (1 << 64))


def poke_word(tid: int, address: int, word: bytes) -> None:
    _request(_POKEDATA, tid, address, _U64.unpack(word)[0])


def peek_user(tid: int, offset: int) -> int:
    value: int = _bare(_PEEKUSER, tid, _word(offset), None)
    # All ones is either a failure or the word.
    return _request(_PEEKUSER, tid, offset, peek=True) if value == -1 else value % (1 << 64)


def poke_user(tid: int, offset: int, value: int) -> None:
    if _bare(_POKEUSER, tid, _word(offset), _word(value)):
        raise _failure()
