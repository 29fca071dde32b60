"""Opens a debugger whose helpers work in a task."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ncai._destination import Destination

from ..entry import _connect
from .debugger import Debugger


@asynccontextmanager
async def opened(where: Destination, timeout: float | None) -> AsyncIterator[Debugger]:
    async with _connect(where) as client:
        debugger = Debugger(client, trio.Lock(), timeout, private=where.address is None)
        client._connection._nursery.start_soon(debugger._serve)
        try:
            yield debugger
        finally:
            await debugger._close()
