"""What Tab offers. Names in the target come from the server."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ncai.cli.prompt.commands import find, under
from ncai.cli.prompt.process import Process
from ncai.cli.prompt.syntax import Refusal
from ncai.cli.stack_text import printable
from ncai.errors import Error

_PATIENCE = 10.0
_ACTIONS = ("stop", "nostop", "print", "noprint", "pass", "nopass")


class Completions(Completer):
    def __init__(self, process: Process) -> None:
        self._process = process

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        # A lost connection is noticed, and said, by whatever next waits for events.
        with suppress(Refusal, Error):
            yield from self._after(document.text_before_cursor.lstrip())

    def _after(self, text: str) -> Iterator[Completion]:
        word = re.split(r"[\s/]", text)[-1]
        if word == text:
            yield from _commands(word, "")
            return
        command, rest = find(text.removesuffix(word))
        argument = text[len(text.removesuffix(word).rstrip()) - len(rest) :].lstrip()
        is_plain = not re.search(r"^\*|(^|\s)if\s", argument)
        match command.operand:
            case "command" if command.name == "info":
                yield from _commands(word, "info ")
            case "command":
                yield from _commands(word, "info " if rest else "")
            case "signal" if rest:
                yield from _words(word, _ACTIONS)
            case "signal":
                signals = self._process.call("signal.list")["signals"]
                yield from _words(word.upper(), (each["name"] for each in signals))
            case "register":
                yield from self._names(f"${word.removeprefix('$')}")
            case "place" if is_plain:
                yield from self._names(argument, only="functions")
            case "place" | "expression":
                yield from self._names(argument)

    def _names(self, text: str, only: str | None = None) -> Iterator[Completion]:
        process = self._process
        result = process.ask(
            "expression.complete", _PATIENCE, text=text, only=only, **process.scope()
        )
        if result is None:
            return
        for each in result["completions"]:
            about = printable(each.get("type", each["kind"]))
            yield Completion(
                printable(each["name"]), result["start"] - len(text), display_meta=about
            )


def _commands(word: str, group: str) -> Iterator[Completion]:
    for name, command in sorted(under(group).items()):
        if name.startswith(word):
            yield Completion(name, -len(word), display_meta=command.summary)


def _words(word: str, choices: Iterable[str]) -> Iterator[Completion]:
    return (Completion(each, -len(word)) for each in choices if each.startswith(word))
