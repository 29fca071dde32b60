"""Link messages as bytes: two lengths, the message as a msgpack array, then its payload."""

import struct
from collections.abc import Iterator
from typing import Any, get_args

import msgpack

from ncai_server.link.messages import FromTracer, ToTracer

Message = ToTracer | FromTracer

_HEADER = struct.Struct("<II")
_TYPES = get_args(Message)
_TAGS = {kind: tag for tag, kind in enumerate(_TYPES)}
_CHUNK = 64 << 10

_pack = msgpack.Packer().pack


def encode(message: Message, payload_size: int = 0) -> bytes:
    """All of a frame but its payload, which the caller sends next."""
    body = _pack((_TAGS[type(message)], *message))
    return _HEADER.pack(len(body), payload_size) + body


class Decoder:
    """Receives into `space()`, so that a large payload is not copied on its way through."""

    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(_CHUNK))
        self._start = 0
        self._end = 0
        self._needed = _HEADER.size

    def space(self) -> memoryview:
        """Where to receive next. Payloads from earlier frames may be overwritten from here on."""
        held = self._end - self._start
        if self._start or self._needed > len(self._buffer):
            old = self._buffer
            if self._needed > len(old):
                self._buffer = memoryview(bytearray(self._needed))
            if held:
                self._buffer[:held] = old[self._start : self._end]
            self._start, self._end = 0, held
        return self._buffer[self._end :]

    def received(self, count: int) -> Iterator[tuple[Any, memoryview]]:
        """The messages, with their payloads, that `count` more bytes complete."""
        self._end += count
        buffer = self._buffer
        while self._end - self._start >= _HEADER.size:
            body_size, payload_size = _HEADER.unpack_from(buffer, self._start)
            body = self._start + _HEADER.size
            end = body + body_size + payload_size
            if end > self._end:
                self._needed = end - self._start
                return
            self._start = end
            tag, *fields = msgpack.unpackb(buffer[body : body + body_size])
            yield _TYPES[tag](*fields), buffer[body + body_size : end]
        self._needed = _HEADER.size
