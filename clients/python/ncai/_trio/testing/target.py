"""A process under test."""

from __future__ import annotations

import errno as errnos
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import SupportsIndex, cast

from ncai._core.session_log import SessionLog, ended
from ncai._core.spelling import as_expression
from ncai._options import Assignable, Place
from ncai.errors import Error

from .. import target as plain
from ..connection import Connection
from ..variables import Variable
from .guard import Guard
from .helpers import ForcedReturn, Hold


class Target(plain.Target):
    """A `Target` whose waits time out and report a crash, with helpers that steer the process."""

    def __init__(
        self, guard_for: Callable[[SessionLog], Guard], log: SessionLog, *, kill: bool
    ) -> None:
        self._guard_for = guard_for
        self._guard = guard_for(log)
        super().__init__(cast(Connection, self._guard), log, kill=kill)

    async def finish(self, *, timeout: float | None = None) -> int:
        """Runs the process to its end, past any stops, and gives its `exit_code`."""
        async for _ in self.stops(timeout=timeout):
            pass
        if self.exit_code is None:
            assert self._log.end is not None
            raise ended(self._log.end, "so it has no exit code")
        return self.exit_code

    async def force_return(
        self,
        function: str,
        value: Assignable | None = None,
        *,
        ignore: int = 0,
        count: int | None = None,
        condition: str | None = None,
        within: str | None = None,
        thread: SupportsIndex | None = None,
        module: str | None = None,
        errno: int | str | None = None,
    ) -> ForcedReturn:
        """From now on, calls of `function` return `value` without running, and nothing stops.

        Only calls match for which `condition` holds, that `thread` makes, and that have the
        function `within` among their callers. The first `ignore` of those run as usual, and it
        ends after `count`. `errno` is set in the calling thread.
        """
        if ignore < 0 or (count is not None and count < 1):
            raise ValueError("`ignore` must be 0 or more, and `count` 1 or more")
        helper = ForcedReturn(
            self._guard,
            self._session,
            function,
            None if value is None else as_expression(value),
            ignore=ignore,
            count=count,
            within=within,
            errno=_errno_number(errno) if isinstance(errno, str) else errno,
        )
        try:
            async with self._guard.lock:
                await helper._start(condition, module=module, thread=_id(thread))
        except Error:
            await helper.clear()
            raise
        return helper

    async def hold(
        self,
        place: Place,
        *,
        until: Place | None = None,
        or_blocked: bool = False,
        condition: str | None = None,
        thread: SupportsIndex | None = None,
        module: str | None = None,
    ) -> Hold:
        """Holds the first thread that comes to `place`, while the others run.

        It goes on once another thread has passed `until`: run that line or instruction, or returned
        from that function. With `or_blocked` it also goes on once another waits for a mutex that it
        owns. With neither it stays until the hold is cleared.
        """
        helper = Hold(self._guard, self._session, place, until, or_blocked)
        try:
            async with self._guard.lock:
                await helper._start(condition, module, _id(thread))
        except Error:
            await helper.clear()
            raise
        return helper

    async def call(
        self,
        function: str,
        *arguments: Assignable,
        returns: str | None = None,
        timeout: float | None = None,
    ) -> Variable:
        """Calls a function in the process, in the thread of the latest stop if it is still there.

        Otherwise it borrows the oldest thread, wherever that is, and lets it run on afterwards.
        """
        director = self._guard.director
        async with self._guard.lock:
            threads = (await director.call("thread.list"))["threads"]
            live = [each for each in threads if each["state"] != "zombie"]
            stopped = [t for t in live if t["suspended"] and t["thread"] == director.stopped]
            chosen = (stopped or live)[0]
            thread = self.thread(chosen["thread"])
            borrowed = not chosen["suspended"] and await director.suspend_quietly(thread.id)
            try:
                return await thread.call(function, *arguments, returns=returns, timeout=timeout)
            finally:
                if borrowed:
                    with self._guard.shielded(), suppress(Error):
                        await director.let_go(thread.id)

    async def __aexit__(self, *exception: object) -> None:
        try:
            if isinstance(exception[1], Exception) and not self.ended:
                with self._guard.shielded():
                    director = self._guard.director
                    director.postmortem.at_failure = await director.describe()
        finally:
            await self.close()

    def _child(self, log: SessionLog) -> plain.Target:
        if log not in self._children:
            self._children.setdefault(log, Target(self._guard_for, log, kill=self._kill_on_close))
        return self._children[log]


def _id(thread: SupportsIndex | None) -> int | None:
    return None if thread is None else int(thread)


def _errno_number(name: str) -> int:
    if sys.platform != "linux":
        raise ValueError(f"errors have other numbers here than on Linux; give {name}'s number")
    if not isinstance(number := getattr(errnos, name, None), int):
        raise ValueError(f"there is no errno {name!r}; give a name such as ENOMEM, or a number")
    return number
