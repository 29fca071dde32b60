"""Names of the host's system calls, and which of them need care."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from ptrace.syscall import SYSCALL_NAMES

# From 424 on, every CPU has the same numbers. python-ptrace's tables end before them.
_COMMON_FROM = 424
_COMMON = """
    pidfd_send_signal io_uring_setup io_uring_enter io_uring_register open_tree move_mount fsopen
    fsconfig fsmount fspick pidfd_open clone3 close_range openat2 pidfd_getfd faccessat2
    process_madvise epoll_pwait2 mount_setattr quotactl_fd landlock_create_ruleset landlock_add_rule
    landlock_restrict_self memfd_secret process_mrelease futex_waitv set_mempolicy_home_node
"""

_NAMES: dict[int, str] = SYSCALL_NAMES | dict(enumerate(_COMMON.split(), _COMMON_FROM))
# The x86-64 table repeats some names from 512 on, for x32. The lowest number is the real one.
_NUMBERS = {name: number for number, name in sorted(_NAMES.items(), reverse=True)}

# signal(7): these fail with EINTR after any stop, even one that runs no handler. They have done
# nothing by then, so they can be made again. The socket calls do it only under a timeout.
_FAIL_AFTER_A_STOP = """
    epoll_wait epoll_pwait epoll_pwait2 rt_sigtimedwait semop semtimedop io_getevents
    io_uring_enter accept accept4 connect recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg
    read readv write writev
"""
FAIL_AFTER_A_STOP = frozenset(
    _NUMBERS[name] for name in _FAIL_AFTER_A_STOP.split() if name in _NUMBERS
)


def name(number: int) -> str:
    return _NAMES.get(number) or f"syscall_{number}"


def number(name: str) -> int:
    """Raises KeyError if there is no such call."""
    return _NUMBERS[name]
