"""The numbers by which an editor names frames and things with children."""

from dataclasses import dataclass, field
from itertools import count
from typing import TypeVar

from ncai.dap.editor import Json
from ncai.dap.request import Refusal

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Frame:
    thread: int | None = None
    """None stands for no frame, where only globals are seen."""
    index: int = 0

    @property
    def params(self) -> Json:
        return {} if self.thread is None else {"thread": self.thread, "frame": self.index}


@dataclass(eq=False)
class Parent:
    """Something whose children are variables."""

    frame: Frame
    shown: dict[str, Json] = field(default_factory=dict, kw_only=True)
    """The server's variables that the editor has been sent, by the names that it knows."""

    def child(self, name: str) -> Json:
        if name not in self.shown:
            raise Refusal(f"there is no variable {name!r} here")
        return self.shown[name]


class Locals(Parent):
    pass


@dataclass(eq=False)
class Registers(Parent):
    group: str | None = None
    """None stands for the list of groups."""


@dataclass(eq=False)
class Value(Parent):
    reference: int
    indexed: bool
    first: int = 0


class Handles:
    """A number lasts until its thread runs, and never comes to mean something else."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._things: dict[int, Frame | Parent] = {}
        self._known: dict[Frame | Parent, int] = {}

    def number(self, thing: Frame | Parent) -> int:
        if thing not in self._known:
            self._known[thing] = number = next(self._numbers)
            self._things[number] = thing
        return self._known[thing]

    def find(self, number: int, kind: type[T]) -> T:
        if not isinstance(thing := self._things.get(number), kind):
            what = "frame" if kind is Frame else "variable"
            raise Refusal(f"there is no {what} {number} now: its thread has run on")
        return thing

    def frame(self, number: int | None) -> Frame:
        return Frame() if number is None else self.find(number, Frame)

    def is_current(self, number: int) -> bool:
        return number in self._things

    def expire(self, thread: int | None) -> None:
        """Those of one thread, or with None all."""
        for number, thing in list(self._things.items()):
            frame = thing if isinstance(thing, Frame) else thing.frame
            if thread in (None, frame.thread):
                del self._things[number], self._known[thing]
