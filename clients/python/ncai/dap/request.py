"""A request from the editor, and the table of those that have a handler."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ncai.cli.stack_text import printable
from ncai.dap.editor import Editor, Json, present

if TYPE_CHECKING:
    from ncai.dap.workspace import Workspace

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


class Refusal(Exception):
    """The request fails, with this one line for the user."""


class Arguments:
    """A JSON object whose fields are checked as they are taken. A null is an absent field."""

    def __init__(self, raw: object, what: str) -> None:
        if not isinstance(raw, dict | None):
            raise Refusal(f"{what} must be an object")
        self.raw: Json = raw or {}

    def get(self, name: str, kind: type[T]) -> T | None:
        value = self.raw.get(name)
        if value is not None and type(value) is not kind:
            raise Refusal(f"`{name}` must be {_KINDS[kind]}")
        # JSON has room for what the server's encoding has not.
        if isinstance(value, int) and value.bit_length() > 63:
            raise Refusal(f"`{name}` is too large")
        if isinstance(value, str) and _SURROGATE.search(value):
            raise Refusal(f"`{name}` is not Unicode: it has half of a surrogate pair")
        return value

    def need(self, name: str, kind: type[T]) -> T:
        if (value := self.get(name, kind)) is None:
            raise Refusal(f"`{name}` is missing")
        return value

    def flag(self, name: str) -> bool:
        return bool(self.get(name, bool))

    def count(self, name: str) -> int:
        """0 if it is absent."""
        if (value := self.get(name, int) or 0) < 0:
            raise Refusal(f"`{name}` cannot be negative")
        return value

    def part(self, name: str) -> "Arguments":
        return Arguments(self.raw.get(name), f"`{name}`")

    def parts(self, name: str) -> list["Arguments"]:
        return [Arguments(each, f"each of `{name}`") for each in self.get(name, list) or ()]

    def address(self, name: str) -> int:
        """A memory reference, with the `offset` that may go with it."""
        return parse_address(self.need(name, str), self.get("offset", int) or 0)


def parse_address(text: str, offset: int = 0) -> int:
    try:
        address = int(text, 16 if text.lower().startswith("0x") else 10) + offset
    except ValueError:
        raise Refusal(f"{text!r} is not an address, such as 0x401000") from None
    if not 0 <= address < 1 << 64:
        raise Refusal(f"{address:#x} is outside the address space")
    return address


class Request:
    def __init__(self, editor: Editor, message: Json) -> None:
        self._editor = editor
        self._message = message
        self.seq: int = message["seq"]
        self.command = str(message.get("command"))
        self.answered = False

    @property
    def arguments(self) -> Arguments:
        return Arguments(self._message.get("arguments"), "`arguments`")

    def reply(self, body: Json | None = None, **nullable: Any) -> None:
        """A handler calls this itself only if events must follow, or a null must be sent."""
        self._respond(success=True, body=present(body or {}) | nullable or None)

    def fail(self, line: str, *, code: int = 1, show: bool = False) -> None:
        line = printable(line)
        # Braces in `format` would be taken for placeholders.
        text = (
            {"format": "{line}", "variables": {"line": line}} if "{" in line else {"format": line}
        )
        error = {"id": code, **text, "showUser": show}
        self._respond(success=False, message=line, body={"error": error})

    def _respond(self, **fields: Any) -> None:
        if not self.answered:
            self.answered = True
            head = {"type": "response", "request_seq": self.seq, "command": self.command}
            self._editor.send(head | present(fields))


Answer = Callable[["Workspace", Request], Awaitable[Json | None]]


@dataclass(frozen=True, slots=True)
class Handler:
    answer: Answer
    changes: bool
    """It runs alone: later requests, and events, wait for its response."""
    cancellable: bool
    title: str | None
    """What the editor shows while it takes long."""


HANDLERS: dict[str, Handler] = {}
CAPABILITIES: Json = {"supportsCancelRequest": True}


def handles(
    command: str,
    *features: str,
    changes: bool = False,
    cancellable: bool | None = None,
    title: str | None = None,
    **capabilities: Any,
) -> Callable[[Answer], Answer]:
    """Registers a handler, with what `initialize` may promise because of it."""

    def register(answer: Answer) -> Answer:
        stoppable = not changes if cancellable is None else cancellable
        HANDLERS[command] = Handler(answer, changes, stoppable, title)
        CAPABILITIES.update({f"supports{feature}": True for feature in features}, **capabilities)
        return answer

    return register
