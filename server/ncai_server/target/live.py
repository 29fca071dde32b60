"""The view of a live process."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from ncai_server.arch.machine import Machine
from ncai_server.linux import procfs
from ncai_server.linux.procfs import Region
from ncai_server.linux.roots import Root
from ncai_server.process.tasks import Process
from ncai_server.symbols.files import open_regular


class LiveView:
    def __init__(self, process: Process, read: Callable[[int, int], bytes]) -> None:
        self._process = process
        self._read = read

    @property
    def machine(self) -> Machine:
        return self._process.machine

    def read(self, address: int, size: int) -> bytes:
        return self._read(address, size)

    def regions(self) -> list[Region]:
        return self._process.ask(procfs.regions)

    def auxiliary_vector(self) -> dict[int, int]:
        return self._process.ask(procfs.auxiliary_vector)

    def files(self, region: Region) -> Iterator[BinaryIO]:
        home = b"/proc/%d" % self._process.live_tid
        paths = [home + b"/map_files/%x-%x" % (region.start, region.end)]
        if region.path == self._process.ask(procfs.executable):
            paths.append(home + b"/exe")
        if not region.deleted:
            paths.append(home + b"/root" + region.path)
        return filter(None, map(open_regular, paths))

    def open(self, path: bytes) -> BinaryIO | None:
        if not path.startswith(b"/") or not self._process.live:
            return None
        return open_regular(b"/proc/%d/root" % self._process.live_tid + path)

    def open_file(self, path: bytes) -> int:
        return self._process.ask(lambda tid: Root.of(tid).open(path))
