"""Tells the signals that .NET raises for itself from those that it dies of.

It asks nothing of the data-access library: a service may raise thousands a second, and must run
on whatever has become of that. A crash that is taken for an exception ends in SIGABRT, which is
reported.
"""

from collections.abc import Callable, Iterable
from signal import SIGBUS, SIGFPE, SIGILL, SIGSEGV

from ncai_server.linux.signals import SignalInfo

HANDLED = frozenset({SIGSEGV, SIGBUS, SIGFPE, SIGILL})

_GLIBC_SIGRTMIN, _MUSL_SIGRTMIN = 34, 35
_SI_TKILL = -6
_NULL_AREA = 4096


def activation(mapped: Iterable[bytes]) -> int:
    """The signal that has a thread stop for a collection, in a process that has mapped those."""
    return _MUSL_SIGRTMIN if any(b"/ld-musl-" in path for path in mapped) else _GLIBC_SIGRTMIN


def is_activation(info: SignalInfo, number: int, inner_pid: int) -> bool:
    return info.number == number and info.code == _SI_TKILL and info.sender == inner_pid


def is_exception(
    info: SignalInfo, pc: int, caller: int | None, is_managed: Callable[[int], bool]
) -> bool:
    """Of a fault. If that is in the runtime's library, `caller` is the word on top of the stack."""
    # The kernel gives no address for one that is not canonical, and .NET takes that for null.
    is_null = info.number == SIGSEGV and (info.fault_address or 0) < _NULL_AREA
    if caller is not None:
        # Write barriers and the like make no frame, and their faults count as their callers'.
        return is_null and is_managed(caller)
    return (is_null or info.number == SIGFPE) and is_managed(pc)
