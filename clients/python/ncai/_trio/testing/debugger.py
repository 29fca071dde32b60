"""The processes of one test."""

import os
from contextlib import AbstractAsyncContextManager, suppress
from time import monotonic
from typing import Unpack

from ncai._core.backlog import RawEvent
from ncai._core.session_log import SessionLog
from ncai._options import Argv, AttachOptions, LaunchOptions
from ncai._postmortem import Postmortem
from ncai.errors import ConnectionLost, Error

from .. import target as plain
from ..client import Client
from .director import Director
from .guard import Guard
from .target import Target

_POLL_SECONDS = 0.02


class Debugger:
    """Launches and attaches. When the test ends, it kills the former and detaches the latter."""

    def __init__(
        self,
        client: Client,
        lock: AbstractAsyncContextManager[object],
        timeout: float | None,
        *,
        private: bool,
    ) -> None:
        self.timeout = timeout
        """The seconds that a wait gets if it names no `timeout`. None is no limit."""
        self._client = client
        self._connection = client._connection
        self._lock = lock
        self._private = private
        self._directors: dict[SessionLog, Director] = {}
        self._targets: list[Target] = []
        self._connection.exchange.divert = self._divert

    async def launch(
        self, argv: Argv, *, catch_crashes: bool = True, **options: Unpack[LaunchOptions]
    ) -> Target:
        """Starts a program, suspended. Without `catch_crashes`, a crash is a stop like another."""
        if self._private and not options.get("container"):
            options = _from_here(options)
        target = self._adopt(await self._client.launch(argv, **options), catch_crashes)
        target._guard.director.postmortem.name = os.path.basename(argv[0])
        return target

    async def attach(
        self,
        pid: int | None = None,
        *,
        catch_crashes: bool = True,
        **options: Unpack[AttachOptions],
    ) -> Target:
        """Attaches to a process, which is then suspended unless `suspend` is false."""
        target = self._adopt(await self._client.attach(pid, **options), catch_crashes)
        director = target._guard.director
        async with self._lock:
            threads = (await director.call("thread.list"))["threads"]
            director.frozen = all(thread["suspended"] for thread in threads)
        return target

    def _adopt(self, opened: plain.Target, catch_crashes: bool) -> Target:
        target = Target(self._guard_for, opened._log, kill=opened._kill_on_close)
        self._targets.append(target)
        target._guard.director.postmortem.catches_crashes = catch_crashes
        return target

    def _guard_for(self, log: SessionLog) -> Guard:
        return Guard(self._director_for(log), self._lock, lambda: self.timeout)

    def _director_for(self, log: SessionLog) -> Director:
        if log not in self._directors:
            director = Director(self._connection, log)
            for parent in tuple(self._directors.values()):
                if log in parent.log.children:
                    director.postmortem.catches_crashes = parent.postmortem.catches_crashes
                    director.helpers, director.has_helpers = parent.helpers, parent.has_helpers
            self._directors.setdefault(log, director)
        return self._directors[log]

    def _divert(self, log: SessionLog, event: RawEvent) -> bool:
        return self._director_for(log).divert(event)

    async def _serve(self) -> None:
        """Runs beside the test until the connection closes, so that helpers need no waiting."""

        def polling() -> bool:
            return any(each.polls for each in tuple(self._directors.values()))

        def wanted() -> bool | None:
            queued = any(each.queue for each in tuple(self._directors.values()))
            return queued or (pause is None and polling()) or None

        next_poll = 0.0
        with suppress(ConnectionLost):
            while True:
                pause = _POLL_SECONDS if polling() else None
                await self._connection.wait(wanted, pause)
                self._connection.exchange.check()
                if poll := monotonic() >= next_poll:
                    next_poll = monotonic() + _POLL_SECONDS
                for director in tuple(self._directors.values()):
                    async with self._lock:
                        await director.work()
                        if poll:
                            await director.poll()

    async def _catch_up(self) -> None:
        """Deals with all that has happened so far, since a crash may be on its way to us."""
        for director in tuple(self._directors.values()):
            with suppress(Error):
                async with self._lock:
                    if director.log.end is None:
                        await director.call("thread.list")
                    for _ in range(len(director.queue)):
                        await director.work()

    def _raise_unnoticed(self) -> None:
        """Raises what has gone wrong and no wait has told the test."""
        for postmortem in self._postmortems():
            postmortem.raise_blamed()
            postmortem.raise_crash(imminent=True)

    def _postmortems(self) -> list[Postmortem]:
        return [director.postmortem for director in tuple(self._directors.values())]

    async def _take_notes(self) -> None:
        """Describes each process before it is closed, in case the test has failed."""
        for director in tuple(self._directors.values()):
            if director.postmortem.at_failure is None:
                director.postmortem.at_failure = await director.describe()

    async def _close(self) -> None:
        while self._targets:
            # If this fails, the server does the same when the connection closes.
            with suppress(Error):
                await self._targets.pop().close()


def _from_here(options: LaunchOptions) -> LaunchOptions:
    """A private server has the test's environment and folder only as they were at its start."""
    here: LaunchOptions = {**options, "cwd": os.path.abspath(options.get("cwd") or os.curdir)}
    if options.get("inherit_env", True):
        here["env"] = {**os.environ, **(options.get("env") or {})}
        here["inherit_env"] = False
    return here
