"""The ways into the blocking API."""

from collections.abc import Callable
from functools import partial
from typing import Unpack

from ncai._options import Argv, AttachOptions, ConnectOptions, LaunchOptions
from ncai._transport import dial, hello, resolve
from ncai_protocol.address import Address, parse_address

from .client import Client, greet
from .connection import Connection
from .target import Target


def connect(
    address: str | None = None, token: str | None = None, **options: Unpack[ConnectOptions]
) -> Client:
    """Connects to `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`.

    The address is by default that of a plain `ncai serve`, and the token `NCAI_TOKEN`.
    The options are those of `server.hello`; `heartbeat` is 30 seconds except on a Unix socket.
    """
    return _connect(resolve(address), token, **options)


def launch(
    argv: Argv,
    *,
    address: str | None = None,
    token: str | None = None,
    **options: Unpack[LaunchOptions],
) -> Target:
    """Starts a program, suspended, through the server at `address` or else a private one.

    Closing the target kills the program, unless it was detached or has `keep_alive`.
    """
    return _open(address, token, lambda client: client.launch(argv, **options))


def attach(
    pid: int | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    **options: Unpack[AttachOptions],
) -> Target:
    """Attaches to a process through the server at `address`, or else a private one.

    Closing the target detaches, and the process runs on.
    """
    return _open(address, token, lambda client: client.attach(pid, **options))


def _connect(
    address: Address | None, token: str | None, **options: Unpack[ConnectOptions]
) -> Client:
    terms = hello(address, token, options)
    connection = Connection(dial(address), partial(dial, address))
    try:
        return greet(connection, terms)
    except BaseException:
        connection.close()
        raise


def _open(address: str | None, token: str | None, start: Callable[[Client], Target]) -> Target:
    client = _connect(None if address is None else parse_address(address), token)
    try:
        target = start(client)
    except BaseException:
        client.close()
        raise
    target._owns_connection = True
    return target
