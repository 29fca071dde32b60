"""What the generated types are made of. Wrapping a message costs the same whatever it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

if TYPE_CHECKING:
    from ncai.types import Event

T_co = TypeVar("T_co", covariant=True)

_HEXADECIMAL = ("address", "pc", "target")


class Record:
    """A read-only view of one object of the protocol."""

    __slots__ = ("raw",)

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and type(other) is type(self) and other.raw == self.raw

    def __repr__(self) -> str:
        shown = []
        for name in dir(type(self)):
            field = getattr(type(self), name)
            if isinstance(field, Field) and (value := getattr(self, name)) is not None:
                is_address = isinstance(value, int) and name.endswith(_HEXADECIMAL)
                shown.append(f"{name}={value:#x}" if is_address else f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class Field(Generic[T_co]):
    """One field of a record, looked up and wrapped when it is read."""

    __slots__ = ("_key", "_wrap")

    def __init__(self, key: str, wrap: Callable[[Any], T_co] | None = None) -> None:
        self._key = key
        self._wrap = wrap

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: Record, owner: type) -> T_co: ...
    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        value = record.raw.get(self._key)
        return value if value is None or self._wrap is None else self._wrap(value)


_event_classes: dict[str | None, Any] = {}


class EventRecord(Record):
    __slots__ = ()

    _kind: str | None

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls._kind = kind
        _event_classes.setdefault(kind, cls)


def as_event(raw: dict[str, Any]) -> Event:
    """The event as the class of its kind, or as a plain `Event` if its kind has none."""
    # The classes register themselves, and a command starts without them.
    import ncai.types  # noqa: F401

    event: Event = (_event_classes.get(raw["kind"]) or _event_classes[None])(raw)
    return event


def kind_name(kind: str | type[EventRecord]) -> str | None:
    """The wire's name for a kind; None for `Event` itself, which stands for every kind."""
    return kind if isinstance(kind, str) else kind._kind
