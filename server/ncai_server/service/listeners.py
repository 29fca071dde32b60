"""Listening sockets, and the conditions on which each may be opened."""

import contextlib
import errno
import ipaddress
import os
import socket
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ncai_protocol.address import (
    Address,
    TcpAddress,
    UnixAddress,
    default_address,
    parse_address,
)
from ncai_server.service import certificates
from ncai_server.service.options import TOKEN_VARIABLE, Options, StartupError, TlsFiles


@dataclass(frozen=True, slots=True)
class Listener:
    socket: socket.socket
    address: Address
    """With the real port."""
    identity: certificates.Identity | None = None
    """For TLS."""
    health: bool = False
    """It only says that the server is alive, and lets nobody in."""


@contextlib.contextmanager
def listening(options: Options) -> Iterator[list[Listener]]:
    try:
        addresses = [parse_address(text) for text in options.listen]
    except ValueError as error:
        raise StartupError(str(error)) from None
    encrypted = any(isinstance(address, TcpAddress) and address.tls for address in addresses)
    if not encrypted and options.tls != TlsFiles():
        raise StartupError("the --tls options need --listen tls://HOST:PORT")
    identity = certificates.load(options.tls) if encrypted else None
    with contextlib.ExitStack() as stack:
        listeners = []
        for address in addresses or [default_address()]:
            try:
                listeners.append(stack.enter_context(_listen(address, options, identity)))
            except (OSError, UnicodeError) as error:
                reason = getattr(error, "strerror", None) or error
                raise StartupError(f"cannot listen on {address}: {reason}") from None
        # Last, so that a server is never healthy before it listens everywhere.
        if options.health_socket is not None:
            listeners.append(_for_health(stack, UnixAddress(str(options.health_socket))))
        yield listeners


def _for_health(stack: contextlib.ExitStack, address: UnixAddress) -> Listener:
    try:
        return replace(stack.enter_context(_unix(address)), health=True)
    except OSError as error:
        problem = f"cannot listen on {address}: {error.strerror or error}"
    except StartupError as error:
        problem = str(error)
    raise StartupError(
        f"{problem}; that is the health socket, which --health-socket or NCAI_HEALTH_SOCKET moves"
    )


def _listen(
    address: Address, options: Options, identity: certificates.Identity | None
) -> contextlib.AbstractContextManager[Listener]:
    match address:
        case UnixAddress():
            return _unix(address)
        case TcpAddress(host, port, tls) if address == TcpAddress(host, port, tls):
            return _tcp(address, options, identity if tls else None)
        case TcpAddress():
            raise StartupError(f"cannot listen on {address}: what follows ? is for clients")
    raise StartupError(f"cannot listen on {address}: exec: is for clients; see --stdio")


@contextlib.contextmanager
def _unix(address: UnixAddress) -> Iterator[Listener]:
    path = address.path
    if address == default_address():
        _claim_directory(os.path.dirname(path))
    with socket.socket(socket.AF_UNIX) as sock:
        # Linux gives the file the socket's mode, so it is never open to others, even briefly.
        os.fchmod(sock.fileno(), 0o600)
        try:
            sock.bind(path)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            _remove_stale(address)
            sock.bind(path)
        ours = os.lstat(path)
        try:
            sock.listen(socket.SOMAXCONN)
            sock.setblocking(False)
            yield Listener(sock, address)
        finally:
            with contextlib.suppress(OSError):
                if os.path.samestat(os.lstat(path), ours):
                    os.unlink(path)


def _claim_directory(directory: str) -> None:
    """Under /tmp, another user could have made it first, to stand in for the server later."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(directory, 0o700)
    found = os.lstat(directory)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
        raise StartupError(
            f"{directory} is not a directory that only this user can write to;"
            " name another socket with --listen"
        )


def _remove_stale(address: UnixAddress) -> None:
    if not stat.S_ISSOCK(os.lstat(address.path).st_mode):
        raise StartupError(f"cannot listen on {address}: a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(address.path) != errno.ECONNREFUSED:
            raise StartupError(f"cannot listen on {address}: another server is listening there")
    os.unlink(address.path)


@contextlib.contextmanager
def _tcp(
    address: TcpAddress, options: Options, identity: certificates.Identity | None
) -> Iterator[Listener]:
    if options.token is None and options.read_only_token is None:
        raise StartupError(
            f"cannot listen on {address}: it needs a token, on loopback too;"
            f" give --token-file or set {TOKEN_VARIABLE}"
        )
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, _, _, _, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not (address.tls or options.insecure_tcp) and not ipaddress.ip_address(place[0]).is_loopback:
        raise StartupError(
            f"cannot listen on {address}: beyond loopback, plain TCP shows the token and the"
            " target's memory to the network; use tls:// or ssh, or pass --insecure-tcp"
        )
    with socket.socket(family) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(place)
        sock.listen(socket.SOMAXCONN)
        sock.setblocking(False)
        yield Listener(sock, replace(address, port=sock.getsockname()[1]), identity)
