"""Another process's memory, as it is: with our patches in it."""

import ctypes
import os

from ncai_server.linux.libc import libc

# /proc/PID/mem copies a page at a time through a kernel buffer, so it loses on large reads.
_BULK = 32 << 10
_OFFSET_LIMIT = 1 << 63

_read_vector = libc.process_vm_readv
_read_vector.restype = ctypes.c_ssize_t
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_ulong
_read_vector.argtypes = [ctypes.c_int, _POINTER, _COUNT, _POINTER, _COUNT, ctypes.c_ulong]
_Vector = ctypes.c_size_t * 2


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
            local = _Vector(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer))
            done = max(0, _read_vector(tid, local, 1, _Vector(address, len(buffer)), 1, 0))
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
