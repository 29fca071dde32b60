"""Opens files inside another process's root, whose owner may have put anything anywhere.

`/proc/PID/root/PATH` will not do: an absolute symbolic link on the way starts again from our root.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ncai_server.linux.libc import checked, libc

_OPENAT2 = 437  # On every CPU that we support.
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
_HOW = struct.Struct("QQQ")
# Before Linux 5.6; under a seccomp filter; and if anything at all was renamed during a `..`.
_TRY_BY_HAND = (errno.ENOSYS, errno.EPERM, errno.EAGAIN)
_MOST_LINKS = 40
# proc, sysfs, debugfs and tracefs. Their files pass for regular, but reading one may block or
# take events from another reader, and /proc/self would be the server.
_KERNEL_FILE_SYSTEMS = (0x9FA0, 0x62656572, 0x64626720, 0x74726163)
_OVERLAY = 0x794C7630
_STATFS_WORDS = 32


class Root:
    """A folder that stands for `/`."""

    def __init__(self, location: bytes) -> None:
        self._location = location

    @classmethod
    def of(cls, tid: int) -> "Root":
        return cls(b"/proc/%d/root" % tid)

    def open(self, path: bytes, follow: bool = True) -> int:
        """A descriptor for reading a regular file. Raises OSError.

        `follow` is whether the last name may be that of a link.
        """
        if b"\0" in path:
            raise _error(errno.ENOENT)
        with _closing(self._enter()) as root:
            try:
                found = _resolve(root, path, follow)
            except OSError as error:
                if error.errno not in _TRY_BY_HAND:
                    raise
                found = _walk(root, path, follow)
        return _for_reading(found)

    def outermost(self) -> "Root":
        """Where the paths that /proc shows for this root's processes start.

        They are not relative to a chroot, but to our own root or, in another mount namespace,
        to the top of that.
        """
        depth = self._prefix().count(b"/")
        return Root(self._location + b"/.." * depth) if depth else self

    def inner_path(self, shown: bytes) -> bytes | None:
        """For a path that /proc shows. None if it is outside this root."""
        prefix = self._prefix()
        return shown[len(prefix) :] if shown.startswith(prefix + b"/") else None

    def real_path(self, descriptor: int) -> bytes | None:
        """That of a file opened here, without symbolic links."""
        return self.inner_path(_shown_path(descriptor))

    def _enter(self) -> int:
        try:
            return os.open(self._location, os.O_PATH | os.O_DIRECTORY)
        except FileNotFoundError:
            raise _error(errno.ESRCH) from None

    def _prefix(self) -> bytes:
        with _closing(self._enter()) as root:
            return _shown_path(root).rstrip(b"/")


def open_regular(path: bytes) -> int:
    """As `Root.open`, for a path of our own, which may be one of /proc's links to a file."""
    if b"\0" in path:
        raise _error(errno.ENOENT)
    return _for_reading(os.open(path, os.O_PATH))


def is_on_overlay(descriptor: int) -> bool:
    """There a file keeps its inode number when a write replaces it with a copy."""
    return _file_system(descriptor) == _OVERLAY


def _resolve(root: int, path: bytes, follow: bool = True) -> int:
    flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
    how = _HOW.pack(flags, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
    number, size = ctypes.c_long(_OPENAT2), ctypes.c_size_t(len(how))
    return checked(libc.syscall(number, ctypes.c_long(root), path, how, size))


def _walk(root: int, path: bytes, follow: bool = True) -> int:
    """The kernel is given one name at a time, and never follows a link or a `..`."""
    trail: list[int] = []
    names = path.split(b"/")[::-1]
    links = 0
    try:
        while names:
            name, here = names.pop(), trail[-1] if trail else root
            if not stat.S_ISDIR(os.fstat(here).st_mode):
                raise _error(errno.ENOTDIR)
            if name == b".." and trail:
                os.close(trail.pop())
            if name in (b"", b".", b".."):
                continue
            trail.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=here))
            if (names or follow) and stat.S_ISLNK(os.fstat(trail[-1]).st_mode):
                links += 1
                if links > _MOST_LINKS or _is_the_kernels(trail[-1]):
                    raise _error(errno.ELOOP)
                target = os.readlink(b"", dir_fd=trail[-1])
                os.close(trail.pop())
                if target.startswith(b"/"):
                    _close_all(trail)
                names += target.split(b"/")[::-1]
        return os.dup(trail[-1] if trail else root)
    finally:
        _close_all(trail)


def _for_reading(handle: int) -> int:
    """Consumes an O_PATH descriptor. Really opening a FIFO or a device could block, or act."""
    with _closing(handle):
        if not stat.S_ISREG(os.fstat(handle).st_mode) or _is_the_kernels(handle):
            raise OSError(errno.EINVAL, "Not a regular file")
        # Without O_NONBLOCK this would wait for the holder of a lease.
        return os.open(b"/proc/self/fd/%d" % handle, os.O_RDONLY | os.O_NONBLOCK)


def _is_the_kernels(handle: int) -> bool:
    return _file_system(handle) in _KERNEL_FILE_SYSTEMS


def _file_system(handle: int) -> int:
    facts = (ctypes.c_long * _STATFS_WORDS)()
    checked(libc.fstatfs(handle, facts))
    return int(facts[0])


def _shown_path(descriptor: int) -> bytes:
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
