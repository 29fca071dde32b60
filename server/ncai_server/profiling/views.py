"""A process that runs on while it is read, and may be gone by the time that a sample is."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import BinaryIO, TypeVar

from ncai_server.arch.machine import Machine
from ncai_server.linux import procfs
from ncai_server.linux.memory import read_vector
from ncai_server.linux.procfs import Region
from ncai_server.linux.roots import Root
from ncai_server.symbols.files import Home
from ncai_server.target.identity import Identity, identity_of
from ncai_server.target.live import LiveView, home_in
from ncai_server.target.module import VDSO
from ncai_server.target.view import Candidate, View

_T = TypeVar("_T")
_EXITING = 0x4


class Running:
    """The process, by whichever of its threads is alive."""

    def __init__(self, pid: int, machine: Machine) -> None:
        self.pid = pid
        self.machine = machine
        self.live_tid = pid
        self._born = procfs.start_time(pid)
        self._gone = False
        self._roots: dict[tuple[int, int], int] = {}
        self.root: Root | None = None
        """Its latest, which is held open so that its files can be found after its end."""
        self._identity: Identity | None = None

    def close(self) -> None:
        while self._roots:
            os.close(self._roots.popitem()[1])

    def is_alive(self) -> bool:
        """Also chooses another `live_tid`, if need be."""
        with suppress(ProcessLookupError):
            if not self._gone and procfs.start_time(self.pid) == self._born:
                if self._is_alive(self.live_tid):
                    return True
                # During an exec from another thread, a list may show none but the dying.
                for tid in (*procfs.threads(self.pid), self.pid):
                    if self._is_alive(tid):
                        self.live_tid = tid
                        return True
                return False
        self._gone = True
        return False

    def ask(self, question: Callable[[int], _T]) -> _T:
        if not self.is_alive():
            raise ProcessLookupError(f"process {self.pid} has ended")
        return question(self.live_tid)

    def read(self, address: int, size: int) -> bytes:
        buffer = bytearray(size)
        for _ in range(0 if self._gone else 2):
            try:
                return bytes(buffer[: read_vector(self.live_tid, address, memoryview(buffer))])
            except ProcessLookupError:
                self.is_alive()
        return b""

    def note_root(self) -> None:
        with suppress(OSError):
            descriptor = self.ask(lambda tid: os.open(f"/proc/{tid}/root", os.O_PATH))
            status = os.fstat(descriptor)
            kept = self._roots.setdefault((status.st_dev, status.st_ino), descriptor)
            if kept != descriptor:
                os.close(descriptor)
            self.root = Root(b"/proc/self/fd/%d" % kept)
            identity = self.ask(lambda tid: identity_of(self.pid, tid))
            self._identity = identity._replace(root=self.root)

    def identify(self) -> Identity:
        """As last seen alive. Raises OSError."""
        self.note_root()
        if self._identity is None:
            raise ProcessLookupError(f"process {self.pid} has ended")
        return self._identity

    def _is_alive(self, tid: int) -> bool:
        try:
            fields = procfs.read(self.pid, f"task/{tid}/stat").rpartition(b")")[2].split()
        except ProcessLookupError:
            return False
        return not int(fields[6]) & _EXITING


class RunningView(LiveView):
    def __init__(self, process: Running, read: Callable[[int, int], bytes]) -> None:
        super().__init__(process, read)
        self._running = process
        self.code: list[Region] = []
        """What was executable at the time of the sample in hand."""

    def regions(self) -> list[Region]:
        return self.code

    def home(self, region: Region) -> Home | None:
        try:
            return home_in(self._running.root, region.path) if self._running.root else None
        except OSError:
            return None


class ImageView:
    """What one module is shown: its own image, which outlasts a dlclose, an exec or an exit."""

    def __init__(
        self, view: View, read: Callable[[int, int], bytes], file: BinaryIO | None
    ) -> None:
        self._view = view
        self._read = read
        self._file = file
        self.machine = view.machine

    def read(self, address: int, size: int) -> bytes:
        return self._read(address, size)

    def files(self, region: Region) -> Iterator[Candidate]:
        if self._file:
            yield Candidate(self._file, True)

    def regions(self) -> list[Region]:
        return self._view.regions()

    def auxiliary_vector(self) -> dict[int, int]:
        return self._view.auxiliary_vector()

    def home(self, region: Region) -> Home | None:
        return self._view.home(region)

    def open_file(self, path: bytes) -> int:
        return self._view.open_file(path)


@cache
def own_vdso() -> bytes:
    """The kernel gives the same one to every program for our CPU."""
    for region in procfs.regions(os.getpid()):
        if region.path == VDSO:
            with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
                return os.pread(memory.fileno(), region.end - region.start, region.start)
    return b""
