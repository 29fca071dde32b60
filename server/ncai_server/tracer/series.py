"""A series as ordinary events in msgpack, made from one template instead of a dictionary each."""

import os
from collections.abc import Iterable, Iterator
from itertools import repeat

import msgpack

from ncai_protocol.series import Series, event_at

_PART_BYTES = 256 << 10

_pack = msgpack.Packer().pack


def packed_events(series: Series) -> Iterator[tuple[int, bytes]]:
    """In parts of a moderate size: how many events each has, and those end to end."""
    first, count = series["event"]["seq"], series["count"]
    columns = [{"path": ["seq"], "values": range(first, first + count)}, *series["columns"]]
    # Random, since the target chooses the rest of the template.
    hole = os.urandom(16)
    marked = [
        {"path": column["path"], "values": [hole + index.to_bytes(2)]}
        for index, column in enumerate(columns)
    ]
    template = _pack(event_at(series | {"columns": marked}, 0))
    start, *rest = template.split(_pack(hole + bytes(2))[:-2])
    pieces: list[Iterable[bytes]] = [repeat(start)]
    for piece in rest:
        pieces += (map(_pack, columns[int.from_bytes(piece[:2])]["values"]), repeat(piece[2:]))
    events = list(map(b"".join, zip(*pieces, strict=False)))
    step = max(1, _PART_BYTES // max(map(len, events)))
    for index in range(0, count, step):
        part = events[index : index + step]
        yield len(part), b"".join(part)
