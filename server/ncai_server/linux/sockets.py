"""Another process's sockets."""

import ctypes
import os
import socket
import struct

from ncai_server.linux import syscalls
from ncai_server.linux.libc import checked, libc

_TIMEVAL = struct.Struct("qq")


def timeout_of(pid: int, descriptor: int, sending: bool) -> float | None:
    """Raises OSError if it is no socket, or the kernel (before 5.6) cannot lend it."""
    process = os.pidfd_open(pid)
    try:
        own = checked(
            libc.syscall(syscalls.number("pidfd_getfd"), process, descriptor & 0x7FFFFFFF, 0)
        )
    finally:
        os.close(process)
    try:
        value, size = ctypes.create_string_buffer(_TIMEVAL.size), ctypes.c_uint(_TIMEVAL.size)
        option = socket.SO_SNDTIMEO if sending else socket.SO_RCVTIMEO
        checked(libc.getsockopt(own, socket.SOL_SOCKET, option, value, ctypes.byref(size)))
    finally:
        os.close(own)
    seconds, microseconds = _TIMEVAL.unpack(value.raw)
    return float(seconds + microseconds / 1e6) or None
