"""Which processes a server may attach to.

A rule rests on what a process cannot choose for itself, so none looks at a name or at arguments.
"""

import os
import pwd
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ncai_server.linux import procfs

_FORMS = "pid:PID, tree:PID, user:USER, exe:PATH or none"


@dataclass(frozen=True, slots=True)
class _Process:
    pid: int
    started: int
    """A later process that is given the same pid is another one."""


@dataclass(frozen=True, slots=True)
class Reach:
    processes: frozenset[_Process]
    trees: frozenset[_Process]
    users: frozenset[int]
    executables: tuple[str, ...]

    @classmethod
    def parse(cls, rules: Sequence[str]) -> "Reach":
        """Raises ValueError, with a message fit to show."""
        values: dict[str, list[str]] = {"pid": [], "tree": [], "user": [], "exe": []}
        for rule in rules:
            kind, _, value = rule.partition(":")
            if kind in values and value:
                values[kind].append(value)
            elif rule != "none":
                raise ValueError(f"bad rule {rule!r}: expected {_FORMS}")
        return cls(
            frozenset(map(_living, values["pid"])),
            frozenset(map(_living, values["tree"])),
            frozenset(map(_uid, values["user"])),
            tuple(map(_executable, values["exe"])),
        )

    def covers(self, pid: int, *, with_children: bool = False) -> bool:
        """A child may run any program, and as another user, so only a tree covers children."""
        try:
            if self.trees and not self.trees.isdisjoint(_lineage(pid)):
                return True
            return not with_children and (
                next(_lineage(pid)) in self.processes
                or _sole_user(pid) in self.users
                or any(_runs(pid, path) for path in self.executables)
            )
        except (ProcessLookupError, PermissionError):
            return False


def _lineage(pid: int) -> Iterator[_Process]:
    """The process, then its ancestors."""
    while pid:
        fields = procfs.read(pid, "stat").rpartition(b")")[2].split()
        yield _Process(pid, int(fields[19]))
        pid = int(fields[1])


def _sole_user(pid: int) -> int | None:
    """None for one that could switch users, as a set-uid program can."""
    lines = procfs.read(pid, "status").split(b"\n")
    uids = set(next(line for line in lines if line.startswith(b"Uid:")).split()[1:])
    return int(uids.pop()) if len(uids) == 1 else None


def _runs(pid: int, path: str) -> bool:
    """Files are compared, since in its own mount namespace a process can have any path."""
    try:
        return os.path.samefile(f"/proc/{pid}/exe", path)
    except OSError:
        return False


def _living(text: str) -> _Process:
    try:
        return next(_lineage(int(text)))
    except (ValueError, StopIteration, OSError):
        raise ValueError(f"there is no process {text}") from None


def _uid(text: str) -> int:
    try:
        return int(text) if text.isdecimal() else pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"there is no user {text}") from None


def _executable(text: str) -> str:
    if not os.path.isfile(text):
        raise ValueError(f"there is no program {text}")
    return os.path.abspath(text)
