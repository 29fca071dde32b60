"""One compilation of a method, and its map between addresses and IL offsets."""

from bisect import bisect_right
from functools import cached_property

from ncai_server.runtimes.coreclr import dac
from ncai_server.runtimes.coreclr.dac import PROLOGUE, Dac, IlRange
from ncai_server.runtimes.coreclr.instrumentation import Instrumentation, Rewriting
from ncai_server.runtimes.coreclr.methods import Method
from ncai_server.runtimes.interface import Mapping
from ncai_server.unwind.generated import Call

_MOST_MAPS_KEPT = 512


class Compiled:
    """For one look. The runtime does not number compilations, so the address stands for that."""

    def __init__(
        self, access: Dac, code: dac.Code, method: Method, instrumentation: Instrumentation
    ) -> None:
        self._instrumentation = instrumentation
        self._dac = access
        self.code = code
        self.method = method

    @cached_property
    def ranges(self) -> list[IlRange]:
        """By address. The runtime keeps none for a dynamic method."""
        kept = self.method.module.il_maps
        if self.code in kept:
            return kept[self.code]
        ranges = self._dac.il_map(self.code.start) if self.method.token else []
        # An empty one may be of code that the JIT has not quite finished.
        if ranges:
            if len(kept) >= _MOST_MAPS_KEPT:
                kept.clear()
            kept[self.code] = ranges
        return ranges

    @cached_property
    def rewriting(self) -> Rewriting | None:
        return self._instrumentation.of_code(self.code, self.method)

    def call_at(self, address: int) -> Call:
        return self.call(*self.offset_at(address))

    def call(self, offset: int | None, exact: bool) -> Call:
        """At an offset in the IL that was compiled."""
        if offset is None or self.rewriting is None:
            return self.method.call(offset, exact)
        origin = self.rewriting.origin(offset)
        call = self.method.call(origin.offset, exact and origin.exact)
        return call._replace(instrumented_offset=offset)

    def mapping_at(self, address: int) -> Mapping:
        call = self.call_at(address)
        return Mapping(address, self.code.start, (call,), call.exact)

    def mappings(self) -> list[Mapping]:
        """The first address of each stretch of code that is for one IL offset."""
        calls = ((each.start, self.call(each.offset, True)) for each in self._mapped)
        return [Mapping(start, self.code.start, (call,), call.exact) for start, call in calls]

    def starts(self) -> list[Mapping]:
        """Those of `mappings` at which the code for an original offset begins.

        What a profiler has inserted has a neighbour's offset, and counts only for want of better.
        """
        mappings = self.mappings()
        if self.rewriting is None:
            return mappings
        ranks = [(not each.exact, each.scopes[0].instrumented_offset or 0) for each in mappings]
        best: dict[int | None, tuple[bool, int]] = {}
        for each, rank in zip(mappings, ranks, strict=True):
            best[each.scopes[0].offset] = min(rank, best.get(each.scopes[0].offset, rank))
        return [
            each
            for each, rank in zip(mappings, ranks, strict=True)
            if (offset := each.scopes[0].offset) is not None
            and (each.exact or rank == best[offset])
        ]

    def inserted(self) -> set[int]:
        """The addresses of the other `mappings`."""
        if self.rewriting is None:
            return set()
        return {each.start for each in self._mapped} - {each.address for each in self.starts()}

    def offset_at(self, address: int) -> tuple[int | None, bool]:
        """In the IL that was compiled, and whether that is recorded or only a neighbour's."""
        ranges, mapped = self.ranges, self._mapped
        index = bisect_right(ranges, address, key=lambda each: each.start) - 1
        here = ranges[index] if index >= 0 and address < ranges[index].end else None
        if here and here.offset >= 0:
            return here.offset, True
        if not ranges or address >= self.code.start + self.code.size or address < self.code.start:
            return None, False
        if not mapped:
            # All its code has come from calls that were inlined. Empty ranges mark its own IL.
            marks = [each.offset for each in ranges[: index + 1] if each.offset >= 0]
            return marks[-1] if marks else 0, False
        after = bisect_right(mapped, address, key=lambda each: each.start)
        if after and not (here and here.offset == PROLOGUE and after < len(mapped)):
            return mapped[after - 1].offset, False
        # A prologue, the method's own or a handler's, belongs with what follows it.
        is_entry = not after and any(each.offset == 0 for each in ranges)
        return (0, True) if is_entry else (mapped[after].offset, False)

    @cached_property
    def _mapped(self) -> list[IlRange]:
        return [each for each in self.ranges if each.offset >= 0 and each.start < each.end]
