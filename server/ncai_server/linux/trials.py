"""Asks the kernel what it would allow. Rules can be read, but filters and security modules not."""

import errno
import os
import threading
import time
from collections.abc import Callable

from ncai_server.linux import memory, ptrace, rights
from ncai_server.linux.libc import checked, libc

_ADDR_NO_RANDOMIZE = 0x0040000


def seccomp_forbids_ptrace() -> bool:
    # There is never a task 0, so a call that gets past the filter is ESRCH.
    return _filtered(lambda: ptrace.seize(0))


def seccomp_forbids_vectors() -> bool:
    return _filtered(lambda: memory.require_vectors(os.getpid()))


def seccomp_forbids_fixed_addresses() -> bool:
    return _filtered(lambda: checked(libc.personality(_ADDR_NO_RANDOMIZE)))


def _filtered(call: Callable[[], object]) -> bool:
    """In a child, since a filter may kill whoever tries."""
    if not rights.ours().filtered:
        return False
    if not (child := os.fork()):
        refused = False
        try:
            call()
        except OSError as error:
            refused = error.errno != errno.ESRCH
        finally:
            os._exit(refused)
    return os.waitpid(child, 0)[1] != 0


def may_access(tid: int) -> bool:
    """Whether users, capabilities, Yama and security modules all allow an attach."""
    try:
        memory.ProcessMemory(tid).close()
    except PermissionError:
        try:
            memory.require_vectors(tid)
        except PermissionError:
            return False
    return True


def may_seize(tid: int) -> bool:
    """A seize stops nothing. A detach needs a stop, but the end of the tracing thread does not."""
    failures: list[OSError] = []

    def seize() -> None:
        try:
            ptrace.seize_quietly(tid)
        except OSError as error:
            failures.append(error)

    thread = threading.Thread(target=seize)
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        time.sleep(0.0005)
    if failures and not isinstance(failures[0], PermissionError):
        raise failures[0]
    return not failures


def may_signal(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return False
    return True
