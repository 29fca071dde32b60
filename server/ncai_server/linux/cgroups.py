"""Control groups: which container a process is in, as the engines spell that in their paths."""

import contextlib
import os
import re
from collections.abc import Iterator

from ncai_server.linux import procfs
from ncai_server.text import decode

_CONTAINER = re.compile(
    rb"""(?:
        (?:docker|libpod|libpod-payload|crio|cri-containerd|nerdctl)-  # Never `libpod-conmon-`.
        | .+:(?:cri-containerd|docker|nerdctl):  # A systemd name, taken literally by cgroupfs.
    )?
    ([0-9a-f]{64})(?:\.scope)?""",
    re.VERBOSE,
)
_FROZEN = {b"freezer": (b"/freezer.state", b"FROZEN"), b"": (b"/cgroup.events", b"frozen 1")}


def memberships(listing: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The controllers, empty for version 2, and the path of each line of /proc/PID/cgroup."""
    for line in filter(None, listing.split(b"\n")):
        _, controllers, path = line.split(b":", 2)
        yield controllers, path


def container_in(listing: bytes) -> str | None:
    """Of nested containers, the innermost. A container may have groups of its own below it."""
    for _, path in memberships(listing):
        parts = path.split(b"/")
        for index in range(len(parts) - 1, 0, -1):
            # Podman names a pod's group by a bare id too, and keeps its monitors there.
            if (match := _CONTAINER.fullmatch(parts[index])) and parts[index + 1 :] != [b"conmon"]:
                return match[1].decode()
    return None


def container_of(pid: int) -> str | None:
    return container_in(procfs.read(pid, "cgroup"))


def folders(listing: bytes) -> list[bytes]:
    """Where the groups of a listing are mounted, but for those that we are in ourselves.

    Raises LookupError, with the path of one that no mount of ours reaches.
    """
    ours = set(memberships(procfs.read(os.getpid(), "cgroup")))
    return [_folder(*membership) for membership in memberships(listing) if membership not in ours]


def is_frozen(pid: int) -> bool:
    """False if we cannot tell."""
    with contextlib.suppress(ProcessLookupError):
        for controllers, path in memberships(procfs.read(pid, "cgroup")):
            if controllers in _FROZEN:
                name, mark = _FROZEN[controllers]
                with (
                    contextlib.suppress(LookupError, OSError),
                    open(_folder(controllers, path) + name, "rb") as file,
                ):
                    if mark in file.read():
                        return True
    return False


def _folder(controllers: bytes, path: bytes) -> bytes:
    for options, root, point in _mounts():
        if options.issuperset(controllers.split(b",")) and (rest := _below(root, path)) is not None:
            return point + b"/" + rest
    raise LookupError(decode(path))


def _mounts() -> Iterator[tuple[set[bytes], bytes, bytes]]:
    """The controllers, the group at the top, and the mount point."""
    for line in procfs.read(os.getpid(), "mountinfo").split(b"\n")[:-1]:
        before, _, after = line.partition(b" - ")
        kind, _, options = after.split(b" ")[:3]
        if kind in (b"cgroup", b"cgroup2"):
            root, point = map(_unescape, before.split(b" ")[3:5])
            yield set(options.split(b",")) if kind == b"cgroup" else {b""}, root, point


def _unescape(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)


def _below(root: bytes, path: bytes) -> bytes | None:
    """Both start with `/..` where they lie outside our cgroup namespace."""
    top = root.rstrip(b"/") + b"/"
    rest = path[len(top) :]
    return rest if (path + b"/").startswith(top) and b".." not in rest.split(b"/") else None
