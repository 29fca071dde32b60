"""Finds a process's perf map, in a folder where anyone may have put anything."""

import errno
import os
from collections.abc import Callable

from ncai_server.runtimes.perf_maps.index import MOST_READ, Index
from ncai_server.target.identity import Identity
from ncai_server.unwind.generated import Label

# In seconds. A process's start and a file's change are both known only to a tick of the clock.
_SLACK = 0.05


class _RefusedError(Exception):
    pass


class PerfMap:
    """A `Listing`. It is empty if there is no such file."""

    def __init__(self, identify: Callable[[], Identity]) -> None:
        self._identify = identify
        self._descriptor: int | None = None
        self._index: Index | None = None
        self._is_reading = False
        """Other threads' stops are served during a long read, and may want names too."""
        self.problem: str | None = None

    def refresh(self) -> None:
        if self._is_reading:
            return
        try:
            identity = self._identify()
        except OSError:
            return  # It has ended, and what is known of it still holds.
        if identity.dumped is not None and self._index:
            return  # Whatever is added now is not in the core.
        path, self.problem = f"/tmp/perf-{identity.inner_pid}.map", None
        try:
            self._read(identity, path)
        except (FileNotFoundError, NotADirectoryError):
            self._read_removed(identity, path)
        except ProcessLookupError:
            pass
        except (OSError, _RefusedError) as error:
            self._refuse(path, error)

    def label(self, address: int) -> Label | None:
        if self._descriptor is None or self._index is None or self._is_reading:
            return None
        try:
            return self._index.label(self._descriptor, address)
        except OSError:
            return None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self._index = None

    def _read(self, identity: Identity, path: str) -> None:
        # A link could lead to another process's map, which has the right owner.
        descriptor = identity.root.open(path.encode(), follow=False)
        if self._descriptor is not None and os.path.sameopenfile(descriptor, self._descriptor):
            os.close(descriptor)
        else:
            self.close()
            self._descriptor = descriptor
        self._read_on(identity, path, self._descriptor)

    def _read_removed(self, identity: Identity, path: str) -> None:
        """The JIT goes on writing to a file that a cleaner of /tmp has removed."""
        try:
            if self._descriptor is not None:
                self._read_on(identity, path, self._descriptor)
        except (OSError, _RefusedError) as error:
            self._refuse(path, error)

    def _read_on(self, identity: Identity, path: str, descriptor: int) -> None:
        status = os.fstat(descriptor)
        _check(status, identity)
        # Nothing tells which of its lines were written after a core was.
        outlived = identity.dumped is not None and status.st_mtime > identity.dumped
        if self._index is None or not self._index.fits(descriptor):
            self._index = Index(latest_wins=not outlived)
        # One of those stops may be the process's end, which closes the first descriptor.
        index, own, self._is_reading = self._index, os.dup(descriptor), True
        try:
            index.read_on(own, status.st_size)
        finally:
            self._is_reading = False
            os.close(own)
        if index.is_full:
            self.problem = f"{path} is not used: it lists more code than any JIT has"
        elif index.has_skipped:
            self.problem = f"{path} is so long that only its last {MOST_READ >> 20} MiB were read"
        elif outlived:
            self.problem = (
                f"{path} is newer than the core, so code whose place it lists twice has no name"
            )

    def _refuse(self, path: str, error: Exception) -> None:
        self.close()
        why = str(error)
        if isinstance(error, OSError):
            is_odd = error.errno == errno.EINVAL
            why = "it is a link, or not a regular file" if is_odd else error.strerror or why
        self.problem = f"{path} is not used: {why}"


def _check(status: os.stat_result, identity: Identity) -> None:
    if status.st_uid not in identity.users:
        raise _RefusedError(f"it belongs to user {status.st_uid}, not to the process's or root")
    if status.st_nlink > 1:
        raise _RefusedError("it has a second name, so it may be another process's")
    if identity.began is not None and status.st_mtime < identity.began - _SLACK:
        raise _RefusedError("it is older than the process, so an earlier one has left it")
