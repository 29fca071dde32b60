"""The ways into the trio API."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Unpack

import trio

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
) -> AbstractAsyncContextManager[Client]:
    """Connects to `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT`, `exec:COMMAND` or a name.

    The result is for an `async with` block.

    A name is one from the config file. The address is by default `NCAI_SERVER` or else that of a
    plain `ncai serve`, and the token the named server's or else `NCAI_TOKEN`.
    The options are those of `server.hello`; `heartbeat` is 30 seconds except on a Unix socket.
    """
    server = usual_server() if address is None else address
    return _connect(destination(server, token, path_mappings), **options)


@asynccontextmanager
async def launch(
    argv: Argv,
    *,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
    **options: Unpack[LaunchOptions],
) -> AsyncIterator[Target]:
    """Starts a program, suspended, through the server at `address` or else a private one.

    Leaving the block kills the program, unless it was detached or has `keep_alive`.
    """
    async with (
        _connect(destination(address, token, path_mappings)) as client,
        await client.launch(argv, **options) as target,
    ):
        yield target


@asynccontextmanager
async def attach(
    pid: int | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
    **options: Unpack[AttachOptions],
) -> AsyncIterator[Target]:
    """Attaches to a process through the server at `address`, or else a private one.

    Leaving the block detaches, and the process runs on.
    """
    async with (
        _connect(destination(address, token, path_mappings)) as client,
        await client.attach(pid, **options) as target,
    ):
        yield target


@asynccontextmanager
async def open_core(
    path: StrPath,
    *,
    executable: StrPath | None = None,
    sysroot: StrPath | None = None,
    address: str | None = None,
    token: str | None = None,
    path_mappings: PathMappings | None = None,
) -> AsyncIterator[Target]:
    """Opens a core file through the server at `address`, or else a private one.

    The target can only be read. Its `wait` tells what the process died of.
    """
    async with (
        _connect(destination(address, token, path_mappings)) as client,
        await client.open_core(path, executable=executable, sysroot=sysroot) as target,
    ):
        yield target


@asynccontextmanager
async def _connect(where: Destination, **options: Unpack[ConnectOptions]) -> AsyncIterator[Client]:
    address, terms = where.address, hello(where, options)
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            transport = await trio.to_thread.run_sync(dial, address)
            connection = Connection(transport, partial(dial, address), nursery)
            try:
                async with await greet(connection, terms) as client:
                    if where.mappings:
                        await client.source.set_mappings(mappings=where.mappings)
                    yield client
            finally:
                await connection.close()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        (only,) = group.exceptions
    # The nursery is our own business: `except NotFound` around the block has to work.
    raise only
