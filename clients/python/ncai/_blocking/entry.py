"""The ways into the blocking API."""

from collections.abc import Callable
from functools import partial
from typing import Unpack

from ncai._destination import Destination, destination, usual_server
from ncai._options import Argv, AttachOptions, ConnectOptions, LaunchOptions, PathMappings, StrPath
from ncai._transport import dial, hello

from .client import Client, greet
from .connection import Connection
from .target import Target


def connect(
    address: str | None = None,
    token: str | None = None,
    *,
    path_mappings: PathMappings | None = None,
    **options: Unpack[ConnectOptions],
) -> Client:
    """Connects to `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT`, `exec:COMMAND` or a name.

    A name is one from the config file. The address is by default `NCAI_SERVER` or else that of a
    plain `ncai serve`, and the token the named server's or else `NCAI_TOKEN`.
    The options are those of `server.hello`; `heartbeat` is 30 seconds except on a Unix socket.
    """
    server = usual_server() if address is None else address
    return _connect(destination(server, token, path_mappings), **options)


def launch(
    argv: Argv,
    *,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
    **options: Unpack[LaunchOptions],
) -> Target:
    """Starts a program, suspended, through the server at `address` or else a private one.

    Closing the target kills the program, unless it was detached or has `keep_alive`.
    """
    where = destination(address, token, path_mappings)
    return _open(where, lambda client: client.launch(argv, **options))


def attach(
    pid: int | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
    **options: Unpack[AttachOptions],
) -> Target:
    """Attaches to a process through the server at `address`, or else a private one.

    Closing the target detaches, and the process runs on.
    """
    where = destination(address, token, path_mappings)
    return _open(where, lambda client: client.attach(pid, **options))


def open_core(
    path: StrPath,
    *,
    executable: StrPath | None = None,
    sysroot: StrPath | None = None,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
) -> Target:
    """Opens a core file through the server at `address`, or else a private one.

    The target can only be read. Its `wait` tells what the process died of.
    """
    where = destination(address, token, path_mappings)
    return _open(
        where, lambda client: client.open_core(path, executable=executable, sysroot=sysroot)
    )


def _connect(where: Destination, **options: Unpack[ConnectOptions]) -> Client:
    address, terms = where.address, hello(where, options)
    connection = Connection(dial(address), partial(dial, address))
    try:
        client = greet(connection, terms)
        if where.mappings:
            client.source.set_mappings(mappings=where.mappings)
        return client
    except BaseException:
        connection.close()
        raise


def _open(where: Destination, start: Callable[[Client], Target]) -> Target:
    client = _connect(where)
    try:
        target = start(client)
    except BaseException:
        client.close()
        raise
    target._owns_connection = True
    return target
