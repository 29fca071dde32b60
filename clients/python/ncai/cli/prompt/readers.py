"""Where commands come from: a terminal or a pipe. Both show events while they wait."""

import asyncio
import os
import queue
import sys
import threading
from pathlib import Path
from time import monotonic

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input import Input
from prompt_toolkit.output import ColorDepth

from ncai.cli.prompt.completer import Completions
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.runner import TICK


class Terminal:
    def __init__(self, debugger: Debugger, input: Input) -> None:
        self._debugger = debugger
        coloured = debugger.screen.coloured
        self._session: PromptSession[str] = PromptSession(
            self._message,
            history=_history(),
            completer=Completions(debugger.process),
            complete_while_typing=False,
            # Without colour, a suggestion would look as if it had been typed.
            auto_suggest=AutoSuggestFromHistory() if coloured else None,
            color_depth=ColorDepth.ANSI_COLORS_ONLY if coloured else ColorDepth.MONOCHROME,
            enable_suspend=True,
            input=input,
        )

    def read(self) -> str:
        """Raises EOFError and KeyboardInterrupt as `input` does."""
        self._debugger.screen.end_line()
        app = self._session.app

        def begin() -> None:
            app.create_background_task(self._watch())

        return self._session.prompt(pre_run=begin)

    def _message(self) -> StyleAndTextTuples:
        label = "(ncai, running) " if self._debugger.process.running else "(ncai) "
        return [("bold" if self._debugger.screen.coloured else "", label)]

    async def _watch(self) -> None:
        app = self._session.app
        try:
            while True:
                await asyncio.sleep(TICK)
                if not app.is_done and self._debugger.process.has_event():
                    # `run_in_terminal` would let the terminal echo what is typed meanwhile.
                    await app.renderer.wait_for_cpr_responses()
                    if app.is_done:
                        return
                    app.renderer.erase()
                    self._show_events()
                    app.renderer.request_absolute_cursor_position()
                    app.invalidate()
        except Exception as error:
            if not app.is_done:
                app.exit(exception=error)

    def _show_events(self) -> None:
        debugger, deadline = self._debugger, monotonic() + TICK
        while debugger.process.has_event() and monotonic() < deadline:
            debugger.events.drain()
        debugger.screen.end_line()


class Pipe:
    """A thread reads it, since Windows cannot wait on a pipe and a socket together."""

    def __init__(self, debugger: Debugger) -> None:
        self._debugger = debugger
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._fill, daemon=True).start()

    def read(self) -> str:
        while True:
            try:
                line = self._lines.get(timeout=TICK)
            except queue.Empty:
                deadline = monotonic() + 10 * TICK
                while self._debugger.process.has_event() and monotonic() < deadline:
                    self._debugger.events.drain()
                continue
            if line is None:
                raise EOFError
            return line

    def _fill(self) -> None:
        # Not through `sys.stdin`, whose lock a sleeping thread would hold while Python exits.
        rest = b""
        try:
            while sys.stdin and (data := os.read(sys.stdin.fileno(), 1 << 16)):
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._lines.put(line.decode(errors="replace"))
        except OSError:
            pass
        self._lines.put(rest.decode(errors="replace"))
        self._lines.put(None)


def _history() -> History:
    """Commands may hold a target's secrets, so the file is its owner's alone."""
    try:
        folder = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
        path = Path(folder or Path.home() / ".local" / "state", "ncai", "history")
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(path)
