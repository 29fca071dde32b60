"""Reads commands and carries them out, until the user leaves."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from prompt_toolkit.input import create_input

from ncai.cli.link import Link
from ncai.cli.prompt.commands import Quit, find
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.keyboard import Keyboard
from ncai.cli.prompt.process import Process
from ncai.cli.prompt.readers import Pipe, Terminal
from ncai.cli.prompt.runner import Runner
from ncai.cli.prompt.syntax import Refusal
from ncai.errors import ServerError

_INTERRUPTED = 130


def converse(link: Link, begin: Callable[[Runner], None], first: Sequence[str], batch: bool) -> int:
    """Gives the exit status. A failure to begin, or a lost connection, is the caller's to say."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    at_terminal = not batch and all(each and each.isatty() for each in (sys.stdin, sys.stdout))
    input = create_input() if at_terminal else None
    debugger = Debugger(Process(*link.hand_over()), Keyboard(input) if input else None)
    begin(debugger.runner)
    conversation = _Conversation(debugger, interactive=at_terminal)
    status = None
    try:
        for line in first:
            conversation.obey(line, echo=True)
        if not batch:
            reader = Terminal(debugger, input) if input else Pipe(debugger)
            conversation.listen(reader.read)
    except Quit as leaving:
        status = leaving.status
    except EOFError:
        pass
    except KeyboardInterrupt:
        return _INTERRUPTED  # The server may not be answering. It cleans up after a lost client.
    finally:
        with suppress(OSError):
            debugger.screen.end_line()
    with suppress(ServerError):
        debugger.runner.finish()
    return int(conversation.failed and not at_terminal) if status is None else status


class _Conversation:
    def __init__(self, debugger: Debugger, interactive: bool) -> None:
        self._debugger = debugger
        self._interactive = interactive
        self.failed = False

    def listen(self, read: Callable[[], str]) -> None:
        debugger = self._debugger
        while True:
            try:
                line = read()
            except KeyboardInterrupt:
                if not debugger.process.running:
                    if self._interactive:
                        continue
                    raise
                line = "interrupt"
            if self._interactive and not line.strip():
                line = debugger.again
            self.obey(line, echo=not self._interactive)

    def obey(self, line: str, echo: bool) -> None:
        debugger = self._debugger
        if not (line := line.strip()) or line.startswith("#"):
            return
        try:
            if debugger.process.has_event():
                debugger.events.drain()
            if echo:
                debugger.screen.say(("(ncai) ", "bold"), line)
            debugger.again = ""
            command, argument = find(line.encode(errors="replace").decode())
            if not command.accepts(argument):
                raise Refusal(f"usage: {command.name} {command.usage}".rstrip())
            debugger.again = line if command.repeats else ""
            command.action(debugger, argument)
        except (Refusal, ServerError) as error:
            self.failed = True
            debugger.screen.complain(str(error))
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            debugger.screen.say()
            debugger.screen.complain("interrupted")
