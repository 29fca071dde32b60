"""The service's life: start, accept, and leave every target unharmed at the end."""

import contextlib
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import count
from typing import Any

import trio

from ncai_protocol.address import TcpAddress
from ncai_protocol.framing import Framing
from ncai_server import logs
from ncai_server.service import access, audit, methods, tls
from ncai_server.service.certificates import Identity
from ncai_server.service.channel import Channel, over_socket, over_stdio
from ncai_server.service.connection import Connection
from ncai_server.service.door import Door
from ncai_server.service.listeners import Listener, listening
from ncai_server.service.loop import Loop
from ncai_server.service.options import Options, StartupError
from ncai_server.service.router import Router
from ncai_server.service.sessions import Sessions

log = logging.getLogger(__name__)

_DETACH_SECONDS = 10.0
_FLUSH_SECONDS = 2.0
_ACCEPT_RETRY_SECONDS = 0.1


def start_logging(verbose: bool) -> None:
    level = logging.INFO if verbose else logging.WARNING
    logs.to_standard_error("%(asctime)s ncai %(levelname)s %(message)s", level)


def serve(options: Options) -> None:
    """Serves until a signal or, on standard input, end-of-file. Raises `StartupError`."""
    if options.stdio and options.listen:
        raise StartupError("--stdio serves one client, and cannot be combined with --listen")
    if options.stdio and options.health_socket:
        raise StartupError("--stdio serves one client, and has no --health-socket")
    with contextlib.ExitStack() as stack:
        stdio = stack.enter_context(over_stdio()) if options.stdio else None
        listeners = [] if options.stdio else stack.enter_context(listening(options))
        trio.run(
            _run, options, stack.enter_context(audit.opened(options.audit_log)), stdio, listeners
        )


async def _run(
    options: Options,
    audit_log: audit.Audit | None,
    stdio: Channel | None,
    listeners: list[Listener],
) -> None:
    stopping = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        stopping.append(signal.SIGHUP)
    # An inherited SIG_IGN would have the kernel discard the tracers' statuses, and theirs too.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in stopping:
        # The receiver puts this back as it closes, so a second Ctrl-C cannot spoil the last steps.
        signal.signal(number, lambda number, frame: None)
    with trio.open_signal_receiver(*stopping) as signals:
        async with trio.open_nursery() as nursery:
            await _Server(Loop(nursery), options, audit_log).run(stdio, listeners, signals)
            nursery.cancel_scope.cancel()


def _announce(listener: Listener) -> None:
    if listener.identity is not None and isinstance(listener.address, TcpAddress):
        pinned = replace(listener.address, fingerprint=listener.identity.fingerprint)
        print(f"ncai: clients can connect to '{pinned}'", file=sys.stderr, flush=True)
    print(f"listening on {listener.address}", flush=True)


def _say_healthy(sock: socket.socket) -> None:
    """A probe is no client: it takes no place, and leaves no line in the audit log."""
    with sock, contextlib.suppress(OSError):
        sock.send(b"ok\n", socket.MSG_DONTWAIT)


class _Server:
    def __init__(self, loop: Loop, options: Options, audit_log: audit.Audit | None) -> None:
        self._loop = loop
        self._sessions = Sessions(loop, options.sources)
        self._door = Door(options, audit_log)
        self._router = Router(loop, options, self._door, audit_log, self._sessions)
        self._client_ids = count(1)
        self._connections: set[Connection] = set()
        self._serving = trio.CancelScope()

    async def run(
        self, stdio: Channel | None, listeners: list[Listener], signals: AsyncIterator[int]
    ) -> None:
        self._sessions.tracers.warm_up()
        self._loop.start_soon(self._stop_on, signals)
        if stdio is not None:
            self._loop.start_soon(self._serve_stdio, stdio)
        with self._serving:
            async with trio.open_nursery() as nursery:
                for listener in listeners:
                    nursery.start_soon(self._accept, listener)
                    if not listener.health:
                        _announce(listener)
                if stdio is None:
                    methods.warm_up()
                await trio.sleep_forever()
        await self._sessions.tracers.shut_down(_DETACH_SECONDS)
        with trio.move_on_after(_FLUSH_SECONDS):
            for connection in list(self._connections):
                await connection.flush()

    async def _stop_on(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            log.info("shutting down on %s", signal.Signals(number).name)
            self._serving.cancel()

    async def _accept(self, listener: Listener) -> None:
        while True:
            await trio.lowlevel.wait_readable(listener.socket)
            try:
                sock, remote = listener.socket.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:  # Out of descriptors or memory, which may pass.
                log.warning("cannot accept on %s: %s", listener.address, error.strerror)
                await trio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                if listener.health:
                    _say_healthy(sock)
                else:
                    self._loop.start_soon(self._serve_socket, listener, sock, remote)

    async def _serve_stdio(self, channel: Channel) -> None:
        peer = access.Peer(next(self._client_ids), "standard input", trusted=True)
        with self._door.visit(peer):
            await self._serve(channel, peer)
        self._serving.cancel()

    async def _serve_socket(self, listener: Listener, sock: socket.socket, remote: Any) -> None:
        number, identity = next(self._client_ids), listener.identity
        with sock, contextlib.suppress(OSError):  # The peer may be gone at any point.
            if sock.family != socket.AF_UNIX:
                peer = access.Peer(number, str(TcpAddress(remote[0], remote[1], bool(identity))))
            elif not (peer := access.local_peer(number, sock)).trusted:
                self._door.turn_away(peer, "it is another user")
                return
            with self._door.visit(peer):
                if identity is None:
                    await self._serve(over_socket(sock), peer)
                else:
                    await self._serve_tls(identity, sock, peer)

    async def _serve_tls(self, identity: Identity, sock: socket.socket, peer: access.Peer) -> None:
        plain = over_socket(sock)
        try:
            channel = await tls.accept(identity.context, plain)
        except tls.HandshakeFailed as error:
            self._door.turn_away(peer, f"TLS failed: {error}")
            await tls.linger(sock, plain)
            return
        peer.certificate = channel.subject
        try:
            await self._serve(channel, peer)
        finally:
            channel.say_goodbye()

    async def _serve(self, channel: Channel, peer: access.Peer) -> None:
        space = memoryview(bytearray(4096))
        first_bytes = bytes(space[: await channel.receive_into(space)])
        if not first_bytes:
            return
        if (framing := Framing.detect(first_bytes[0])) is None:
            self._door.turn_away(peer, "it does not speak the protocol")
            return
        client_id = peer.connection
        connection = Connection(
            self._loop, channel, framing, client_id, peer, self._router, self._sessions
        )
        self._connections.add(connection)
        try:
            await connection.run(first_bytes)
        except Exception:
            log.exception("closed client %d after a fault", client_id)
        finally:
            self._connections.remove(connection)
