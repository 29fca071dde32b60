"""Who a process is and what it may do, read from another process and taken on by this one."""

import contextlib
import ctypes
import os
import struct
from dataclasses import dataclass

from ncai_server.linux import syscalls
from ncai_server.linux.libc import checked, libc

_SET_DUMPABLE, _SET_KEEPCAPS, _CAPBSET_READ, _CAPBSET_DROP = 4, 8, 23, 24
_SET_NO_NEW_PRIVS, _CAP_AMBIENT = 38, 47
_AMBIENT_RAISE, _AMBIENT_CLEAR_ALL = 2, 4
_CAPABILITY_VERSION_3 = 0x20080522
_JOIN_SESSION_KEYRING = 1


@dataclass(frozen=True, slots=True)
class IdMap:
    """A `uid_map` or `gid_map`, read from outside its namespace."""

    text: bytes | None
    """None if the namespace is our own."""

    def inside(self, outer: int) -> int:
        if self.text is None:
            return outer
        for line in self.text.splitlines():
            first_inner, first_outer, count = map(int, line.split())
            if first_outer <= outer < first_outer + count:
                return first_inner + outer - first_outer
        raise PermissionError(1, f"id {outer} has no mapping")


@dataclass(frozen=True, slots=True)
class Credentials:
    """Ids are as we see them: real, effective and saved."""

    uids: tuple[int, ...]
    gids: tuple[int, ...]
    groups: frozenset[int]
    effective: int
    permitted: int
    inheritable: int
    bounding: int
    ambient: int
    no_new_privileges: bool
    umask: int

    @classmethod
    def parse(cls, status: bytes) -> "Credentials":
        lines = (line.partition(b":") for line in status.split(b"\n"))
        fields = {key: value.split() for key, _, value in lines}
        return cls(
            uids=tuple(map(int, fields[b"Uid"][:3])),
            gids=tuple(map(int, fields[b"Gid"][:3])),
            groups=frozenset(map(int, fields[b"Groups"])),
            effective=int(fields[b"CapEff"][0], 16),
            permitted=int(fields[b"CapPrm"][0], 16),
            inheritable=int(fields[b"CapInh"][0], 16),
            bounding=int(fields[b"CapBnd"][0], 16),
            ambient=int(fields[b"CapAmb"][0], 16),
            no_new_privileges=fields.get(b"NoNewPrivs") == [b"1"],
            umask=int(fields.get(b"Umask", [b"022"])[0], 8),
        )

    def take_groups_outside(self) -> bool:
        """A user namespace may forbid this, or lack a name for a group; root can do it first."""
        if frozenset(os.getgroups()) != self.groups:
            try:
                os.setgroups(sorted(self.groups))
            except PermissionError:
                return False
        return True

    def assume(self, users: IdMap, groups: IdMap, has_groups: bool) -> None:
        """There is no way back."""
        if not has_groups:
            os.setgroups([groups.inside(gid) for gid in self.groups])
        for capability in _members(~self.bounding):
            if _prctl(_CAPBSET_READ, capability) == 1:
                checked(_prctl(_CAPBSET_DROP, capability))
        checked(_prctl(_SET_KEEPCAPS, 1))
        os.setresgid(*map(groups.inside, self.gids))
        os.setresuid(*map(users.inside, self.uids))
        # Possessing the server's keyring would give its keys to any user. Keyrings may be absent.
        with contextlib.suppress(OSError):
            checked(libc.syscall(syscalls.number("keyctl"), _JOIN_SESSION_KEYRING, None))
        sets = (self.effective, self.permitted, self.inheritable)
        halves = [each >> shift & 0xFFFFFFFF for shift in (0, 32) for each in sets]
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
        checked(libc.capset(header, struct.pack("6I", *halves)))
        checked(_prctl(_CAP_AMBIENT, _AMBIENT_CLEAR_ALL))
        for capability in _members(self.ambient):
            checked(_prctl(_CAP_AMBIENT, _AMBIENT_RAISE, capability))
        if self.no_new_privileges:
            checked(_prctl(_SET_NO_NEW_PRIVS, 1))
        os.umask(self.umask)


def hide() -> None:
    """Until an exec, nobody of the same user may trace this process or open its files in /proc."""
    checked(_prctl(_SET_DUMPABLE, 0))


def _members(mask: int) -> list[int]:
    return [bit for bit in range(64) if mask >> bit & 1]


def _prctl(option: int, first: int, second: int = 0) -> int:
    result: int = libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0)))
    return result
