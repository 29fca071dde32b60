"""Names for code that is in no module, and that no runtime knows."""

from functools import cached_property

from ncai_server.linux.procfs import Region
from ncai_server.target.modules import Modules
from ncai_server.unwind.generated import Label, Listing


class Labels:
    """A `Listing`, for one request or stop."""

    def __init__(self, modules: Modules, perf_map: Listing) -> None:
        self._modules = modules
        self._perf_map = perf_map

    @property
    def problem(self) -> str | None:
        return self._perf_map.problem

    def label(self, address: int) -> Label | None:
        return self._perf_map.label(address) or self._in_second_mapping(address)

    def _in_second_mapping(self, address: int) -> Label | None:
        """V8 maps its builtins again near its generated code, so that short calls reach them."""
        copy = next((each for each in self._mapped_code if each.start <= address < each.end), None)
        if copy is None:
            return None
        offset = copy.offset + address - copy.start
        for region in self._mapped_code:
            first = region.start + offset - region.offset
            is_same = (region.device, region.inode) == (copy.device, copy.inode)
            module = self._modules.at(first) if region.start <= first < region.end else None
            if is_same and module and (place := module.place(first)):
                return Label(place.name, place.start + address - first)
        return None

    @cached_property
    def _mapped_code(self) -> list[Region]:
        try:
            return [each for each in self._modules.view.regions() if each.executable and each.inode]
        except ProcessLookupError:
            return []
