"""The ways into the blocking API."""

from collections.abc import Callable
from typing import Unpack

from ncai._options import Argv, AttachOptions, LaunchOptions
from ncai._transport import dial, hello, resolve
from ncai_protocol.address import Address, parse_address

from .client import Client, greet
from .connection import Connection
from .target import Target


def connect(address: str | None = None, token: str | None = None) -> Client:
    """Connects to `unix:PATH`, `tcp://HOST:PORT` or `exec:COMMAND`.

    The address is by default that of a plain `ncai serve`, and the token `NCAI_TOKEN`.
    """
    return _connect(resolve(address), token)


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


def _connect(address: Address | None, token: str | None) -> Client:
    connection = Connection(dial(address))
    try:
        return greet(connection, hello(address, token))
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
