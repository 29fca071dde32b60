"""A connection to a server."""

import os
from contextlib import suppress
from typing import Self, Unpack

from ncai._core.encoding import Params, camel_case
from ncai._core.session_log import SessionLog
from ncai._options import Argv, AttachOptions, LaunchOptions, StrPath
from ncai._transport import HELLO_SECONDS
from ncai.errors import ConnectionLost, Error, InvalidParams, ServerError, Unreachable
from ncai.types import ServerHelloResult

from .api import Api
from .connection import Connection
from .events import EventSource
from .target import Target

_GOODBYE_SECONDS = 2.0


class Client(Api, EventSource):
    """A connection to a server, with every method of the protocol. Get one from `connect`."""

    def __init__(self, connection: Connection, hello: ServerHelloResult, terms: Params) -> None:
        super().__init__(connection)
        self._terms = terms
        self.hello = hello
        """What the server said of itself."""

    async def launch(self, argv: Argv, **options: Unpack[LaunchOptions]) -> Target:
        """Starts a program, suspended. The options are those of `session.launch`."""
        if isinstance(argv, str | os.PathLike):
            raise TypeError(f"argv is a list of arguments, such as [{argv!r}]")
        params = camel_case({"argv": argv, **options})
        return await self._open("session.launch", params, kill=not options.get("keep_alive"))

    async def attach(self, pid: int | None = None, **options: Unpack[AttachOptions]) -> Target:
        """Attaches to a process or joins its session. The options are those of `session.attach`."""
        return await self._open("session.attach", camel_case({"pid": pid, **options}), kill=False)

    async def open_core(
        self, path: StrPath, *, executable: StrPath | None = None, sysroot: StrPath | None = None
    ) -> Target:
        """Opens a core file of the server's. The target's `wait` tells what the process died of."""
        params = {"path": path, "executable": executable, "sysroot": sysroot}
        return await self._open("session.openCore", params, kill=False)

    async def reconnect(self) -> None:
        """Takes up a lost connection, within its `grace`. Its targets get the events they missed.

        It may be tried again after `Unreachable`. `NotFound` means that it is too late.
        """
        connection, token = self._connection, self.hello.resume_token
        if token is None:
            raise ValueError("only a client that has connected with `grace` can reconnect")
        await connection.reopen()
        try:
            self.hello = await _hello(connection, {**self._terms, "resume": token})
            sessions = self.hello.sessions or []
            for session in sessions:
                after = connection.exchange.heard.get(session, 0)
                await connection.call("session.attach", {"session": session, "after": after})
            if sessions and sessions[-1] != self.hello.session:
                # Back to the default session. If there was none, this fails and leaves none.
                with suppress(ServerError):
                    await connection.call("session.attach", {"session": self.hello.session})
        except BaseException:
            await connection.close()
            raise

    async def close(self) -> None:
        """Hangs up. The server treats the sessions that are left as those of a lost client."""
        connection = self._connection
        try:
            if self.hello.resume_token is not None:
                # It is not coming back, so nothing should be held for it.
                with connection.shielded(), suppress(Error):
                    pending = connection.exchange.prepare()
                    await connection.send(pending, "server.hello", {"grace": 0})
                    await connection.wait(pending.answered, _GOODBYE_SECONDS)
        finally:
            await connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _open(self, method: str, params: Params, *, kill: bool) -> Target:
        connection = self._connection
        logs: list[SessionLog] = []
        pending = connection.exchange.prepare(
            lambda session: logs.append(connection.exchange.follow(session))
        )
        await connection.send(pending, method, params)
        try:
            await connection.wait(pending.answered)
        except BaseException:
            # The server opens the session all the same, and would leave its process suspended.
            with connection.shielded(), suppress(Error):
                await connection.wait(pending.answered)
                if logs:
                    await Target(connection, logs[0], kill=kill).close()
            raise
        pending.result()
        return Target(connection, logs[0], kill=kill)


async def greet(connection: Connection, params: Params) -> Client:
    try:
        hello = await _hello(connection, params)
    except InvalidParams as error:
        if error.data.get("path") != ["heartbeat"] or "no such parameter" not in error.message:
            raise
        params = {**params, "heartbeat": None}  # The server is older than heartbeats.
        hello = await _hello(connection, params)
    return Client(connection, hello, params)


async def _hello(connection: Connection, params: Params) -> ServerHelloResult:
    pending = connection.exchange.prepare()
    try:
        await connection.send(pending, "server.hello", params)
        answered = await connection.wait(pending.answered, HELLO_SECONDS)
    except ConnectionLost as error:
        raise Unreachable(f"no answer to server.hello: {error}") from None
    if not answered:
        raise Unreachable(f"no answer to server.hello within {HELLO_SECONDS:.0f} seconds")
    hello = ServerHelloResult(pending.result())
    if seconds := params.get("heartbeat"):
        connection.keep_pulse(seconds)
    return hello
