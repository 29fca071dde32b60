"""Another process's memory, as it is: with our patches in it."""

import ctypes
import errno
import os
from contextlib import suppress

from ncai_server.linux.libc import libc

# /proc/PID/mem copies a page at a time through a kernel buffer, so it loses on large reads.
_BULK = 32 << 10
_OFFSET_LIMIT = 1 << 63

_read_vector, _write_vector = libc.process_vm_readv, libc.process_vm_writev
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_ulong
for _function in (_read_vector, _write_vector):
    _function.restype = ctypes.c_ssize_t
    _function.argtypes = [ctypes.c_int, _POINTER, _COUNT, _POINTER, _COUNT, ctypes.c_ulong]
_Vector = ctypes.c_size_t * 2


def read_vector(tid: int, address: int, buffer: memoryview) -> int:
    """Fills `buffer` as far as the target itself could read. It needs no file, and no stop."""
    if not buffer or not 0 <= address < _OFFSET_LIMIT:
        return 0
    local = _Vector(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer))
    return _moved(_read_vector(tid, local, 1, _Vector(address, len(buffer)), 1, 0))


def write_vector(tid: int, address: int, data: bytes) -> int:
    """Writes as far as the target itself could."""
    local = _Vector(ctypes.cast(ctypes.c_char_p(data), _POINTER).value or 0, len(data))
    return _moved(_write_vector(tid, local, 1, _Vector(address, len(data)), 1, 0))


def require_vectors(tid: int) -> None:
    """Raises PermissionError unless we may use them. The kernel asks what it would of an attach."""
    if not read_vector(tid, 0, memoryview(bytearray(1))) and ctypes.get_errno() != errno.EFAULT:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))


def _moved(count: int) -> int:
    if count < 0 and ctypes.get_errno() == errno.ESRCH:
        raise ProcessLookupError("the task has gone")
    return max(0, count)


class ProcessMemory:
    """Holds /proc/PID/mem open, which outlasts the main thread but not an exec."""

    def __init__(self, tid: int) -> None:
        try:
            self._descriptor = os.open(f"/proc/{tid}/mem", os.O_RDWR | os.O_CLOEXEC)
        except FileNotFoundError:
            raise ProcessLookupError(f"no task {tid}") from None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: as many as are mapped."""
        if address >= _OFFSET_LIMIT - size:
            return b""
        try:
            return os.pread(self._descriptor, size, address)
        except OSError:
            return b""

    def read_into(self, address: int, buffer: memoryview, tid: int) -> int:
        """Fills as much of `buffer` as is mapped. `tid` is any live thread of the process."""
        done = 0
        if len(buffer) >= _BULK:
            with suppress(ProcessLookupError):
                done = read_vector(tid, address, buffer)
        # Unlike process_vm_readv, the file also reads pages that the target itself may not.
        rest = self.read(address + done, len(buffer) - done) if done < len(buffer) else b""
        buffer[done : done + len(rest)] = rest
        return done + len(rest)

    def write(self, address: int, data: bytes) -> int:
        """Writes until a page refuses, and returns how many bytes that was."""
        if address >= _OFFSET_LIMIT - len(data):
            return 0
        try:
            return os.pwrite(self._descriptor, data, address)
        except OSError:
            return 0
