"""Who a process is, as far as that tells its own files from those that others have left."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from ncai_server.linux import procfs
from ncai_server.linux.roots import Root


class Identity(NamedTuple):
    root: Root
    inner_pid: int
    users: frozenset[int]
    """Those that it is or may have been, and root."""
    began: float | None = None
    """By the clock that dates files."""
    dumped: float | None = None
    """If it is in a core file."""


def identity_of(pid: int, tid: int) -> Identity:
    """`tid` is a thread of it that is alive. Raises OSError."""
    fields = procfs.status_fields(tid)
    users = {0, *map(int, fields[b"Uid"])}
    # A kernel without user namespaces has no such file.
    with suppress(OSError):
        rows = map(bytes.split, procfs.read(tid, "uid_map").splitlines())
        # Read from within the same namespace, the second column would be its parent's ids.
        if os.readlink(f"/proc/{tid}/ns/user") != os.readlink("/proc/self/ns/user"):
            users |= {int(outer) for inner, outer, _ in rows if inner == b"0"}
    boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    began = boot + procfs.start_time(pid) / os.sysconf("SC_CLK_TCK")
    return Identity(Root.of(tid), int(fields.get(b"NStgid", [pid])[-1]), frozenset(users), began)
