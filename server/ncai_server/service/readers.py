"""Reads the channels, without a pass through trio's scheduler while requests come briskly."""

import os
import select
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import trio

from ncai_server.service.channel import Channel

_BRISK = 0.002
_LINGER = 0.001
_STREAK = 8
_LONGEST_STAY = 0.005
"""With `_BRISK`, how late a timer or a new connection may be served."""
_MOST_READERS = 32
"""Unlike trio's epoll, poll takes time for each descriptor."""


@dataclass(eq=False, slots=True)
class _Reader:
    channel: Channel
    space: Callable[[], memoryview]
    take: Callable[[int], bool]
    owner: trio.CancelScope
    waiting: trio.CancelScope = field(default_factory=trio.CancelScope)
    failure: Exception | None = None


class Readers(trio.abc.Instrument):
    """Two passes through trio were a third of what relaying a request and its reply costs.

    So after a streak of quick turns that woke no task, the task that has just read stays, and
    takes every reader's turns until one of them wakes a task or there is a lull.
    """

    def __init__(self) -> None:
        self._direct: dict[int, _Reader] = {}
        self._indirect = 0
        self._poller = select.poll()
        self._streak = 0
        self._latest = 0.0
        self._tasks: set[trio.lowlevel.Task] = set()
        self._staying = False
        self._heard = self._heard_before = -1
        """The descriptors of the latest two turns."""
        trio.lowlevel.add_instrument(self)

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        if self._staying or task not in self._tasks:
            self._streak = 0

    async def read(
        self,
        channel: Channel,
        space: Callable[[], memoryview],
        take: Callable[[int], bool],
        owner: trio.CancelScope,
    ) -> None:
        """Receives into `space()`, and gives `take` the count, until that returns False.

        The count is 0 at the end, when it must. `owner` is the scope that ends the caller.
        """
        if not channel.is_direct:
            self._indirect += 1
            try:
                while take(await channel.receive_into(space())):
                    pass
            finally:
                self._indirect -= 1
            return
        reader = self._direct[channel.input] = _Reader(channel, space, take, owner)
        self._poller.register(channel.input, select.POLLIN)
        self._tasks.add(task := trio.lowlevel.current_task())
        try:
            with reader.waiting:
                while True:
                    await trio.lowlevel.wait_readable(channel.input)
                    if self._turn(reader) and self._is_brisk():
                        self._stay()
        finally:
            self._poller.unregister(channel.input)
            del self._direct[channel.input]
            self._tasks.remove(task)
            self._streak = 0
        if reader.failure:
            raise reader.failure

    def _turn(self, reader: _Reader) -> bool:
        """Returns whether that reader goes on. It may be another task's, which gets the failure."""
        if reader.waiting.cancel_called or reader.owner.cancel_called:
            return False
        self._heard_before, self._heard = self._heard, reader.channel.input
        try:
            count = reader.channel.receive_now(reader.space())
            if count is None or reader.take(count):
                return True
        except Exception as error:
            reader.failure = error
        reader.waiting.cancel()
        self._streak = 0
        return False

    def _is_brisk(self) -> bool:
        before, self._latest = self._latest, monotonic()
        self._streak = self._streak + 1 if self._latest - before < _BRISK else 0
        return self._streak >= _STREAK

    def _stay(self) -> None:
        if self._indirect or len(self._direct) > _MOST_READERS or _awaits_room():
            self._streak = 0
            return
        end, self._staying = self._latest + _LONGEST_STAY, True
        try:
            while self._latest < end and (ready := self._await_input()):
                for descriptor, _ in ready:
                    if not (self._turn(self._direct[descriptor]) and self._is_brisk()):
                        return
        finally:
            self._staying = False

    def _await_input(self) -> list[tuple[int, int]]:
        """In a dialogue it yields its core instead of sleeping, since an idle one is slow to wake.

        In a stream from one side, both ends have better use for that core.
        """
        poll = self._poller.poll
        if self._heard != self._heard_before:
            end = self._latest + _LINGER
            while monotonic() < end:
                if ready := poll(0):
                    return ready
                os.sched_yield()
        return poll(_BRISK * 1000)


def _awaits_room() -> bool:
    """Whether a task has output to send as soon as a socket takes it."""
    waits: Any = trio.lowlevel.current_statistics().io_statistics
    return bool(waits.tasks_waiting_write)
