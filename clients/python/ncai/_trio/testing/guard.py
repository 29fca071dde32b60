"""Stands between a test's target and the connection, so that no wait is endless or unexplained."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, TypeVar

from ncai._core.backlog import RawEvent
from ncai._core.encoding import Params
from ncai._core.exchange import Result, ResultHook
from ncai._core.session_log import ENDINGS
from ncai.errors import TargetExited, Timeout

from .director import ANSWER_SECONDS, Director, Waiter

T = TypeVar("T")

_RESUMES = ("session.resume", "thread.resume", "thread.step", "thread.runTo")
_WHOSE = " (pytest's ncai_timeout)"


class Guard:
    """To a `Target` it is the connection."""

    def __init__(
        self,
        director: Director,
        lock: AbstractAsyncContextManager[object],
        patience: Callable[[], float | None],
    ) -> None:
        self.director = director
        self.lock = lock
        self._connection = director.connection
        self._postmortem = director.postmortem
        self._patience = patience

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def shielded(self) -> AbstractContextManager[object]:
        return self._connection.shielded()

    async def call(self, method: str, params: Params, hook: ResultHook | None = None) -> Result:
        director = self.director
        if params.get("session") == director.log.session:
            if method in _RESUMES and params.get("wait"):
                result = {"event": await self._run(method, params)}
                if hook is not None:
                    hook(result)
                return result
            if method in _RESUMES:
                async with self.lock:
                    await director.resume(method, dict(params), hook)
                return {}
            if method == "session.suspend":
                async with self.lock:
                    return await director.suspend(hook)
        return await self._call(method, params, hook)

    async def wait(self, take: Callable[[], T | None], timeout: float | None = None) -> T | None:
        if timeout is None:
            return await self.expect(take, None, "what the test waits for did not come")
        return await self._wait(take, timeout)

    async def expect(self, take: Callable[[], T | None], timeout: float | None, lack: str) -> T:
        limit = self._patience() if timeout is None else timeout
        if (taken := await self._wait(take, limit)) is None:
            raise Timeout(f"{lack} within {limit:g} seconds{_WHOSE * (timeout is None)}")
        return taken

    async def _wait(self, take: Callable[[], T | None], timeout: float | None) -> T | None:
        log, postmortem = self.director.log, self._postmortem

        def take_unless_failed() -> T | None:
            postmortem.raise_blamed()
            try:
                taken = take()
            except TargetExited:
                postmortem.raise_crash()
                raise
            # What came before a crash is still the test's to take.
            if taken is None or taken is log.end or taken == {}:
                postmortem.raise_crash()
            return taken

        taken = await self._connection.wait(take_unless_failed, timeout)
        if taken is None and timeout:
            # Now, since the test's `with` blocks change the process on the failure's way out.
            postmortem.at_timeout = await self.director.describe()
        return taken

    async def _call(self, method: str, params: Params, hook: ResultHook | None) -> Result:
        connection, patience = self._connection, self._patience()
        if params.get("timeout") is not None:
            patience = None
        elif patience is not None and not (method == "session.wait" and not params.get("kinds")):
            # Reading a large debug file may take longer than a test cares to wait for a stop.
            patience = max(patience, ANSWER_SECONDS)
        pending = connection.exchange.prepare(hook)
        try:
            await connection.send(pending, method, params)
            if not await connection.wait(pending.answered, patience):
                raise Timeout(f"the server did not answer {method} within {patience:g} seconds")
        except BaseException:
            connection.cancel(pending)
            raise
        return pending.result()

    async def _run(self, method: str, params: Params) -> RawEvent:
        """The server would answer a waiting call with a helper's hit, so the wait is done here."""
        director, log = self.director, self.director.log
        waiter = Waiter(None if method == "session.resume" else int(params["thread"]))
        try:
            async with self.lock:
                director.waiters.append(waiter)
                if log.end is None:
                    unwaited = {**params, "wait": None, "timeout": None}
                    await director.resume(method, unwaited, None)
        except TargetExited:
            pass
        except BaseException:
            if waiter in director.waiters:
                director.waiters.remove(waiter)
            raise
        try:
            event = await self.expect(
                lambda: waiter.event or log.end, params.get("timeout"), "the target did not stop"
            )
        finally:
            director.waiters.remove(waiter)
        if params.get("registers") and event["kind"] not in (*ENDINGS, "threadEnd"):
            names = params["registers"]
            read = await director.call("register.read", thread=event["thread"], names=names)
            return event | {"registers": read["values"]}
        return event
