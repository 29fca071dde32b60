"""Finds bytes in a target's memory."""

from collections.abc import Iterator

from ncai_server.linux.procfs import Region
from ncai_server.target.view import View

_CHUNK = 1 << 20
_HARMLESS_DEVICES = (b"/dev/shm/", b"/dev/zero")


def search_chunks(
    view: View, pattern: bytes, start: int, end: int, align: int
) -> Iterator[tuple[Iterator[int], int]]:
    """For each piece of memory in turn, its matches and the address at which the next begins."""
    for low, high in _readable_spans(view.regions()):
        low, high = max(low, start), min(high, end)
        for at in range(low, high, _CHUNK):
            # The overlap finds a match that starts in this piece and ends in the next.
            data = view.read(at, min(_CHUNK + len(pattern) - 1, high - at))
            yield _matches(data, pattern, at, align), min(at + _CHUNK, high)


def _matches(data: bytes, pattern: bytes, base: int, align: int) -> Iterator[int]:
    index = data.find(pattern, -base % align)
    while index >= 0:
        if (base + index) % align == 0:
            yield base + index
        index = data.find(pattern, index + 1 + -(base + index + 1) % align)


def _readable_spans(regions: list[Region]) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for region in regions:
        # Reading a device can do things, and the kernel's [vvar] cannot be read at all.
        device = region.path.startswith(b"/dev/") and not region.path.startswith(_HARMLESS_DEVICES)
        if region.permissions[0] == "r" and not device and not region.path.startswith(b"[vvar"):
            start = spans.pop()[0] if spans and spans[-1][1] == region.start else region.start
            spans.append((start, region.end))
    return spans
