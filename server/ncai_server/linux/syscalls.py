"""The system calls of each CPU, and which of them need care."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.registers import Arch

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from ptrace.syscall import SYSCALL_NAMES

Reader = Callable[[int, int], bytes]

# From 424 on, every CPU has the same numbers. python-ptrace's tables end before them.
_COMMON_FROM = 424
_COMMON = """
    pidfd_send_signal io_uring_setup io_uring_enter io_uring_register open_tree move_mount fsopen
    fsconfig fsmount fspick pidfd_open clone3 close_range openat2 pidfd_getfd faccessat2
    process_madvise epoll_pwait2 mount_setattr quotactl_fd landlock_create_ruleset landlock_add_rule
    landlock_restrict_self memfd_secret process_mrelease futex_waitv set_mempolicy_home_node
"""

# signal(7): these fail with EINTR after any stop, even one that runs no handler. They have done
# nothing by then, so they can be made again. The socket calls do it only under a timeout.
_FAIL_AFTER_A_STOP = """
    epoll_wait epoll_pwait epoll_pwait2 rt_sigtimedwait semop semtimedop io_getevents
    io_uring_enter accept accept4 connect recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg
    read readv write writev
"""
FAIL_AFTER_A_STOP = frozenset(_FAIL_AFTER_A_STOP.split())

TIMED_WAITS = frozenset({"futex", "nanosleep", "clock_nanosleep", "poll"})
"""After a stop the kernel goes on with these as `restart_syscall`, from a note that it keeps."""


class Call(NamedTuple):
    name: str
    kind: str
    """The name that 64-bit CPUs have for it: `futex` for `futex_time64`."""
    arguments: Sequence[int]
    through: str | None = None
    """The call that carries it, as `socketcall` does `connect`."""

    @property
    def names(self) -> frozenset[str]:
        """All that a client may choose it by."""
        return frozenset((self.name, self.kind, self.through or self.name))


class Table:
    def __init__(self, names: Mapping[int, str], word_size: int) -> None:
        self.word_size = word_size
        self._names = {**names, **dict(enumerate(_COMMON.split(), _COMMON_FROM))}
        # The x86-64 table repeats some names from 512 on, for x32. The lowest is the real one.
        self._numbers = {name: n for n, name in sorted(self._names.items(), reverse=True)}

    def name(self, number: int) -> str:
        return self._names.get(number) or f"syscall_{number}"

    def number(self, name: str) -> int:
        """Raises KeyError if there is no such call."""
        return self._numbers[name]

    def kind(self, number: int | None) -> str | None:
        """What code should compare, since some CPUs have several variants of a call."""
        return None if number is None else self._kind_of(self.name(number))

    def knows(self, name: str) -> bool:
        return name in self._numbers or name in map(self._kind_of, self._numbers)

    def require(self, name: str) -> None:
        if not self.knows(name):
            raise RpcError(Code.ILLEGAL_ARGUMENT, f"there is no system call {name!r}")

    def call(self, number: int, arguments: Sequence[int], read: Reader) -> Call:
        """From the argument registers."""
        name = self.name(number)
        return Call(name, self._kind_of(name), arguments)

    def _kind_of(self, name: str) -> str:
        return name


def of(arch: Arch) -> Table:
    return _named(arch.name)


@cache
def _named(cpu: str) -> Table:
    if cpu == "i386":
        table: Table = import_module("ncai_server.linux.syscalls_i386").TABLE
        return table
    return Table(import_module(f"ptrace.syscall.linux.{cpu}").SYSCALL_NAMES, word_size=8)


def number(name: str) -> int:
    """For a call that the server makes itself."""
    if name in (common := _COMMON.split()):
        return _COMMON_FROM + common.index(name)
    return int(min(number for number, own in SYSCALL_NAMES.items() if own == name))
