"""What the kernel weighs before it allows an attach, and how to give the server more."""

import os
from dataclasses import dataclass
from enum import IntEnum

from ncai_server.linux import procfs

# The kernel fixes the inode numbers of the first namespaces.
_INITIAL = {"pid": 0xEFFFFFFC, "user": 0xEFFFFFFD}


class Capability(IntEnum):
    DAC_OVERRIDE = 1
    KILL = 5
    IPC_LOCK = 14
    SYS_PTRACE = 19
    SYS_ADMIN = 21
    PERFMON = 38
    CHECKPOINT_RESTORE = 40


@dataclass(frozen=True, slots=True)
class Rights:
    uids: tuple[int, ...]
    """Real, effective and saved."""
    gids: tuple[int, ...]
    effective: int
    permitted: int
    filtered: bool
    """By seccomp."""

    @classmethod
    def of(cls, tid: int) -> "Rights":
        fields = procfs.status_fields(tid)
        return cls(
            uids=tuple(map(int, fields[b"Uid"][:3])),
            gids=tuple(map(int, fields[b"Gid"][:3])),
            effective=int(fields[b"CapEff"][0], 16),
            permitted=int(fields[b"CapPrm"][0], 16),
            filtered=fields.get(b"Seccomp", [b"0"]) != [b"0"],
        )

    def has(self, capability: Capability) -> bool:
        return bool(self.effective >> capability & 1)


def ours() -> Rights:
    return Rights.of(os.getpid())


def grant(capability: Capability) -> str:
    """The remedy for a missing capability, as a clause."""
    name = capability.name
    # For a user other than root, Docker and Kubernetes add it only to the bounding set.
    docker, kubernetes = (" --user 0", " and runAsUser: 0") if os.geteuid() else ("", "")
    return (
        f"run the server {'as root ' if os.geteuid() else ''}with CAP_{name}"
        f" (Docker, podman: --cap-add {name}{docker};"
        f" Kubernetes: securityContext.capabilities.add: [{name}]{kubernetes})"
    )


def in_nested_namespace(kind: str) -> bool:
    """Whether our `pid` or `user` namespace is not the machine's first."""
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino != _INITIAL[kind]
    except FileNotFoundError:
        return False


def yama_scope() -> int | None:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read())
    except OSError:
        return None
