"""The prompt"""

import sys

from ncai.cli.prompt.commands.table import COMMANDS, command, find
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.screen import FAINT, STRONG, VARIABLE
from ncai.cli.prompt.syntax import number

_SECTIONS = ("running", "points", "stack", "data", "memory", "info", "general")


class Quit(Exception):
    def __init__(self, status: int | None) -> None:
        self.status = status


@command("help", "[COMMAND]", "h", "?", operand="command")
def help_(debugger: Debugger, argument: str) -> None:
    """List the commands, or explain one."""
    screen = debugger.screen
    if argument:
        found = find(argument)[0]
        aliases = f"   (also {', '.join(found.aliases)})" if found.aliases else ""
        screen.say((f"{found.name} {found.usage}".strip(), STRONG), (aliases, FAINT))
        for line in found.help.splitlines():
            screen.say(f"  {line}".rstrip())
        return
    for section in _SECTIONS:
        module = sys.modules[f"{__package__}.{section}"]
        screen.say((module.__doc__ or "", STRONG))
        for each in COMMANDS.values():
            if each.action.__module__ == module.__name__:
                short = each.aliases[:1] if " " not in each.name else ()
                screen.say((f"  {', '.join((each.name, *short)):<20}", VARIABLE), each.summary)
    screen.say(("A name may be cut short. Tab completes; an empty line repeats a step.", FAINT))


@command("quit", "[STATUS]", "q", "exit")
def quit_(debugger: Debugger, argument: str) -> None:
    """Leave. A launched process is killed, and an attached one runs on."""
    raise Quit(number(argument, least=0) if argument else None)
