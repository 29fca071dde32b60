"""The values that one breakpoint collects, as a tuple for each hit."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from ncai_protocol.series import Series, values_at

from .backlog import Backlog, RawEvent, Rest

Row = tuple[Any, ...]


class Rows:
    """It has a backlog of its own, so that it takes nothing from other consumers."""

    def __init__(self, breakpoint: int, expressions: Sequence[str]) -> None:
        self.breakpoint = breakpoint
        self.lost = 0
        self.cleared = False
        self._expressions = expressions
        self._backlog = Backlog()
        self._at_stop = False

    def offer(self, event: RawEvent) -> None:
        if self._is_hit(event) or event["kind"] == "lost" or event["suspended"] != "none":
            self._backlog.put(event)

    def offer_series(self, series: Series, size: int) -> None:
        if self._is_hit(series["event"]):
            self._backlog.put_series(series, size)

    def take(self) -> Iterable[Row] | None:
        """Some rows; an empty tuple where the target stopped, and None if nothing has come."""
        if self._at_stop:
            self._at_stop = False
            return ()
        while (taken := self._backlog.take_whole()) is not None:
            if isinstance(taken, Rest):
                return self._of_series(taken.series)
            if taken["kind"] == "lost":
                self.lost += taken["count"]
                continue
            # A condition that could not be evaluated suspends, with nothing collected.
            found = {each["name"]: each for each in taken.get("collected", ())}
            if not self._is_hit(taken) or not all(name in found for name in self._expressions):
                return ()
            self._at_stop = taken["suspended"] != "none"
            return [tuple(_plain(found[name]) for name in self._expressions)]
        return None

    def _is_hit(self, event: RawEvent) -> bool:
        return event["kind"] == "breakpoint" and self.breakpoint in event["breakpoints"]

    def _of_series(self, series: Series) -> Iterable[Row]:
        columns = [
            values_at(series, ("collected", index, "value"))
            if ["collected", index, "value"] in (each["path"] for each in series["columns"])
            else map(_plain, values_at(series, ("collected", index)))
            for index in range(len(self._expressions))
        ]
        return zip(*columns, strict=True) if columns else repeat((), series["count"])


def _plain(variable: dict[str, Any]) -> Any:
    """A C string is a pointer too, and only its text has the characters."""
    if "unavailable" in variable:
        return None
    is_string = variable.get("valueType") == "pointer" and ' "' in variable["text"]
    return variable["text"] if is_string else variable.get("value", variable["text"])
