"""Acts on the stops that are the plugin's own business, and keeps them from the test.

A helper's breakpoint suspends only the thread that hits it. `divert` takes that event out of the
stream, and `work` later acts on it and lets the thread go, whatever the test is doing meanwhile.
The test's own resumes come through `resume`, so that they leave such threads alone.

`divert` runs inside a read and must not wait. Whatever is async here needs the debugger's lock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from ncai._core.backlog import RawEvent
from ncai._core.exchange import Result, ResultHook
from ncai._core.session_log import ENDINGS, SessionLog
from ncai._postmortem import CRASH_SIGNALS, Postmortem
from ncai.errors import (
    ConnectionLost,
    Error,
    InvalidEnvironment,
    NotAvailable,
    NotFound,
    TargetExited,
    ThreadNotAlive,
    ThreadNotSuspended,
    ThreadSuspended,
    Timeout,
)

from ..connection import Connection
from .passage import Passage

ANSWER_SECONDS = 120.0
GONE = (TargetExited, InvalidEnvironment, ConnectionLost)

_DEPTH = 64
_STEPS = ("thread.step", "thread.runTo")


class Helper(Protocol):
    _director: Director

    async def _reached(self, breakpoint: int, thread: int, address: int) -> None: ...

    def _account(self) -> tuple[str, list[dict[str, Any]]]:
        """What it has done, for a report: a sentence, and perhaps frames to follow it."""


class Poll(Protocol):
    async def __call__(self, threads: list[dict[str, Any]]) -> None: ...


class Waiter:
    """Waits for what a waiting resume of one thread, or with None of all, would answer with."""

    def __init__(self, thread: int | None) -> None:
        self.thread = thread
        self.event: RawEvent | None = None

    def offer(self, event: RawEvent) -> None:
        own = self.thread is not None and event.get("thread") == self.thread
        if self.event is None and (
            event["kind"] in ENDINGS
            or event["suspended"] == "all"
            or (event["suspended"] == "thread" and (own or self.thread is None))
            or (event["kind"] == "threadEnd" and own)
        ):
            self.event = event


class Director:
    def __init__(self, connection: Connection, log: SessionLog) -> None:
        self.connection = connection
        self.log = log
        self.helpers: dict[int, Helper] = {}
        """By breakpoint. A forked child shares them, since it has copies under the same ids."""
        self.postmortem = Postmortem(log)
        self.has_helpers = False
        self.frozen = True
        """The test believes all threads suspended, so none may be let go."""
        self.queue: deque[RawEvent] = deque()
        self.held: set[int] = set()
        self.passages: dict[int, list[Passage]] = {}
        self.polls: list[Poll] = []
        """No event tells that a thread has blocked, so these are shown the threads now and then."""
        self.waiters: list[Waiter] = []
        self.stopped: int | None = None
        """The thread of the latest stop that the test was shown."""
        self._shown: deque[RawEvent] = deque()
        """Helpers' hits that the test was shown too. They are acted on when it resumes."""
        self._overtaken: set[int] = set()
        """Threads that we let go just as all were stopped, until we have stopped them again."""
        self._early: list[RawEvent] = []
        """What those ran into meanwhile. The test gets each when it resumes, like queued hits."""
        self._run_alone: set[int] = set()
        self._test_steps: set[int] = set()
        self._own_steps: set[int] = set()
        self._echoes: set[tuple[str, int]] = set()

    async def call(self, method: str, hook: ResultHook | None = None, **params: Any) -> Result:
        connection = self.connection
        pending = connection.exchange.prepare(hook)
        await connection.send(pending, method, {"session": self.log.session, **params})
        if not await connection.wait(pending.answered, ANSWER_SECONDS):
            raise Timeout(f"the server did not answer {method} within {ANSWER_SECONDS:g} seconds")
        return pending.result()

    async def dump(self, *, variables: bool = False) -> list[dict[str, Any]]:
        result = await self.call("stack.dump", depth=_DEPTH, variables=variables)
        threads: list[dict[str, Any]] = result["threads"]
        return threads

    def accounts(self) -> list[tuple[str, list[dict[str, Any]]]]:
        helpers = dict.fromkeys(tuple(self.helpers.values()))
        return [helper._account() for helper in helpers if helper._director is self]

    async def describe(self) -> str:
        """The process as it is now, for a failure's report."""
        threads, trouble = [], None
        if self.log.end is None:
            try:
                threads = await self.dump()
            except Error as error:
                trouble = str(error)
        return self.postmortem.report(threads, trouble, self.accounts())

    # Events.

    def divert(self, event: RawEvent) -> bool:
        kind, thread = event["kind"], event.get("thread", 0)
        if (kind, thread) in self._echoes and not event.get("all"):
            self._echoes.discard((kind, thread))
            return True
        hits = [number in self.helpers for number in event.get("breakpoints", ())]
        if event["suspended"] == "thread":
            # A hit has ended the thread's step, so the test must hear of it if the step is its own.
            own = all(hits) and thread not in self._test_steps if hits else False
            if own or (kind == "step" and thread in self._own_steps):
                self._own_steps.discard(thread)
                self.queue.append(event)
                return True
        elif kind == "signal" and self._is_crash(event):
            self._own_steps.clear()
            self.queue.append(event)
            return True
        if thread in self._overtaken and event["suspended"] != "none":
            self._early.append(event)
            return True
        if any(hits):
            self._shown.append(event)
        self._note(event)
        return False

    def _is_crash(self, event: RawEvent) -> bool:
        suspends = event["suspended"] == "all"
        return self.postmortem.catches_crashes and suspends and event.get("name") in CRASH_SIGNALS

    def _note(self, event: RawEvent) -> None:
        thread = event.get("thread", 0)
        if event["suspended"] != "none":
            self.stopped = thread
            for each in (self._run_alone, self._test_steps, self._own_steps):
                each.clear() if event["suspended"] == "all" else each.discard(thread)
            self.frozen = self.frozen or event["suspended"] == "all"
        elif event["kind"] == "resume" and event.get("all"):
            self.frozen = False
        for waiter in tuple(self.waiters):
            waiter.offer(event)

    async def work(self) -> None:
        """Deals with the oldest diverted event, if there still is one."""
        if not self.queue:
            return
        event = self.queue.popleft()
        with self._unattended():
            if event["kind"] == "signal":
                await self._crash(event)
            else:
                await self._act(event)
                await self.let_go(event["thread"])

    async def poll(self) -> None:
        if self.log.end is not None:
            self.polls.clear()
        for poll in tuple(self.polls):
            with self._unattended():
                await poll((await self.call("thread.list"))["threads"])

    @contextmanager
    def _unattended(self, helper: Helper | None = None) -> Iterator[None]:
        """No call of the test's is there to raise an error, so its next wait does."""
        try:
            yield
        except (*GONE, ThreadNotAlive):
            pass
        except Error as error:
            if helper is not None:
                error.add_note(f"It came from {helper!r}.")
            self.postmortem.blame(error)
            self.connection.wake()

    async def _act(self, event: RawEvent) -> None:
        for number in event.get("breakpoints", ()):
            if (helper := self.helpers.get(number)) is None:
                continue
            with self._unattended(helper):
                if helper._director is self:
                    await helper._reached(number, event["thread"], event["address"])
                else:
                    with suppress(NotFound):
                        await self.call("breakpoint.clear", breakpoint=number)

    async def _crash(self, event: RawEvent) -> None:
        """The signal is then delivered, so the program dies or recovers as it would without us."""
        self.postmortem.signalled(event, [])
        try:
            self.postmortem.signalled(event, await self.dump(variables=True))
        finally:
            if self.frozen:
                await self.call("thread.resume", thread=event["thread"])
            else:
                await self._resume_all({}, None, also=event["thread"])

    # Letting threads go.

    async def let_go(self, thread: int) -> None:
        """Resumes a thread that we have suspended, unless something else wants it suspended."""
        if thread in self.held or thread in self._queued():
            return
        with suppress(ThreadNotAlive, ThreadNotSuspended):
            step = await self._next_step(thread)
            if self._may_run(thread):
                await self._run(thread, step)

    def _may_run(self, thread: int) -> bool:
        return not self.frozen or thread in self._run_alone

    async def _next_step(self, thread: int) -> dict[str, str] | None:
        """Ends the thread's passages that are over, and gives the step that the others need."""
        if thread not in self.passages:
            return None
        try:
            frames = (await self.call("stack.trace", thread=thread))["frames"]
        except ThreadNotAlive:
            frames = []
        steps = []
        for passage in self.passages.pop(thread):
            if (step := passage.step(frames)) is None:
                await passage.done(thread)
            else:
                self.passages.setdefault(thread, []).append(passage)
                steps.append(step)
        return steps[-1] if steps else None

    async def _run(self, thread: int, step: dict[str, str] | None) -> None:
        def note(_: Result) -> None:
            if not self._may_run(thread):
                self._overtaken.add(thread)

        self._echoes.add(("resume", thread))
        try:
            if step is None:
                await self.call("thread.resume", note, thread=thread)
            else:
                self._own_steps.add(thread)
                await self.call("thread.step", note, thread=thread, others="stay", **step)
        except Error:
            self._echoes.discard(("resume", thread))
            self._own_steps.discard(thread)
            raise
        if thread in self._overtaken:
            # Our request crossed a stop of all threads, which must hold for this one too.
            try:
                await self.suspend_quietly(thread)
            finally:
                self._overtaken.discard(thread)

    async def suspend_quietly(self, thread: int) -> bool:
        """False if something else has suspended it first."""
        self._echoes.add(("suspend", thread))
        try:
            await self.call("thread.suspend", thread=thread)
        except ThreadSuspended:
            self._echoes.discard(("suspend", thread))
            return False
        self._own_steps.discard(thread)
        return True

    def _queued(self) -> Collection[int]:
        return {event["thread"] for event in tuple(self.queue)}

    # The test's own calls.

    async def resume(self, method: str, params: dict[str, Any], hook: ResultHook | None) -> None:
        """Makes any of the calls that run threads, without its wait."""
        while self._shown:
            await self._act(self._shown.popleft())
        for event in self._early:
            if params.get("thread") is None or int(params["thread"]) == event["thread"]:
                await self._show_early(event, hook)
                return
        if method == "session.resume":
            await self._resume_all(params, hook)
            return
        thread = int(params["thread"])
        self.held.discard(thread)
        if method in _STEPS and (self.held or self.passages or self.queue):
            if params.get("others") == "run":
                raise NotAvailable('a step with others="run" would resume a thread that is held')
            params = {**params, "others": "stay"}
        self._run_alone.add(thread)
        if method in _STEPS:
            self._test_steps.add(thread)
        elif thread in self.passages and params.get("signal") is None:
            await self.let_go(thread)
            return
        try:
            await self.call(method, hook, **params)
        except Error:
            self._test_steps.discard(thread)
            raise

    async def _show_early(self, event: RawEvent, hook: ResultHook | None) -> None:
        def show(_: Result) -> None:
            if hook is not None:
                hook({})
            self.connection.exchange.announce(event)

        self._early.remove(event)
        # Any call will do: events are announced while its reply is read.
        await self.call("thread.list", show)

    async def _resume_all(
        self, params: dict[str, Any], hook: ResultHook | None, also: int | None = None
    ) -> None:
        spared = {int(thread) for thread in params.get("except") or ()}
        left = set(spared)
        if self.has_helpers:
            # A running thread may hit a helper's breakpoint before the resume arrives.
            threads = (await self.call("thread.list"))["threads"]
            left |= {each["thread"] for each in threads if not each["suspended"]}
        left |= {*self._queued(), *self.held, *self.passages}
        left.discard(also or 0)
        self.frozen = False
        if not any(event["kind"] == "signal" for event in tuple(self.queue)):
            await self.call("session.resume", hook, **{**params, "except": sorted(left) or None})
        for thread in self.passages.keys() - spared - self._own_steps - {also}:
            await self.let_go(thread)

    async def suspend(self, hook: ResultHook | None) -> Result:
        result = await self.call("session.suspend", hook)
        self.frozen = True
        self._run_alone.clear()
        for event in [each for each in tuple(self.queue) if each["kind"] == "breakpoint"]:
            # The test is about to look at these threads, so they must not move.
            self.queue.remove(event)
            self._shown.append(event)
        cause = result["event"]
        if cause["kind"] == "breakpoint" and self.helpers.keys() >= {*cause["breakpoints"]}:
            # No thread was running, so the server has named the hit that stopped the last one.
            return result | {"event": cause | {"kind": "suspend", "breakpoints": []}}
        return result
