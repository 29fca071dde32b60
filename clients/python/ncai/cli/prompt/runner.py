"""Starts, runs, pauses and ends the process."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from time import monotonic
from typing import Any

from ncai.cli.prompt.events import Events
from ncai.cli.prompt.keyboard import Keyboard
from ncai.cli.prompt.points import Points
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import STRONG, Screen
from ncai.errors import ServerError, TargetExited

TICK = 0.03
"""Seconds between two looks at the keyboard. An event ends the sleep at once."""
_PATIENCE_WITH_SCRIPTS = 0.3
_SLOWEST_LINK = 3.0
_READING = ("read", "poll", "ppoll", "select", "pselect", "epoll_", "splice", "sendfile")


class Runner:
    def __init__(
        self,
        process: Process,
        screen: Screen,
        events: Events,
        points: Points,
        keyboard: Keyboard | None,
    ) -> None:
        self._process, self._screen, self._events, self._points = process, screen, events, points
        self._keyboard = keyboard
        self.program: Record | None = None
        """The parameters of `session.launch`, if the process is ours."""
        self.policies: dict[str, Record] = {}
        """What `handle` has said, by signal, for later runs."""
        self._interrupted = False
        self._input_open = False
        self._next_look = 0.0
        self._size: tuple[int, int] | None = None

    @property
    def fresh(self) -> bool:
        """Whether the process is launched and has not run yet."""
        is_stopped = self._process.session is not None and not self._process.running
        return is_stopped and self._events.stop.get("reason") == "launch"

    def launch(self, program: Record, piped: bool = False) -> None:
        """With a terminal of its own, a program writes each line at once and can be typed to."""
        params = program | {"tty": self._keyboard is not None and not piped}
        self.program = program
        try:
            session = self._process.open("session.launch", params)
        except ServerError as error:
            if program["aslr"] or "ASLR" not in error.message:
                raise
            self._screen.note("The server may not turn ASLR off, so addresses vary between runs")
            self.launch(program | {"aslr": True}, piped)
            return
        self._input_open, self._size = not piped, None
        for name, policy in self.policies.items():
            self._process.send("signal.setPolicy", signal=name, **policy)
        self._show_opening(session["event"])
        for message in self._points.restore():
            self._screen.note(message)

    def attach(self, params: Record) -> None:
        self._enter(self._process.open("session.attach", params))

    def open_core(self, params: Record) -> None:
        session = self._process.open("session.openCore", params)
        self._screen.say(
            (f"Core of process {session['pid']}: {session['core']['command']}", STRONG)
        )
        self._enter(session)

    def _enter(self, session: Record) -> None:
        self._input_open = session["launched"] and self._keyboard is not None
        if session["joined"]:
            self._screen.say((f"Joined session {session['session']}", STRONG))
        if session["unstopped"]:
            self._screen.note(f"These threads would not stop: {session['unstopped']}")
        for problem in session.get("core", {}).get("problems", ()):
            self._screen.note(problem)
        if "event" in session:
            self._show_opening(session["event"])
        else:
            self._screen.note(f"Process {session['pid']} is running; Ctrl-C pauses it")

    def go(self, method: str, /, background: bool = False, **params: Any) -> None:
        """Makes a call that runs the target and, unless in the background, waits for its stop."""
        with self._noting_interrupts():
            self._fit_console()
            self._process.call(method, **params)
            self._process.running = True
            if not background:
                self._wait(params.get("thread") if method == "thread.step" else None)

    def go_with(self, wanted: int | str) -> None:
        """Only one thread can be resumed with a signal, so the others follow in a second call."""
        process = self._process
        process.call("thread.resume", thread=process.stopped_thread(), signal=wanted)
        process.running = True
        with suppress(TargetExited):
            self.go("session.resume", except_=[process.thread])
            if process.session:
                # If that thread had stopped again before the second call, the others run now.
                self._events.pass_over(process.call("session.suspend")["event"])
        self._settle()

    def pause(self) -> None:
        with suppress(TargetExited):
            result = self._process.call("session.suspend")
            self._events.drain()
            # If all were suspended already, as after a step that ended its thread, none is pushed.
            if self._process.running and result["event"]["seq"] <= self._events.stop.get("seq", 0):
                self._events.stopped(result["event"])
            if result["unstopped"]:
                self._screen.note(f"These threads would not stop: {result['unstopped']}")
        self._settle()

    def kill(self) -> None:
        with suppress(TargetExited):
            self._process.call("session.kill")
        while self._process.session:
            self._process.has_event(TICK)
            self._events.drain()

    def detach(self) -> None:
        session = self._process.live()
        pid = session["pid"]
        self._process.call("session.detach")
        if "core" in session:
            self._events.end("Closed the core file")
        self._events.drain()
        if self._process.session:
            self._events.end(f"Detached from process {pid}")

    def finish(self) -> None:
        """Ends what we launched, and lets go of anything else."""
        if self._process.session:
            self.kill() if self.program else self.detach()

    def _show_opening(self, event: Record) -> None:
        self._events.pass_over(event)
        self._events.stopped(event)

    def _settle(self) -> None:
        while self._process.running:
            self._process.has_event(TICK)
            self._events.drain(until_stopped=True)

    def _wait(self, stepping: int | None) -> None:
        process, keyboard = self._process, self._keyboard
        self._next_look = monotonic() + (0 if keyboard else _PATIENCE_WITH_SCRIPTS)
        with keyboard.listening() if keyboard else nullcontext():
            while process.running:
                if process.has_event(TICK):
                    self._events.drain(until_stopped=True)
                if not process.running:
                    break
                if (keyboard and keyboard.poll()) or self._interrupted:
                    # If the server does not answer, a second Ctrl-C must get the user out.
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    break
                with suppress(TargetExited):
                    self._fit_console()
                    self._offer_input(stepping)
        if process.running:
            self.pause()

    def _offer_input(self, stepping: int | None) -> None:
        """A program gets keys, or a script's end of file, only while it waits to read."""
        keyboard = self._keyboard
        if not self._input_open or (keyboard and not keyboard.held):
            return
        if monotonic() < self._next_look:
            return
        self._next_look = monotonic() + (TICK if keyboard else _PATIENCE_WITH_SCRIPTS)
        listed = self._process.ask("thread.list", _SLOWEST_LINK) or {"threads": []}
        if not any(
            not thread["suspended"] and thread.get("syscall", "").startswith(_READING)
            for thread in listed["threads"]
            if stepping in (None, thread["thread"])
        ):
            return
        try:
            if keyboard:
                # Another client's program may read a pipe, which leaves Enter as it is.
                keys = keyboard.take()
                data = keys if self.program else keys.replace(b"\r", b"\n")
                self._process.call("console.write", data=data)
            else:
                self._input_open = False
                self._process.call("console.write", close=True)
        except ServerError as error:
            self._input_open = False
            if keyboard:
                self._screen.note(error.message)

    def _fit_console(self) -> None:
        columns, rows = size = tuple(shutil.get_terminal_size())
        if self.program and self._input_open and self._keyboard and size != self._size:
            self._size = columns, rows
            self._process.send("console.resize", rows=rows, columns=columns)

    @contextmanager
    def _noting_interrupts(self) -> Iterator[None]:
        """As an exception, Ctrl-C could fall between a resume and our knowing of it."""

        def note(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        self._interrupted = False
        before = signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
