"""Whether another process could read a file that we have opened, going by owners and modes."""

import os
import posixpath
from pathlib import Path

from ncai_server.linux.roots import Root

_READ, _SEARCH = 4, 1
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1, 2


def could_read(tid: int, descriptor: int) -> bool:
    """Access that only an ACL, or a capability in another user namespace, gives is not counted."""
    lines = Path(f"/proc/{tid}/status").read_bytes().split(b"\n")
    fields = {name: value.split() for name, _, value in (line.partition(b":") for line in lines)}
    overrides = int(fields[b"CapEff"][0], 16) & (1 << _CAP_DAC_OVERRIDE | 1 << _CAP_DAC_READ_SEARCH)
    if overrides and os.path.samefile(f"/proc/{tid}/ns/user", "/proc/self/ns/user"):
        return True
    user = int(fields[b"Uid"][-1])
    groups = {int(group) for group in (fields[b"Gid"][-1], *fields[b"Groups"])}
    return _is_open_to(user, groups, tid, descriptor)


def user_could_read(user: int, group: int, descriptor: int) -> bool:
    """For a file in our own root."""
    return _is_open_to(user, {group}, os.getpid(), descriptor)


def _is_open_to(user: int, groups: set[int], tid: int, descriptor: int) -> bool:
    def allows(facts: os.stat_result, access: int) -> bool:
        shift = 6 if facts.st_uid == user else 3 if facts.st_gid in groups else 0
        return bool(facts.st_mode >> shift & access)

    path = Root.of(tid).real_path(descriptor)
    if path is None or not allows(os.fstat(descriptor), _READ):
        return False
    while path != b"/":
        path = posixpath.dirname(path)
        if not allows(os.stat(b"/proc/%d/root" % tid + path), _SEARCH):
            return False
    return True
