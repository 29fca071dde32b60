"""Control groups: which container a process is in, as the engines spell that in their paths."""

import re
from collections.abc import Iterator

from ncai_server.linux import procfs

_CONTAINER = re.compile(
    rb"""(?:
        (?:docker|libpod|libpod-payload|crio|cri-containerd|nerdctl)-  # Never `libpod-conmon-`.
        | .+:(?:cri-containerd|docker|nerdctl):  # A systemd name, taken literally by cgroupfs.
    )?
    ([0-9a-f]{64})(?:\.scope)?""",
    re.VERBOSE,
)


def memberships(listing: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The controllers, empty for version 2, and the path of each line of /proc/PID/cgroup."""
    for line in listing.splitlines():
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
