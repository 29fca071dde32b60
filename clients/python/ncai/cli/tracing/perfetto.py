"""A trace file in the array form of Chrome's Trace Event Format, which Perfetto opens.

That form may lack its closing bracket, so the file of a command that was killed opens too.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ncai.cli.tracing.calls import Call, Event, Sink
from ncai.cli.tracing.text import note_of, result_of, span

_MOST_HELD = 1000


class TraceFile(Sink):
    def __init__(self, path: Path, pid: int, name_threads: Callable[[], dict[int, str]]) -> None:
        self._file = path.open("w", encoding="ascii")
        self._pid = pid
        self._name_threads = name_threads
        self._names = name_threads()
        self._named: set[int] = set()
        self._latest: float | None = None
        self._records: list[str] = []
        name = self._names.get(pid, str(pid))
        first = {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
        self._file.write(f"[\n{json.dumps(first)}")
        self._file.flush()

    def entered(self, call: Call) -> None:
        self._name(call.thread)
        values = (*call.entry.get("variables", ()), *call.entry.get("collected", ()))
        self._latest = call.entry["time"]
        self._add("B", call.thread, call.function, {each["name"]: each["text"] for each in values})

    def returned(self, call: Call | None, exit: Event) -> None:
        self._latest = exit["time"]
        if call:
            # A slice is as long as on the clock, so it includes the stops; `duration` does not.
            outcome = {"(duration)": span(exit["duration"])}
            if (result := result_of(exit)) is not None:
                outcome["(return)"] = result
            self._add("E", call.thread, call.function, outcome)

    def abandoned(self, call: Call) -> None:
        why = "not seen; the slice ends at the last event before that was known"
        self._add("E", call.thread, call.function, {"(return)": why})

    def noted(self, event: Event) -> None:
        if self._latest is not None and (note := note_of(event)):
            self._add("i", self._pid, note, {}, s="p")

    def flush(self, quiet: bool) -> None:
        """Only whole records reach the file."""
        records, self._records = self._records, []
        self._file.write("".join(records))
        self._file.flush()

    def close(self) -> None:
        with self._file:
            self._records.append("\n]\n")
            self.flush(quiet=True)

    def _name(self, thread: int) -> None:
        if thread in self._named:
            return
        self._named.add(thread)
        if thread not in self._names:
            self._names |= self._name_threads()
        if thread in self._names:
            self._add("M", thread, "thread_name", {"name": self._names[thread]})

    def _add(self, phase: str, thread: int, name: str, args: dict[str, str], **more: Any) -> None:
        record = {"ph": phase, "pid": self._pid, "tid": thread, "name": name, "args": args} | more
        if phase != "M" and self._latest is not None:
            record["ts"] = round(self._latest * 1e6, 3)
        self._records.append(f",\n{json.dumps(record)}")
        if len(self._records) >= _MOST_HELD:
            self.flush(quiet=False)
