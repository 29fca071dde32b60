"""What a core's tracer does while debug information is read or downloaded."""

from time import monotonic
from typing import Any

from ncai_server.symbols.sources import Sources
from ncai_server.target.background import Job, Patron
from ncai_server.tracer.events import Events
from ncai_server.tracer.outbox import Outbox

_SLICE = 0.005
"""The service takes a tracer that neither answers nor uses the CPU to be stuck."""
_LONG = 0.25
_DOWNLOAD_WAIT = 30.0


class Waiting(Patron):
    """No target is held up, so it just waits, and says what for."""

    def __init__(self, sources: Sources, events: Events, outbox: Outbox) -> None:
        self.sources = sources
        self._events = events
        self._outbox = outbox
        self._deadline = 0.0
        self._left_running: set[Job[Any]] = set()

    def begin(self, method: str, params: dict[str, Any]) -> bool:
        """Whether a download has ended that earlier answers went without."""
        usual = 60.0 if method == "module.loadDebugInfo" else _DOWNLOAD_WAIT
        self._deadline = monotonic() + params.get("timeout", usual)
        ended = {job for job in self._left_running if job.done.is_set()}
        self._left_running -= ended
        for job in ended:
            self._report(job, done=True)
        return bool(ended)

    def wait(self, job: Job[Any]) -> None:
        due, announced = monotonic() + _LONG, False
        while not job.done.wait(_SLICE):
            if job.is_download and monotonic() >= self._deadline:
                self._left_running.add(job)
                return
            if monotonic() >= due:
                self._report(job, done=False)
                due, announced = monotonic() + _LONG, True
        if announced and job not in self._left_running:
            self._report(job, done=True)

    def _report(self, job: Job[Any], done: bool) -> None:
        message = {"message": job.message} if job.message and not done else {}
        self._events.emit("progress", title=job.title, done=done, **message)
        self._outbox.flush()
        self._outbox.mark()
