"""Counts stacks, in bounded memory however long a profile runs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from ncai_server.stacks.positions import Position

_MOST_ENTRIES = 1_000_000
"""The sum of the depths of all distinct stacks, with an allowance for each."""
_STACK_ENTRIES = 16
_MOST_TEXT = 8 << 20
_FUNCTION_TEXT = 128
_LONGEST_NAME = 2048

_TOO_MANY = "the profile has too many distinct stacks to keep this one's callers"


class Function(NamedTuple):
    name: str | None = None
    module: str | None = None
    language: str | None = None
    kind: str = "normal"

    @classmethod
    def at(cls, position: Position) -> "Function":
        spot, source = position.spot, position.call or position.function
        return cls(
            position.name[:_LONGEST_NAME] if position.name else None,
            spot.module.name if spot.module else None,
            source.language if source else None,
            "signal" if spot.is_signal else "inlined" if position.inlined else "normal",
        )

    def to_wire(self) -> dict[str, str]:
        fields = zip(("function", "moduleName", "language", "kind"), self, strict=True)
        return {name: value for name, value in fields if value is not None}


KERNEL = Function(kind="kernel")
UNKNOWN = Function()


class _Stack(NamedTuple):
    thread: str
    frames: tuple[int, ...]
    reason: str | None


class Tally:
    def __init__(self, most_entries: int = _MOST_ENTRIES) -> None:
        self._functions = {UNKNOWN: 0}
        self._stacks: Counter[_Stack] = Counter()
        self._entries_left = most_entries
        self._text_left = _MOST_TEXT

    def add(self, thread: str, functions: Iterable[Function], reason: str | None) -> None:
        """The innermost function comes first. `reason` says why the outermost are missing."""
        frames = tuple(map(self._number, functions))
        if -1 in frames:
            frames, reason = frames[: frames.index(-1)] or (0,), _TOO_MANY
        stack = _Stack(thread, frames, reason)
        if stack not in self._stacks:
            if self._entries_left > 0:
                self._entries_left -= len(frames) + _STACK_ENTRIES
            else:
                stack = _Stack("", frames[:1], _TOO_MANY)
        self._stacks[stack] += 1

    def to_wire(self) -> dict[str, Any]:
        stacks = self._stacks.most_common()
        return {
            "samples": self._stacks.total(),
            "truncated": sum(count for stack, count in stacks if stack.reason),
            "frames": [function.to_wire() for function in self._functions],
            "stacks": [
                {"threadName": thread, "frames": frames, "samples": count}
                | ({"reason": reason} if reason else {})
                for (thread, frames, reason), count in stacks
            ],
        }

    def _number(self, function: Function) -> int:
        """-1 if there is no room for another."""
        number = self._functions.get(function, -1)
        if number < 0 and self._text_left > 0:
            self._text_left -= _FUNCTION_TEXT + len(f"{function.name}{function.module}".encode())
            number = self._functions[function] = len(self._functions)
        return number
