"""The view of a live process."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sized
from typing import Protocol, TypeVar

from ncai_server.arch.machine import Machine
from ncai_server.linux import procfs, roots
from ncai_server.linux.procfs import Region
from ncai_server.linux.roots import Root
from ncai_server.symbols.files import Home, try_open
from ncai_server.target.view import Candidate

_DELETED = b" (deleted)"

_T = TypeVar("_T", bound=Sized)


class Process(Protocol):
    """It need not be traced."""

    @property
    def machine(self) -> Machine: ...

    @property
    def live_tid(self) -> int: ...

    def ask(self, question: Callable[[int], _T], /) -> _T: ...


class LiveView:
    def __init__(
        self,
        process: Process,
        read: Callable[[int, int], bytes],
        ours: Callable[[], list[range]] = list,
    ) -> None:
        self._ours = ours
        self._process = process
        self._read = read

    @property
    def machine(self) -> Machine:
        return self._process.machine

    def read(self, address: int, size: int) -> bytes:
        return self._read(address, size)

    def regions(self) -> list[Region]:
        """Without what the server has mapped."""
        regions = self._process.ask(procfs.regions)
        if ours := self._ours():
            return [each for each in regions if not any(each.start in span for span in ours)]
        return regions

    def auxiliary_vector(self) -> dict[int, int]:
        word_size = self.machine.arch.word_size
        return self._process.ask(lambda tid: procfs.auxiliary_vector(tid, word_size))

    def files(self, region: Region) -> Iterator[Candidate]:
        for link in self._links_to(region):
            if file := try_open(roots.open_regular, link):
                # Under overlayfs a link leads to the copy that a write has made since.
                yield Candidate(file, _is_mapped(file.fileno(), region) or None)
        if home := self.home(region):
            for path in _spellings(home.path, region.deleted):
                if file := try_open(home.files.open, path):
                    is_new = region.deleted and path == home.path
                    is_mapped = False if is_new else _is_mapped(file.fileno(), region) or None
                    yield Candidate(file, is_mapped)

    def home(self, region: Region) -> Home | None:
        try:
            return self._process.ask(lambda tid: home_in(Root.of(tid), region.path))
        except OSError:
            return None

    def open_file(self, path: bytes) -> int:
        # In a list, since descriptor 0 would pass for no answer.
        return self._process.ask(lambda tid: [Root.of(tid).open(path)])[0]

    def _links_to(self, region: Region) -> Iterator[bytes]:
        """Those in /proc, which work whatever has become of the file's name."""
        folder = b"/proc/%d" % self._process.live_tid
        # Opening this one takes CAP_CHECKPOINT_RESTORE, which a sidecar seldom has.
        yield folder + b"/map_files/%x-%x" % (region.start, region.end)
        with contextlib.suppress(OSError):
            if region.path == self._process.ask(procfs.executable):
                yield folder + b"/exe"
        if region.deleted:
            yield from _links_in(folder + b"/fd", region)


def _links_in(folder: bytes, region: Region) -> Iterator[bytes]:
    """A library that is loaded from a memfd or a temporary file is often still open."""
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                link = folder + b"/" + name
                is_namesake = os.readlink(link) == region.path + _DELETED
                if is_namesake and os.stat(link).st_ino == region.inode:
                    yield link


def home_in(root: Root, shown: bytes) -> Home:
    if not shown.startswith(b"/"):
        return Home(root, shown)
    inner = root.inner_path(shown)
    # A daemon loads its libraries first, and then locks itself in an empty folder.
    return Home(root, inner) if inner else Home(root.outermost(), shown)


def _spellings(path: bytes, deleted: bool) -> Iterator[bytes]:
    """The map does not tell its escape for a newline, or its mark, from a name's own bytes."""
    for each in dict.fromkeys((path, path.replace(b"\n", b"\\012"))):
        if deleted:
            yield each + _DELETED
        yield each


def _is_mapped(descriptor: int, region: Region) -> bool:
    """False proves nothing: on btrfs, for one, the map gives another device."""
    status = os.fstat(descriptor)
    device = b"%02x:%02x" % (os.major(status.st_dev), os.minor(status.st_dev))
    same = (device, status.st_ino) == (region.device, region.inode)
    return same and not roots.is_on_overlay(descriptor)
