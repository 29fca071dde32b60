"""Reaches a server. Whatever the address, the result is a non-blocking socket."""

import select
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ncai._core.exchange import Exchange
from ncai._destination import Destination
from ncai._failures import Unreachable
from ncai._options import ConnectOptions
from ncai_protocol.address import Address, ExecAddress, TcpAddress, UnixAddress

if TYPE_CHECKING:
    from ssl import SSLSocket

    from ncai._command import Command

CONNECT_SECONDS = 10.0
HEARTBEAT_SECONDS = 30.0
HELLO_SECONDS = 60.0


class Transport:
    """Moves bytes between an `Exchange` and the server, and never waits."""

    def __init__(self, sock: socket.socket, name: str, command: "Command | None" = None) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.name = name
        self._command = command

    def flush(self, exchange: Exchange) -> None:
        """Sends as much of the outbox as the socket takes."""
        try:
            while exchange.outbox:
                exchange.sent(self.socket.send(exchange.outbox[0]))
        except BlockingIOError:
            pass
        except OSError:
            # The server's last words may be unread yet. Reading finds them, and then the end.
            exchange.outbox.clear()

    def fill(self, exchange: Exchange) -> None:
        """Receives what has arrived."""
        try:
            size = self.socket.recv_into(exchange.space())
        except BlockingIOError:
            return
        except OSError as error:
            exchange.fail(f"the connection to {self.name} was lost: {error.strerror}")
            return
        if size:
            exchange.received(size)
        else:
            exchange.fail(f"{self.name} closed the connection")

    def has_input(self) -> bool:
        if sys.platform == "win32":
            return bool(select.select([self.socket], [], [], 0)[0])
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """Ends the connection, which wakes whoever waits on the socket."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Blocks while a server of our own lets go of its targets."""
        self.hang_up()
        self.socket.close()
        if self._command is not None:
            self._command.reap()


class _TlsTransport(Transport):
    socket: "SSLSocket"

    def fill(self, exchange: Exchange) -> None:
        """The rest of a record is decrypted already, and the socket would not wake us for it."""
        super().fill(exchange)
        while exchange.failure is None and self.socket.pending():
            super().fill(exchange)


def hello(where: Destination, options: ConnectOptions) -> dict[str, Any]:
    """The parameters of `server.hello`."""
    if unknown := options.keys() - ConnectOptions.__optional_keys__:
        raise TypeError(f"connect() has no parameter {min(unknown)!r}")
    remote = isinstance(where.address, TcpAddress | ExecAddress)
    return {"token": where.token, "heartbeat": HEARTBEAT_SECONDS if remote else None, **options}


def dial(address: Address | None) -> Transport:
    """Blocks. Without an address it starts a private server."""
    name = "the private server" if address is None else f"the server at {address}"
    try:
        match address:
            case UnixAddress():
                return Transport(_dial_unix(address), name)
            case TcpAddress():
                return (_TlsTransport if address.tls else Transport)(_dial_tcp(address), name)
            case _:
                command = _start(address)
                return Transport(command.socket, name, command)
    except OSError as error:
        raise Unreachable(f"cannot reach {name}: {error.strerror or error}") from None


def _dial_unix(address: UnixAddress) -> socket.socket:
    if sys.platform == "win32":
        raise OSError("Python has no Unix sockets on Windows; use tcp:// or exec:")
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(CONNECT_SECONDS)
        sock.connect(address.path)
    except BaseException:
        sock.close()
        raise
    return sock


def _dial_tcp(address: TcpAddress) -> socket.socket:
    sock = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if address.tls:
        from ncai._tls import secure  # Importing ssl would slow every other connection.

        return secure(sock, address)
    return sock


def _start(address: ExecAddress | None) -> "Command":
    # Importing subprocess would slow every start of the command line.
    from ncai._command import Command

    return Command.private_server() if address is None else Command.run(address.argv)
