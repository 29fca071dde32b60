"""Where the runtime keeps code, as far as the memory map says."""

from bisect import bisect_right
from functools import cached_property

from ncai_server.linux.procfs import Region
from ncai_server.runtimes.coreclr import unwind_tables
from ncai_server.runtimes.coreclr.unwind_tables import Table
from ncai_server.runtimes.memory import Memory

_DOUBLE_MAPPED = b"/memfd:doublemapper"


class Territory:
    """For one look. It needs nothing of the data-access library, and raises nothing."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._images: dict[int, Table | None] = {}

    def may_have(self, address: int) -> bool:
        region = self._region_at(address)
        if region and not region.inode:
            return not self._is_marked and region.path in (b"", b"//anon")
        return self.is_heap(address) or self.image_at(address) is not None

    def is_heap(self, address: int) -> bool:
        """Whether it is certainly in one of those that the runtime fills with code."""
        region = self._region_at(address)
        return region is not None and region.path.startswith(_DOUBLE_MAPPED)

    def image_at(self, address: int) -> Table | None:
        """The unwind data of the ReadyToRun file that is there."""
        region = self._region_at(address)
        if region is None or not region.inode or region.shared:
            return None
        if region.start not in self._images:
            table = unwind_tables.of_image(self.memory, region, address)
            # A native library may lie just where a section of the assembly below it could.
            others = (each for each in self._map if each.path != region.path)
            is_alien = table and any(each.start == table.base for each in others)
            self._images[region.start] = None if is_alien else table
        return self._images[region.start]

    def _region_at(self, address: int) -> Region | None:
        index = bisect_right(self._regions, address, key=lambda region: region.start)
        region = self._regions[index - 1] if index else None
        return region if region and address < region.end else None

    @cached_property
    def _is_marked(self) -> bool:
        """Only with `DOTNET_EnableWriteXorExecute=0` do its heaps look like any other JIT's."""
        return any(each.path.startswith(_DOUBLE_MAPPED) for each in self._regions)

    @cached_property
    def _regions(self) -> list[Region]:
        return [each for each in self._map if each.executable]

    @cached_property
    def _map(self) -> list[Region]:
        return self.memory.view.regions()
