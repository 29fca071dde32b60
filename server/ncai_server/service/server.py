"""The service's life: start, accept, and leave every target unharmed at the end."""

import contextlib
import logging
import signal
import socket
from collections.abc import AsyncIterator
from itertools import count

import trio

from ncai_protocol.framing import Framing
from ncai_server.service import access
from ncai_server.service.channel import Channel, over_socket, over_stdio
from ncai_server.service.connection import Connection
from ncai_server.service.listeners import Listener, listening
from ncai_server.service.loop import Loop
from ncai_server.service.options import Options, StartupError
from ncai_server.service.router import Router
from ncai_server.service.sessions import Sessions

log = logging.getLogger(__name__)

_DETACH_SECONDS = 10.0
_FLUSH_SECONDS = 2.0
_ACCEPT_RETRY_SECONDS = 0.1


def serve(options: Options) -> None:
    """Serves until a signal or, on standard input, end-of-file. Raises `StartupError`."""
    if options.stdio and options.listen:
        raise StartupError("--stdio serves one client, and cannot be combined with --listen")
    with contextlib.ExitStack() as stack:
        stdio = stack.enter_context(over_stdio()) if options.stdio else None
        listeners = [] if options.stdio else stack.enter_context(listening(options))
        trio.run(_run, options, stdio, listeners)


async def _run(options: Options, stdio: Channel | None, listeners: list[Listener]) -> None:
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
            await _Server(Loop(nursery), options).run(stdio, listeners, signals)
            nursery.cancel_scope.cancel()


class _Server:
    def __init__(self, loop: Loop, options: Options) -> None:
        self._loop = loop
        self._sessions = Sessions(loop, options.sources)
        self._router = Router(loop, access.Tokens(options.token), self._sessions)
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
                    print(f"listening on {listener.address}", flush=True)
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
                sock, _ = listener.socket.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:  # Out of descriptors or memory, which may pass.
                log.warning("cannot accept on %s: %s", listener.address, error.strerror)
                await trio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                self._loop.start_soon(self._serve_socket, sock)

    async def _serve_stdio(self, channel: Channel) -> None:
        await self._serve(channel, access.EVERYTHING)
        self._serving.cancel()

    async def _serve_socket(self, sock: socket.socket) -> None:
        with sock:
            if sock.family != socket.AF_UNIX:
                await self._serve(over_socket(sock), None)
            elif access.trusts(uid := access.peer_uid(sock)):
                await self._serve(over_socket(sock), access.EVERYTHING)
            else:
                log.warning("refused a connection from uid %d", uid)

    async def _serve(self, channel: Channel, granted: access.Capabilities | None) -> None:
        space = memoryview(bytearray(4096))
        first_bytes = bytes(space[: await channel.receive_into(space)])
        if not first_bytes:
            return
        if (framing := Framing.detect(first_bytes[0])) is None:
            log.warning("closed a connection that does not speak the protocol")
            return
        client_id = next(self._client_ids)
        connection = Connection(
            self._loop, channel, framing, client_id, granted, self._router, self._sessions
        )
        self._connections.add(connection)
        try:
            await connection.run(first_bytes)
        except Exception:
            log.exception("closed client %d after a fault", client_id)
        finally:
            self._connections.remove(connection)
