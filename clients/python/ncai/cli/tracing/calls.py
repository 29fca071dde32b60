"""Pairs entries with exits, and nests each thread's calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    entry: Event
    depth: int

    @property
    def thread(self) -> int:
        return int(self.entry["thread"])

    @property
    def function(self) -> str:
        return name_of(self.entry)

    def outlives(self, entry: Event) -> bool:
        """Whether it can still be under way when its thread makes that call."""
        own, other = self.entry.get("frameAddress"), entry.get("frameAddress")
        if own is None or other is None:
            return True
        if own != other:
            return bool(own > other)
        # A tail call takes over the frame, and both functions return together.
        same_caller = self.entry.get("returnAddress") == entry.get("returnAddress")
        return same_caller and self.entry["address"] != entry["address"]

    def ends_with(self, exit: Event) -> bool:
        return all(self.entry.get(key) == exit.get(key) for key in ("frameAddress", "function"))


def name_of(event: Event) -> str:
    return str(event.get("function") or f"<frame {event.get('frameAddress', 0):#x}>")


class Sink:
    """Something that is made of the calls. Each entered call is later returned or abandoned."""

    def entered(self, call: Call) -> None: ...

    def returned(self, call: Call | None, exit: Event) -> None:
        """Without `call`, its entry was lost or it was taken for abandoned."""

    def abandoned(self, call: Call) -> None:
        """No return was seen, and none is expected."""

    def noted(self, event: Event) -> None:
        """Something other than a call has happened."""

    def flush(self, quiet: bool) -> None:
        """No event is waiting. With `quiet`, none has come for a while."""

    def close(self) -> None: ...


class Nesting:
    def __init__(self, sinks: Sequence[Sink], limit: int | None) -> None:
        self._sinks = sinks
        self._left = limit
        self._open: dict[int, list[Call]] = {}
        self._strays_expected = False
        """Until then, an exit with no entry is that of a call from before the start."""

    @property
    def finished(self) -> bool:
        """The limit has been reached, and those calls are over."""
        return self._left == 0 and not self._open

    def take(self, event: Event) -> None:
        match event["kind"]:
            case "methodEntry":
                self._enter(event)
            case "methodExit":
                self._exit(event)
            case "threadEnd":
                self._abandon(event["thread"], 0)
            case kind:
                # After a loss, the next exit of a frame might be that of another call.
                if kind in ("lost", "exec", "exit", "detach"):
                    self.abandon_all()
                self._strays_expected |= kind == "lost"
                for sink in self._sinks:
                    sink.noted(event)

    def abandon_all(self) -> None:
        for thread in list(self._open):
            self._abandon(thread, 0)

    def _enter(self, event: Event) -> None:
        thread = event["thread"]
        stack = self._open.get(thread, [])
        depth = len(stack)
        while depth and not stack[depth - 1].outlives(event):
            depth -= 1
        self._abandon(thread, depth)
        if self._left == 0:
            return
        if self._left:
            self._left -= 1
        call = Call(event, depth)
        self._open.setdefault(thread, []).append(call)
        for sink in self._sinks:
            sink.entered(call)

    def _exit(self, event: Event) -> None:
        thread = event["thread"]
        stack = self._open.get(thread, [])
        call = next((each for each in reversed(stack) if each.ends_with(event)), None)
        if call:
            self._abandon(thread, call.depth + 1)
            self._pop(thread)
        elif self._left == 0 or not self._strays_expected:
            return
        for sink in self._sinks:
            sink.returned(call, event)

    def _abandon(self, thread: int, depth: int) -> None:
        while len(self._open.get(thread, ())) > depth:
            # It may yet return, if the thread has only moved to another stack.
            self._strays_expected = True
            call = self._pop(thread)
            for sink in self._sinks:
                sink.abandoned(call)

    def _pop(self, thread: int) -> Call:
        call = self._open[thread].pop()
        if not self._open[thread]:
            del self._open[thread]
        return call
