"""The table of commands, and how a line finds its own."""

import difflib
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.syntax import Refusal, first_word

Action = Callable[[Debugger, str], None]
Operand = Literal["expression", "place", "command", "signal", "register"]


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    """One word, or `info` and another."""
    usage: str
    aliases: tuple[str, ...]
    action: Action
    operand: Operand | None
    """What Tab completes after it."""
    repeats: bool

    @property
    def help(self) -> str:
        return inspect.getdoc(self.action) or ""

    def accepts(self, argument: str) -> bool:
        """As far as its usage tells, in which brackets mark what may be left out."""
        return bool(self.usage) if argument else not re.sub(r"\[.*\]", "", self.usage)

    @property
    def summary(self) -> str:
        return self.help.partition("\n")[0]


COMMANDS: dict[str, Command] = {}


def command(
    name: str, usage: str = "", *aliases: str, operand: Operand | None = None, repeats: bool = False
) -> Callable[[Action], Action]:
    """The action's docstring is its help. Without a usage it takes no argument."""

    def register(action: Action) -> Action:
        COMMANDS[name] = Command(name, usage, aliases, action, operand, repeats)
        return action

    return register


def find(line: str) -> tuple[Command, str]:
    """The command and its argument. A name may be cut short while it stays unique."""
    found = re.fullmatch(r"\s*([\w?-]*)\s*(.*?)\s*", line, re.DOTALL)
    assert found is not None
    command, rest = _named(found[1] or first_word(line)[0], ""), found[2]
    if command.name == "info" and rest:
        topic, rest = first_word(rest)
        command = _named(topic, "info ")
    return command, rest


def under(group: str) -> dict[str, Command]:
    """The commands of one word, or with `info ` those that start so, by their last words."""
    return {
        name.removeprefix(group): each
        for name, each in COMMANDS.items()
        if name.startswith(group) and " " not in name.removeprefix(group)
    }


def _named(word: str, group: str) -> Command:
    commands = under(group)
    for name, each in commands.items():
        if word == name or word in each.aliases:
            return each
    matches = sorted(name for name in commands if name.startswith(word))
    if len(matches) == 1:
        return commands[matches[0]]
    if matches:
        raise Refusal(f"`{group}{word}` could be {', '.join(matches)}")
    close = difflib.get_close_matches(word, commands, 1)
    hint = f"did you mean `{group}{close[0]}`?" if close else "`help` lists them"
    raise Refusal(f"there is no command `{group}{word}`; {hint}")
