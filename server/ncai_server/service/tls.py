"""A channel that encrypts. OpenSSL sees only memory, so all waiting stays the plain channel's."""

import contextlib
import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import trio

from ncai_protocol.framing import Buffer
from ncai_server.service.channel import Channel

_CHUNK = 256 << 10
"""The most that is encrypted ahead of the socket, or read ahead of the connection."""


class HandshakeFailed(Exception):
    pass


class _Cipher:
    def __init__(self, context: ssl.SSLContext, plain: Channel) -> None:
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._unsent = memoryview(b"")
        self._owed = 0

    async def shake_hands(self) -> None:
        scratch = memoryview(bytearray(4096))
        while True:
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                await self.send_all()
                if not await self._fetch(scratch):
                    raise ConnectionResetError from None
            else:
                return await self.send_all()

    async def send_all(self) -> None:
        while not self._push():
            await self._plain.wait_writable()

    async def receive_into(self, space: memoryview) -> int:
        if self._incoming.pending or self.tls.pending():
            await trio.lowlevel.checkpoint()
        count = 0
        while count < len(space):
            try:
                if not (size := self.tls.read(len(space) - count, space[count:])):
                    break
                count += size  # type: ignore[operator]
            except ssl.SSLWantReadError:
                if count or not await self._fetch(space[:_CHUNK]):
                    break
            except ssl.SSLError:
                self._incoming.write_eof()
                break
        return count

    def send(self, pieces: Sequence[Buffer]) -> int:
        """What is encrypted cannot be taken back, yet may not fit in the socket.

        Its last byte is then reported as unsent. So the caller comes back when there is room, and
        offers that byte again, and never takes the stream for flushed while it is not.
        """
        if not self._push():
            return 0
        taken, self._owed = self._owed, 0
        for chunk in _chunks(pieces, skip=taken):
            taken += self.tls.write(chunk)
            if not self._push():
                self._owed = 1
                break
        return taken - self._owed

    def say_goodbye(self) -> None:
        with contextlib.suppress(OSError):
            self.tls.unwrap()
        with contextlib.suppress(OSError):
            self._push()

    async def _fetch(self, scratch: memoryview) -> bool:
        count = await self._plain.receive_into(scratch)
        self._incoming.write(scratch[:count])
        return count > 0

    def _push(self) -> bool:
        """Says whether the socket has taken all that is encrypted."""
        while self._unsent or self._outgoing.pending:
            unsent = self._unsent or memoryview(self._outgoing.read())
            self._unsent = unsent[self._plain.send((unsent,)) :]
            if self._unsent:
                return False
        return True


def _chunks(pieces: Sequence[Buffer], skip: int) -> Iterator[bytearray]:
    """Small pieces share a record, and large ones are cut."""
    chunk = bytearray()
    for piece in pieces:
        rest, skip = memoryview(piece)[skip:], max(0, skip - len(piece))
        while len(rest) >= (room := _CHUNK - len(chunk)):
            chunk += rest[:room]
            yield chunk
            chunk, rest = bytearray(), rest[room:]
        chunk += rest
    if chunk:
        yield chunk


@dataclass(frozen=True, slots=True)
class TlsChannel(Channel):
    _cipher: _Cipher = field(kw_only=True)

    @property
    def subject(self) -> str | None:
        """Whom the client's certificate names, if it was asked for one."""
        certificate: Any = self._cipher.tls.getpeercert()
        if not certificate:
            return None
        names = [pair for part in certificate["subject"] for pair in part]
        names += certificate.get("subjectAltName", ())
        return ", ".join("=".join(pair) for pair in names)

    @property
    def is_direct(self) -> bool:
        return False

    async def receive_into(self, space: memoryview) -> int:
        return await self._cipher.receive_into(space)

    def send(self, pieces: Sequence[Buffer]) -> int:
        return self._cipher.send(pieces)

    def say_goodbye(self) -> None:
        """Lets the peer tell this end of the stream from a cut link."""
        self._cipher.say_goodbye()


async def accept(context: ssl.SSLContext, plain: Channel) -> TlsChannel:
    """Raises `HandshakeFailed`, or OSError if the peer just leaves."""
    cipher = _Cipher(context, plain)
    try:
        await cipher.shake_hands()
    except ssl.SSLError as error:
        with contextlib.suppress(OSError):
            await cipher.send_all()  # The alert tells the peer why.
        raise HandshakeFailed((error.reason or "error").lower().replace("_", " ")) from None
    return TlsChannel(plain.input, plain.output, _cipher=cipher)


async def linger(sock: socket.socket, plain: Channel) -> None:
    """Closing with bytes unread sends a reset, which could overtake the alert."""
    scratch = memoryview(bytearray(4096))
    sock.shutdown(socket.SHUT_WR)
    while await plain.receive_into(scratch):
        pass
