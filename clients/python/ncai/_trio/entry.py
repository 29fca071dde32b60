"""The ways into the trio API."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Unpack

import trio

from ncai._options import Argv, AttachOptions, ConnectOptions, LaunchOptions
from ncai._transport import dial, hello, resolve
from ncai_protocol.address import Address, parse_address

from .client import Client, greet
from .connection import Connection
from .target import Target


def connect(
    address: str | None = None, token: str | None = None, **options: Unpack[ConnectOptions]
) -> AbstractAsyncContextManager[Client]:
    """Connects to `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`.

    The result is for an `async with` block.

    The address is by default that of a plain `ncai serve`, and the token `NCAI_TOKEN`.
    The options are those of `server.hello`; `heartbeat` is 30 seconds except on a Unix socket.
    """
    return _connect(resolve(address), token, **options)


@asynccontextmanager
async def launch(
    argv: Argv,
    *,
    address: str | None = None,
    token: str | None = None,
    **options: Unpack[LaunchOptions],
) -> AsyncIterator[Target]:
    """Starts a program, suspended, through the server at `address` or else a private one.

    Leaving the block kills the program, unless it was detached or has `keep_alive`.
    """
    async with (
        _connect(None if address is None else parse_address(address), token) as client,
        await client.launch(argv, **options) as target,
    ):
        yield target


@asynccontextmanager
async def attach(
    pid: int | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    **options: Unpack[AttachOptions],
) -> AsyncIterator[Target]:
    """Attaches to a process through the server at `address`, or else a private one.

    Leaving the block detaches, and the process runs on.
    """
    async with (
        _connect(None if address is None else parse_address(address), token) as client,
        await client.attach(pid, **options) as target,
    ):
        yield target


@asynccontextmanager
async def _connect(
    address: Address | None, token: str | None, **options: Unpack[ConnectOptions]
) -> AsyncIterator[Client]:
    terms = hello(address, token, options)
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            transport = await trio.to_thread.run_sync(dial, address)
            connection = Connection(transport, partial(dial, address), nursery)
            try:
                async with await greet(connection, terms) as client:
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
