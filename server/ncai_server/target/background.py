"""Slow work on debug files, which runs on threads.

A job only reads files into memory that nothing else can see yet, so libdw stays on one thread.
Whether to wait for a job, and what to do meanwhile, depends not on who asks for its result but on
what the tracer is in the middle of. So a process has one `Patron`, as it has one loop.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ncai_server.symbols.sources import Sources

_T = TypeVar("_T")


class Job(Generic[_T]):
    def __init__(
        self, owner: object, title: str, work: Callable[["Job[_T]"], _T], is_download: bool
    ) -> None:
        self.owner = owner
        self.title = title
        self.is_download = is_download
        self.message: str | None = None
        self.done = threading.Event()
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def say(self, message: str) -> None:
        self.message = message

    def result(self) -> _T:
        if self._error:
            raise self._error
        return self._value

    def _run(self, work: Callable[["Job[_T]"], _T]) -> None:
        try:
            self._value = work(self)
        except Exception as error:
            self._error = error
        self.done.set()
        _patron.finished()


class Patron:
    """This one has nothing else to do."""

    sources = Sources()

    def wait(self, job: Job[Any]) -> None:
        """May give up on a download."""
        job.done.wait()

    def tick(self) -> None:
        """Called often during long work on the main thread."""

    def finished(self) -> None:
        """Called on a job's own thread."""


_patron = Patron()


def patron() -> Patron:
    return _patron


def install(new: Patron) -> None:
    global _patron
    _patron = new
