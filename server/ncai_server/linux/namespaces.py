"""Puts a new process where a container's main process is.

The tracer stays outside. It opens everything first, and its child, the *usher*, enters: cgroups,
namespaces, root, then credentials. Only children are born into a PID namespace, so the usher forks
the program and exits. By then it has given up all that the container lacks, and the container
never sees a process that has more.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import resource
import signal
import stat
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ncai_protocol.errors import Code, RpcError
from ncai_server.linux import cgroups, credentials, procfs, syscalls
from ncai_server.linux.credentials import Credentials, IdMap
from ncai_server.linux.libc import checked, libc

_KINDS = ("cgroup", "ipc", "uts", "net", "pid", "time", "mnt")
_CLONE_PARENT = 0x8000
_NS_GET_PARENT = 0xB702
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_PTMX = os.makedev(5, 2)
_LIMIT_COLUMN = 26

_PRIVILEGES = (
    "run the server as root on the host, or in a container with --privileged --pid=host"
    " --cgroupns=host"
)
_STEPS = {
    "cgroup": f"join the container's cgroup ({{}}); {_PRIVILEGES}; for a rootless container, start"
    " it with `systemd-run --user --scope`",
    "setns": f"enter the container's namespaces ({{}}), which takes CAP_SYS_ADMIN; {_PRIVILEGES}",
    "chroot": f"enter the container's root and working directory ({{}}); {_PRIVILEGES}",
    "user": f"take on the container's user and capabilities ({{}}); {_PRIVILEGES}",
    "clone": "start a process in the container ({}); it is stopping, or at its limit of processes",
}


def explain(step: str, cause: str) -> str | None:
    """The message for a step of `Place.enter` that failed."""
    return f"cannot {_STEPS[step].format(cause)}" if step in _STEPS else None


@dataclass(frozen=True, slots=True)
class Place:
    """Where a process is, and as whom. It is held by descriptors, so that the process may exit."""

    environment: dict[bytes, bytes]
    credentials: Credentials
    users: IdMap
    groups: IdMap
    limits: list[tuple[int, int]]
    cgroups: list[bytes]
    user_namespaces: list[int]
    """From ours, which is left out, down to the container's."""
    namespaces: list[int]
    root: int
    directory: int

    def enter(self, begin: Callable[[str], None]) -> None:
        """For the usher. `begin` is told the name of each step."""
        begin("cgroup")
        for folder in self.cgroups:
            with open(folder + b"/cgroup.procs", "wb", buffering=0) as members:
                members.write(b"0")
        begin("setns")
        credentials.hide()
        has_groups = self.credentials.take_groups_outside()
        # A namespace can be entered only from the user namespace that owns it, or from above.
        pending = self.namespaces
        for user_namespace in self.user_namespaces:
            pending = [each for each in pending if libc.setns(each, 0) == -1]
            checked(libc.setns(user_namespace, 0))
        for namespace in pending:
            checked(libc.setns(namespace, 0))
        begin("chroot")
        os.fchdir(self.root)
        os.chroot(".")
        os.fchdir(self.directory)
        begin("user")
        self.credentials.assume(self.users, self.groups, has_groups)
        credentials.hide()  # A change of user has set it anew.

    def take_limits(self) -> None:
        """Last of all, since Python may not fit in them. None rises above the server's own."""
        for which, limits in enumerate(self.limits):
            most = resource.getrlimit(which)[1]
            soft, hard = (min(each, most, key=_magnitude) for each in limits)
            resource.setrlimit(which, (soft, hard))

    def open_terminal(self) -> tuple[int, int] | None:
        """A master and a slave from the container's /dev/pts, where `ttyname` will find it."""
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            # The container chooses what is there, so nothing is opened before it is known.
            found = self.root
            for name in ("dev", "pts", "ptmx"):
                found = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=found)
                stack.callback(os.close, found)
            facts = os.fstat(found)
            if stat.S_ISCHR(facts.st_mode) and facts.st_rdev == _PTMX:
                flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
                master = os.open(f"/proc/self/fd/{found}", flags)
                stack.callback(os.close, master)
                fcntl.ioctl(master, _TIOCSPTLCK, struct.pack("i", 0))
                slave = fcntl.ioctl(master, _TIOCGPTPEER, flags)
                return os.dup(master), slave
        return None

    def hand_over(self, streams: tuple[int, ...]) -> None:
        """Only their owner can open them again, as /dev/stdout. They work without that."""
        for descriptor in streams:
            with contextlib.suppress(OSError):
                os.fchown(descriptor, self.credentials.uids[1], -1)


