"""Events that follow each other and have one shape, as `session.series` carries them.

A series has its first `event`, their `count`, and `columns`: for each field that differs among
them, its `path` in the event and all its `values`. Their `seq` rises by one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

Series = dict[str, Any]


def event_at(series: Series, index: int) -> dict[str, Any]:
    """It shares with the others whatever no column leads into."""
    event: dict[str, Any] = series["event"].copy()
    event["seq"] += index
    for column in series["columns"]:
        *steps, last = column["path"]
        holder: Any = event
        for step in steps:
            inner = holder[step] = holder[step].copy()
            holder = inner
        holder[last] = column["values"][index]
    return event


def events_of(series: Series, start: int = 0) -> Iterator[dict[str, Any]]:
    return (event_at(series, index) for index in range(start, series["count"]))


def last_seq(series: Series) -> int:
    seq: int = series["event"]["seq"] + series["count"] - 1
    return seq


def values_at(series: Series, path: Sequence[str | int]) -> list[Any]:
    """What each event has at a path that no column leads beyond; None if it has nothing there."""
    for column in series["columns"]:
        depth = len(column["path"])
        if column["path"] == list(path[:depth]):
            values: list[Any] = column["values"]
            return [_follow(each, path[depth:]) for each in values] if path[depth:] else values
    count: int = series["count"]
    return [_follow(series["event"], path)] * count


def _follow(value: Any, path: Sequence[str | int]) -> Any:
    try:
        for step in path:
            value = value[step]
    except LookupError:
        return None
    return value
