"""One compilation of a method, and its map between addresses and IL offsets."""

from bisect import bisect_right
from functools import cached_property

from ncai_server.runtimes.coreclr import dac
from ncai_server.runtimes.coreclr.dac import PROLOGUE, Dac, IlRange
from ncai_server.runtimes.coreclr.methods import Method
from ncai_server.runtimes.interface import Mapping
from ncai_server.unwind.generated import Call


class Compiled:
    """For one look. The runtime does not number compilations, so the address stands for that."""

    def __init__(self, access: Dac, code: dac.Code, method: Method) -> None:
        self._dac = access
        self.code = code
        self.method = method

    @cached_property
    def ranges(self) -> list[IlRange]:
        """By address. The runtime keeps none for a dynamic method."""
        return self._dac.il_map(self.code.start) if self.method.token else []

    def call_at(self, address: int) -> Call:
        return self.call(*self.offset_at(address))

    def call(self, offset: int | None, exact: bool) -> Call:
        """At an offset in the IL that was compiled."""
        return self.method.call(offset, exact)

    def mapping_at(self, address: int) -> Mapping:
        call = self.call_at(address)
        return Mapping(address, self.code.start, (call,), call.exact)

    def mappings(self) -> list[Mapping]:
        """The first address of each stretch of code that is for one IL offset."""
        calls = ((each.start, self.call(each.offset, True)) for each in self._mapped)
        return [Mapping(start, self.code.start, (call,), call.exact) for start, call in calls]

    def offset_at(self, address: int) -> tuple[int | None, bool]:
        """In the IL that was compiled, and whether that is recorded or only a neighbour's."""
        ranges, mapped = self.ranges, self._mapped
        index = bisect_right(ranges, address, key=lambda each: each.start) - 1
        here = ranges[index] if index >= 0 and address < ranges[index].end else None
        if here and here.offset >= 0:
            return here.offset, True
        if not mapped or address >= self.code.start + self.code.size or address < self.code.start:
            return None, False
        after = bisect_right(mapped, address, key=lambda each: each.start)
        if after and not (here and here.offset == PROLOGUE and after < len(mapped)):
            return mapped[after - 1].offset, False
        # A prologue, the method's own or a handler's, belongs with what follows it.
        is_entry = not after and any(each.offset == 0 for each in ranges)
        return (0, True) if is_entry else (mapped[after].offset, False)

    @cached_property
    def _mapped(self) -> list[IlRange]:
        return [each for each in self.ranges if each.offset >= 0 and each.start < each.end]
