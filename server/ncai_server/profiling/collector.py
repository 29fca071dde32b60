"""A thread that empties the kernel's rings, which are too small to wait for a debug file."""

import logging
import os
import threading
from operator import itemgetter
from time import monotonic

from ncai_server.linux.perf import Events
from ncai_server.linux.perf_records import Exited, Lost, Named, Record, Sample

log = logging.getLogger(__name__)

_LONGEST_NAP, _SHORTEST_NAP = 0.025, 0.001
_BATCH_SECONDS = 0.05
_MOST_BYTES = 64 << 20
"""Of records that wait to be unwound."""
_RECORD_BYTES = 512


class Collector:
    def __init__(self, events: Events, pid: int, duration: float | None) -> None:
        self._events = events
        self._pid = pid
        self._began = monotonic()
        self._duration = duration
        self._lock = threading.Lock()
        self._ready: list[Record] = []
        self._weight = 0
        self._young: list[Record] = []
        self._horizon = 0
        self._sources: dict[int, dict[int, int]] = {}
        """For each thread and CPU, the one event whose samples count."""
        self._reported = self._dropped = 0
        self._stop = threading.Event()
        self.bell = os.eventfd(0, os.EFD_CLOEXEC)
        """Readable when there is something to `take`."""
        self._ended: str | None = None
        self.seconds = 0.0
        self.lost = 0
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def take(self) -> tuple[list[Record], str | None]:
        """Records in the order of time and, if they are the last, why."""
        os.eventfd_read(self.bell)
        with self._lock:
            records, self._ready, self._weight = self._ready, [], 0
            return records, self._ended

    def _run(self) -> None:
        why = "failed"
        try:
            why = self._collect()
        except Exception:
            log.exception("cannot read the samples of process %d", self._pid)
        finally:
            self._events.close()
            self._ended = why
            os.eventfd_write(self.bell, 1)

    def _collect(self) -> str:
        """It goes by the clock: waking us would be work for the target's CPU."""
        nap = min(max(self._events.ring_seconds / 8, _SHORTEST_NAP), _LONGEST_NAP)
        deadline = self._began + (self._duration or float("inf"))
        why, rang = "stopped", 0.0
        while not self._stop.wait(min(nap, deadline - monotonic())):
            self._drain()
            if (now := monotonic()) >= deadline:
                why = "duration"
                break
            if now >= rang + _BATCH_SECONDS:
                rang = now
                if not self._events.any_alive():
                    why = "exit"
                    break
                os.eventfd_write(self.bell, 1)
        self._events.disable()
        self.seconds = monotonic() - self._began
        self._drain()
        self._drain()
        self.lost = self._dropped + max(self._reported, self._events.lost() or 0)
        return why

    def _drain(self) -> None:
        """Another ring may yet get a record from before this round's, but not the last round's."""
        records = sorted((*self._young, *self._events.drain()), key=itemgetter(0))
        self._young = [record for record in records if record.time > self._horizon]
        with self._lock:
            for record in records[: len(records) - len(self._young)]:
                if self._counts(record):
                    self._keep(record)
        if records:
            self._horizon = max(self._horizon, records[-1].time)

    def _counts(self, record: Record) -> bool:
        if isinstance(record, Lost):
            self._reported += record.records
            return True
        if record.pid != self._pid:
            return False
        # A thread that execs takes over the main thread's id.
        if isinstance(record, Exited) or (isinstance(record, Named) and record.by_exec):
            self._sources.pop(record.tid, None)
        elif isinstance(record, Sample):
            sources = self._sources.setdefault(record.tid, {})
            return sources.setdefault(record.cpu, record.event) == record.event
        return True

    def _keep(self, record: Record) -> None:
        """Samples give way first, as the other records say how to read all later ones."""
        is_sample = isinstance(record, Sample)
        if self._weight >= (_MOST_BYTES if is_sample else 2 * _MOST_BYTES):
            self._dropped += is_sample
            if not is_sample and not isinstance(self._ready[-1], Lost):
                self._ready.append(Lost(record.time, self._pid, 0))
            return
        self._ready.append(record)
        self._weight += _RECORD_BYTES + (len(record.stack) if isinstance(record, Sample) else 0)
