"""Many events in one payload, which most clients can take as it is."""

from collections.abc import Iterator
from typing import NamedTuple

import msgpack

from ncai_protocol.framing import Buffer
from ncai_protocol.series import events_of


class Run(NamedTuple):
    total: int
    is_series: bool
    """Otherwise the payload is the events, end to end."""

    def split(self, payload: Buffer) -> Iterator[Buffer]:
        if self.is_series:
            yield from map(msgpack.Packer().pack, events_of(msgpack.unpackb(payload)))
            return
        unpacker = msgpack.Unpacker()
        unpacker.feed(payload)
        for _ in range(self.total):
            start = unpacker.tell()
            unpacker.skip()
            yield payload[start : unpacker.tell()]
