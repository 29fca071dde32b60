"""Signal numbers, names and siginfo."""

import ctypes
import os
import re
import signal
import struct
import sys
from typing import NamedTuple, Self

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux.libc import checked, libc

NUMBERS = range(1, 65)
FIRST_REAL_TIME = 32
SI_KERNEL = 0x80

FAULTS = frozenset({signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP})
"""Raised by an instruction, with an address."""

CRASHES = FAULTS | {signal.SIGABRT, signal.SIGSYS}

# As glibc numbers them, keeping 32 and 33 for itself.
_RTMIN, _RTMAX = 34, 64
_SI_TIMER, _SI_SIGIO = -2, -5


def bit(number: int) -> int:
    return 1 << (number - 1)


SYNCHRONOUS_MASK = sum(bit(number) for number in FAULTS | {signal.SIGSYS})
"""Blocking one of these does not hold it back: the kernel resets its handler and delivers it."""

ASYNCHRONOUS_MASK = (1 << 64) - 1 - SYNCHRONOUS_MASK


class SignalInfo(NamedTuple):
    number: int
    code: int
    raw: bytes

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        number, _, code = struct.unpack_from("iii", raw)
        return cls(number, code, raw)

    @property
    def sender(self) -> int | None:
        sent = self.code <= 0 and self.code not in (_SI_TIMER, _SI_SIGIO)
        has_pid = sent or self.number == signal.SIGCHLD
        return struct.unpack_from("i", self.raw, 16)[0] if has_pid else None

    @property
    def fault_address(self) -> int | None:
        faulted = self.number in FAULTS and 0 < self.code < SI_KERNEL
        return struct.unpack_from("Q", self.raw, 16)[0] if faulted else None

    def with_fault_address(self, address: int) -> Self:
        return self._replace(raw=self.raw[:16] + struct.pack("Q", address) + self.raw[24:])


def code_of(raw: bytes) -> int:
    return int.from_bytes(raw[8:12], sys.byteorder, signed=True)


def name(number: int) -> str:
    if number < FIRST_REAL_TIME:
        return signal.Signals(number).name
    if number < _RTMIN:
        return f"SIG{number}"
    if number == _RTMAX:
        return "SIGRTMAX"
    return "SIGRTMIN" if number == _RTMIN else f"SIGRTMIN+{number - _RTMIN}"


def parse(given: int | str) -> int:
    """The number of a signal given as a number or as `SIGUSR1`, `usr1`, `SIGRTMIN+2` or `SIG34`."""
    number: int | None = given if isinstance(given, int) else _parse_name(given)
    if number is None or number not in NUMBERS:
        raise RpcError(Code.ILLEGAL_ARGUMENT, f"{given!r} is no signal; signal.list names them")
    return number


def _parse_name(given: str) -> int | None:
    text = given.upper().removeprefix("SIG")
    if match := re.fullmatch(r"RTMIN(\+\d\d?)?|RTMAX(-\d\d?)?", text):
        return (_RTMIN if "MIN" in text else _RTMAX) + int(match[1] or match[2] or 0)
    if re.fullmatch(r"[0-9]{1,2}", text):
        return int(text)
    known = signal.Signals.__members__.get(f"SIG{text}")
    return None if known is None else known.value


def send_to_thread(pid: int, tid: int, number: int) -> None:
    checked(libc.tgkill(pid, tid, number))


def child_descriptor() -> int:
    """Blocks SIGCHLD, and returns a descriptor that is readable while one is pending."""
    # An ignored SIGCHLD, which is inherited, is not sent for stops at all.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    mask = ctypes.create_string_buffer(struct.pack("Q", bit(signal.SIGCHLD)), 128)
    return checked(libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC))
