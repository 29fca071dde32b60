"""The connection to the server that the settings name."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import trio

from ncai._transport import dial, hello
from ncai._trio.calls import Reply
from ncai._trio.client import Client, greet
from ncai._trio.connection import Connection
from ncai.dap import shared_server
from ncai.dap.editor import Json
from ncai.dap.request import Refusal
from ncai.dap.settings import LIFELINE, Settings
from ncai.dap.shared_server import Lifeline
from ncai.errors import ServerError, Unauthenticated
from ncai_protocol.address import ExecAddress
from ncai_protocol.limits import BATCH_CALLS

Call = tuple[str, Json]


class Link:
    def __init__(self, client: Client, directions: Json, lifeline: Lifeline | None) -> None:
        self._client = client
        self._events = client.events()
        self._lifeline = lifeline
        self.client_id = client.hello.client_id
        self.directions = directions
        """The settings that bring another adapter to the same server."""

    @classmethod
    async def open(cls, settings: Settings, nursery: trio.Nursery) -> Self:
        lifeline = None
        if settings.server is None and settings.follow_forks:
            address, lifeline = await shared_server.start()
            settings = replace(settings, server=address)
        elif isinstance(path := settings.raw.get(LIFELINE), str):
            lifeline = Lifeline(path)
        directions = {
            "server": settings.server,
            "tokenFile": settings.token_file,
            "sourceMap": settings.source_map,
            LIFELINE: lifeline and lifeline.path,
        }
        try:
            return cls(await _connect(settings, nursery), directions, lifeline)
        except BaseException:
            if lifeline is not None:
                lifeline.release()
            raise

    async def call(self, method: str, /, **params: Any) -> Json:
        return await self._client.call(method, **params)

    async def send(self, calls: Iterable[Call]) -> list[Reply]:
        """Makes the calls in one round trip, without waiting for it."""
        rest, replies = list(calls), []
        for start in range(0, len(rest), BATCH_CALLS):
            replies += await self._client.batch(rest[start : start + BATCH_CALLS])
        return replies

    async def next_event(self) -> Json:
        """Nothing is read until it is asked for, so a slow editor slows the target."""
        return (await anext(self._events)).raw

    async def close(self) -> None:
        await self._client.close()
        if self._lifeline is not None:
            self._lifeline.release()
            self._lifeline = None


async def outcome(reply: Reply) -> Json | ServerError:
    try:
        return await reply.result()
    except ServerError as error:
        return error


async def _connect(settings: Settings, nursery: trio.Nursery) -> Client:
    where = settings.destination()
    if settings.follow_forks and isinstance(where.address, ExecAddress):
        raise Refusal(
            "`followForks` needs a server that the child's adapter can reach too, and an exec:"
            " address starts a new one each time; use unix:, tcp:// or tls://"
        )
    redial = partial(dial, where.address)
    transport = await trio.to_thread.run_sync(redial, abandon_on_cancel=True)
    connection = Connection(transport, redial, nursery)
    try:
        client = await greet(connection, hello(where, {}) | {"client": "ncai dap"})
        if where.mappings:
            await client.call("source.setMappings", mappings=where.mappings)
    except BaseException as error:
        await connection.close()
        if isinstance(error, Unauthenticated) and not where.token:
            raise Refusal(f"{error}; set `tokenFile`") from None
        raise
    return client