def fork_beside() -> bool:
    """Forks a child of our parent's, and says whether this is it.

    An orphan would be left to an init that may never reap it, and a container cannot end before
    its last process is reaped.
    """
    # With the GIL held, and one thread, the interpreter needs no repair in the child.
    call = ctypes.PyDLL(None, use_errno=True).syscall
    arguments = (syscalls.number("clone"), _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0)
    return checked(call(*map(ctypes.c_long, arguments))) == 0


@contextlib.contextmanager
def place_of(pid: int, name: str) -> Iterator[Place]:
    """`name` is what the client called the container."""
    with contextlib.ExitStack() as stack:
        try:
            place = _survey(pid, name, stack)
        except (FileNotFoundError, ProcessLookupError):
            raise RpcError(
                Code.NO_SUCH_PROCESS, f"container {name!r} has stopped: its main process has exited"
            ) from None
        except PermissionError as error:
            raise RpcError(
                Code.ACCESS_DENIED,
                f"cannot look into container {name!r} ({error.strerror}); {_PRIVILEGES}",
            ) from None
        yield place


def _survey(pid: int, name: str, stack: contextlib.ExitStack) -> Place:
    def held(descriptor: int) -> int:
        stack.callback(os.close, descriptor)
        return descriptor

    # Through one folder, everything is one process's, even if its pid is used again.
    process = held(os.open(f"/proc/{pid}", os.O_PATH))

    def entry(path: str, flags: int = os.O_RDONLY) -> int:
        return held(os.open(path, flags, dir_fd=process))

    def read(path: str) -> bytes:
        with open(entry(path), "rb", buffering=0, closefd=False) as file:
            return file.readall()

    listing = read("cgroup")
    if cgroups.container_in(listing) is None:
        raise ProcessLookupError(errno.ESRCH, "it has left its container")
    kinds = [kind for kind in _KINDS if os.path.exists(f"/proc/self/ns/{kind}")]
    opened = {kind: entry(f"ns/{kind}") for kind in kinds}
    user_namespaces: list[int] = []
    if os.path.exists("/proc/self/ns/user"):
        level = entry("ns/user")
        while not _is_ours("user", level):
            user_namespaces.insert(0, level)
            level = held(fcntl.ioctl(level, _NS_GET_PARENT))
    return Place(
        environment=procfs.parse_environment(read("environ")),
        credentials=Credentials.parse(read("status")),
        users=IdMap(read("uid_map") if user_namespaces else None),
        groups=IdMap(read("gid_map") if user_namespaces else None),
        limits=_limits(read("limits")),
        cgroups=_cgroups(listing, name),
        user_namespaces=user_namespaces,
        namespaces=[each for kind, each in opened.items() if not _is_ours(kind, each)],
        root=entry("root", os.O_PATH),
        directory=entry("cwd", os.O_PATH),
    )


def _is_ours(kind: str, descriptor: int) -> bool:
    return os.path.samestat(os.fstat(descriptor), os.stat(f"/proc/self/ns/{kind}"))


def _cgroups(listing: bytes, name: str) -> list[bytes]:
    try:
        return cgroups.folders(listing)
    except LookupError as error:
        raise RpcError(
            Code.NOT_AVAILABLE,
            f"the cgroup of container {name!r}, {error}, is not mounted for the server;"
            f" {_PRIVILEGES}",
        ) from None


def _limits(table: bytes) -> list[tuple[int, int]]:
    """The rows are in the order of the limits' numbers. Unlike prlimit, this needs no privilege."""
    rows = (line[_LIMIT_COLUMN:].split() for line in table.splitlines()[1:])
    return [(_limit(soft), _limit(hard)) for soft, hard, *_ in rows]


def _limit(word: bytes) -> int:
    return int(word) if word.isdigit() and int(word) < 1 << 63 else resource.RLIM_INFINITY


def _magnitude(limit: int) -> int:
    return limit % (1 << 64)
