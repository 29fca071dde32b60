"""The memory that trampolines live in: where to map it, and which of it is free."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from ncai_server.arch.probes import Blueprint
from ncai_server.linux.procfs import Region

_GRANULE = 128 << 10
_MARGIN = 64 << 10
# So that a member of a null pointer still faults.
_LOWEST = 1 << 20
# A jump whose bytes are constrained has a window every 64 KiB, every 16 MiB, or only one.
_DEPTHS = (2 * _GRANULE, 32 << 20, 1 << 33)


class Arenas:
    def __init__(self) -> None:
        self._free: dict[range, list[tuple[int, int]]] = {}

    def __iter__(self) -> Iterator[range]:
        return iter(list(self._free))

    def add(self, span: range) -> None:
        self._free[span] = [(span.start, span.stop)]

    def remove(self, span: range) -> None:
        del self._free[span]

    def unused(self) -> list[range]:
        return [span for span, free in self._free.items() if free == [(span.start, span.stop)]]

    def take(self, blueprint: Blueprint) -> int | None:
        size, reach = blueprint.size, blueprint.reach
        for span in reversed(self._free):
            if span.stop <= reach.start or (blueprint.first(span.start) or span.stop) >= span.stop:
                continue
            free = self._free[span]
            for index in reversed(range(len(free))):
                low, high = free[index]
                if high - low >= size and (at := blueprint.first(low)) and at + size <= high:
                    rest = ((low, at), (at + size, high))
                    free[index : index + 1] = [each for each in rest if each[0] < each[1]]
                    return at
        return None

    def give_back(self, address: int, size: int) -> None:
        free = next(free for span, free in self._free.items() if address in span)
        low, high = address, address + size
        first = last = bisect_left(free, (low, high))
        if first and free[first - 1][1] == low:
            first -= 1
            low = free[first][0]
        if last < len(free) and free[last][0] == high:
            high = free[last][1]
            last += 1
        free[first:last] = [(low, high)]


def vacancy(blueprint: Blueprint, site: int, regions: list[Region]) -> range | None:
    """Where to map a new arena: as near as can be below the site, or else as far above it.

    The heap grows up from the program, and the stack down into the gap beneath it.
    """
    edges = pairwise([(0, _LOWEST, b""), *((each.start, each.end, each.path) for each in regions)])
    gaps = []
    for (_, low, _), (high, _, path) in edges:
        if path == b"[stack]":
            break
        gaps.append((max(low, _LOWEST) + _MARGIN, high - _MARGIN))
    reach, size = blueprint.reach, blueprint.size
    for low, high in sorted(gaps, key=lambda gap: (gap[0] > site, -gap[0])):
        low, high = low + -low % _GRANULE, high - high % _GRANULE
        top = min(high, reach.stop)
        for depth in _DEPTHS if low < top and high > reach.start else ():
            at = blueprint.first(max(low, top - top % _GRANULE - depth))
            if at is not None and at + size <= high:
                end = at + size + -(at + size) % _GRANULE
                return range(at - at % _GRANULE, min(end + _GRANULE, high))
    return None
