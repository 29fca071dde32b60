"""Several of a thread's register sets, by note type, as one string."""

import struct
from collections.abc import Mapping

_SET_HEADER = struct.Struct("<II")


def join_sets(sets: Mapping[int, bytes]) -> bytes:
    return b"".join(_SET_HEADER.pack(note, len(raw)) + raw for note, raw in sets.items())


def split_sets(joined: bytes) -> dict[int, bytes]:
    sets, at = {}, 0
    while at < len(joined):
        note, size = _SET_HEADER.unpack_from(joined, at)
        at += _SET_HEADER.size + size
        sets[note] = joined[at - size : at]
    return sets
