"""One debugged process."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike, fspath
from typing import Literal, Self, SupportsIndex

from ncai import types
from ncai._core.session_log import SessionLog
from ncai._core.spelling import place_params
from ncai._options import Assignable, Place, Suspend
from ncai._record import kind_name
from ncai.errors import BadExpression, ConnectionLost, InvalidEnvironment, TargetExited, Timeout

from .connection import Connection
from .console import Console
from .events import EventSource
from .frames import Stack
from .memory import Memory
from .points import Breakpoint, Interception, Watchpoint
from .recording import Recording, start_recording
from .session import Session
from .stop import Stop, Stops
from .symbols import Symbols
from .thread import Thread
from .variables import Scope, Variable


class Target(EventSource):
    """A process that was launched, attached to or opened as a core. Closing it undoes that."""

    _log: SessionLog

    def __init__(self, connection: Connection, log: SessionLog, *, kill: bool) -> None:
        self._connection = connection
        self._log = log
        self._session = Session(connection, log)
        self._kill_on_close = kill
        self._owns_connection = False
        self._left = False
        self._children: dict[SessionLog, Target] = {}
        self.pid = log.pid
        self.session = log.session
        self.api = self._session.api
        """Every method of the protocol, with this target's session filled in."""
        self.symbols = Symbols(self.api)
        self.memory = Memory(self.api, self.symbols, log)
        self.console = Console(self._session)

    def __repr__(self) -> str:
        return f"<Target pid {self.pid}, session {self.session}{', ended' if self.ended else ''}>"

    @property
    def arch(self) -> str:
        """Its CPU, such as `x86_64`. An exec may change it."""
        return self._log.cpu.arch

    @property
    def word_size(self) -> int:
        """The bytes in a pointer."""
        return self._log.cpu.word_size

    @property
    def byte_order(self) -> Literal["little", "big"]:
        """Of its memory and its wide registers, as `int.from_bytes` takes it."""
        return self._log.cpu.byte_order

    @property
    def core(self) -> types.Core | None:
        """For a core file: where it is, and what it lacks."""
        return None if self._log.core is None else types.Core(self._log.core)

    # Running.

    async def run(
        self, *, registers: Sequence[str] | None = None, timeout: float | None = None
    ) -> Stop:
        """Resumes all threads, and waits until something suspends one or the session ends.

        After `Timeout` or a cancellation the target is still running.
        """
        params = {"registers": registers, "timeout": timeout}
        return Stop(self._session, await self._session.run("session.resume", params, None))

    def stops(
        self, *, registers: Sequence[str] | None = None, timeout: float | None = None
    ) -> Stops:
        """Iterates over `run()` until the session ends."""
        return Stops(self._session, registers, timeout)

    async def resume(self, *, except_: Iterable[SupportsIndex] | None = None) -> None:
        """Resumes all threads, or all but some, without waiting."""
        await self._session.resume("session.resume", {"except": except_}, None)

    async def wait(self, *, timeout: float | None = None) -> Stop:
        """Waits for a stop that no call has returned yet, or for the session's end."""
        event = await self._connection.wait(self._log.take_stop, timeout)
        if event is None:
            raise Timeout(f"the target did not stop within {timeout} seconds")
        return Stop(self._session, event)

    async def suspend(self) -> Stop:
        """Suspends all threads."""
        result = await self._connection.call(
            "session.suspend", {"session": self.session}, self._session.note_returned
        )
        return Stop(self._session, result["event"])

    # Stopping.

    async def break_at(
        self,
        place: Place,
        *,
        condition: str | None = None,
        collect: str | Sequence[str] | None = None,
        log: str | None = None,
        module: str | None = None,
        thread: SupportsIndex | None = None,
        ignore: int | None = None,
        temporary: bool | None = None,
        suspend: Suspend | None = None,
        mechanism: Literal["auto", "trap", "hardware", "probe"] | None = None,
        overflow: Literal["wait", "drop"] | None = None,
    ) -> Breakpoint:
        """Sets a breakpoint at an address, a function or `"file.c:12"`, which may load later.

        The server evaluates `condition`, and sends the values of `collect` with each hit. With
        `log`, such as `"n is {n}"`, a hit sends that text as `debugOutput` and does not stop.
        """
        info = await self.api.breakpoint.set(
            **place_params(place),
            condition=condition,
            collect=[collect] if isinstance(collect, str) else collect,
            log=log,
            module=module,
            thread=None if thread is None else int(thread),
            ignore=ignore,
            temporary=temporary,
            suspend=suspend,
            mechanism=mechanism,
            overflow=overflow,
        )
        return Breakpoint(self._session, info.breakpoint)

    async def record(
        self,
        place: Place,
        *expressions: str,
        condition: str | None = None,
        module: str | None = None,
        overflow: Literal["wait", "drop"] | None = None,
        timeout: float | None = None,
    ) -> Recording:
        """Sets a breakpoint that suspends nothing, to iterate over the values of each hit.

        After `resume()` the target runs as fast as they are taken, or with `overflow="drop"` at
        its own pace. Iterating raises `Timeout` when it has waited that long for one.
        """
        params = {"condition": condition, "module": module, "overflow": overflow}
        return await start_recording(
            self._session, expressions, {**place_params(place), **params}, timeout
        )

    async def watch(
        self,
        place: int | str,
        size: int | None = None,
        *,
        mode: Literal["read", "write", "access"] = "write",
        condition: str | None = None,
        suspend: Suspend | None = None,
    ) -> Watchpoint:
        """Watches `size` bytes at an address or a symbol, or what a global expression names."""
        if isinstance(place, str) and not size:
            try:
                info = await self.api.watchpoint.set(
                    expression=place, mode=mode, condition=condition, suspend=suspend
                )
                return Watchpoint(self._session, info.watchpoint)
            except BadExpression:
                # A symbol such as `count.0` is no expression; a missing one is `NotFound` below.
                if not place.isidentifier() and not await self.symbols.lookup(place):
                    raise
        if isinstance(place, str):
            symbol = await self.symbols.find(place)
            place, size = symbol.address, size or symbol.size
        if not size:
            raise ValueError(f"give the size to watch at {place:#x}")
        info = await self.api.watchpoint.set(
            address=place, size=size, mode=mode, condition=condition, suspend=suspend
        )
        return Watchpoint(self._session, info.watchpoint)

    async def set_event_mode(
        self,
        kind: str | type[types.Event],
        enabled: bool = True,
        *,
        thread: SupportsIndex | None = None,
        suspend: Suspend | None = None,
    ) -> None:
        """Turns a kind of event on or off, and says what it suspends."""
        await self.api.call(
            "event.setMode", kind=kind_name(kind), enabled=enabled, thread=thread, suspend=suspend
        )

    async def trace_calls(
        self, *functions: str, module: str | None = None, suspend: Suspend | None = None
    ) -> None:
        """Turns on `methodEntry` and `methodExit` for some functions, or all of a module's.

        With neither, that module is the executable. `set_event_mode` turns each off again.
        """
        for kind in ("methodEntry", "methodExit"):
            await self._enable(kind, suspend, functions=functions or None, module=module)

    async def trace_syscalls(self, *names: str, suspend: Suspend | None = None) -> None:
        """Turns on `syscall` events, on entry and on exit, for some system calls or all."""
        await self._enable("syscall", suspend, syscalls=names or None)

    async def fail_syscall(
        self,
        *names: str,
        errno: int | str | None = None,
        thread: SupportsIndex | None = None,
        ignore: int | None = None,
        count: int | None = None,
    ) -> Interception:
        """Makes system calls fail, by default with EIO: after `ignore` of them, `count` or all."""
        info = await self.api.syscall.intercept(
            names=names,
            errno=errno,
            thread=None if thread is None else int(thread),
            ignore=ignore,
            count=count,
        )
        return Interception(self._session, info.interception)

    async def break_on_throw(self, *, suspend: Suspend = "all") -> None:
        """Stops with an `exception` event where a C++ exception is thrown."""
        await self._enable("exception", suspend)

    async def _enable(self, kind: str, suspend: Suspend | None, **choice: object) -> None:
        await self.api.call("event.setMode", kind=kind, enabled=True, suspend=suspend, **choice)

    async def set_signal_policy(
        self,
        signal: int | str,
        *,
        report: bool | None = None,
        suspend: Suspend | bool | None = None,
        pass_: bool | None = None,
    ) -> types.Signal:
        """Says whether a signal is reported, what it suspends, and whether the target gets it."""
        return await self.api.signal.set_policy(
            signal=signal, report=report, suspend=suspend, pass_=pass_
        )

    async def send_signal(self, signal: int | str) -> None:
        await self.api.signal.send(signal=signal)

    # Looking.

    async def threads(self) -> list[Thread]:
        """The live threads, oldest first."""
        result = await self.api.thread.list()
        return [self.thread(info.thread) for info in result.threads]

    def thread(self, thread: int) -> Thread:
        """The thread with an id, such as an event's."""
        return Thread(self._session, thread)

    async def stacks(self, depth: int | None = None, *, variables: bool = False) -> list[Stack]:
        """Every thread's stack, in one round trip. Running threads pause only to be read.

        With `variables` each frame's come along, so they can be had even if its thread runs on.
        """
        result, seq = await self._session.look(
            "stack.dump", {"depth": depth, "variables": variables}
        )
        return [Stack(self._session, thread, seq) for thread in result["threads"]]

    async def evaluate(self, expression: str) -> Variable:
        """Evaluates among the globals, also while the process runs."""
        return await Scope(self._session).evaluate(expression)

    async def set(self, expression: str, value: Assignable) -> Variable:
        """Assigns to a global: a number, `bytes` as a string, or an expression."""
        return await Scope(self._session).set(expression, value)

    async def modules(self) -> list[types.Module]:
        """The executable and its libraries."""
        result = await self.api.module.list()
        return result.modules

    async def disassemble(
        self, place: int | str, count: int = 1, *, syntax: Literal["intel", "att"] | None = None
    ) -> list[types.Instruction]:
        """The instructions from an address or a function's start on."""
        address = await self.symbols.address(place)
        result = await self.api.code.disassemble(address=address, count=count, syntax=syntax)
        return result.instructions

    # Children.

    @property
    def children(self) -> list["Target"]:
        """With `follow_forks`, the children so far. They are closed with this target."""
        return [self._child(log) for log in tuple(self._log.children)]

    async def wait_for_child(self, *, timeout: float | None = None) -> "Target":
        """With `follow_forks`, the next child. It is suspended until it is run or closed."""
        log = await self._connection.wait(self._log.take_child, timeout)
        if log is None:
            raise Timeout(f"no child was followed within {timeout} seconds")
        return self._child(log)

    def _child(self, log: SessionLog) -> "Target":
        if log not in self._children:
            self._children.setdefault(log, Target(self._connection, log, kill=self._kill_on_close))
        return self._children[log]

    # Ending.

    @property
    def ended(self) -> bool:
        """The process is known to have exited, or to be detached."""
        return self._left or self._log.end is not None

    @property
    def exit_code(self) -> int | None:
        """None until it exits. As in `subprocess`, -N means that signal N killed it."""
        end = self._log.end or {}
        return -end["signal"] if "signal" in end else end.get("exitCode")

    async def write_core(
        self, path: str | PathLike[str], *, overwrite: bool = False, files: bool = False
    ) -> str:
        """Writes a core file on the server's machine, and returns its absolute path there."""
        result = await self.api.session.write_core(
            path=fspath(path), overwrite=overwrite, files=files
        )
        return result.path

    async def detach(self, *, all: bool | None = None) -> None:
        """Leaves the session, or with `all` ends it for every client. The process runs on."""
        await self.api.session.detach(all=all)
        self._left = True
        self._kill_on_close = False
        for child in self.children:
            child._kill_on_close = False

    async def kill(self) -> None:
        """Kills the process, and waits until it is gone and its output has arrived."""
        await self.api.session.kill()
        await self._connection.call(
            "session.wait",
            {"session": self.session, "kinds": ["exit"]},
            self._session.note_returned,
        )

    async def close(self) -> None:
        """Kills a launched process, unless it has `keep_alive`; detaches from any other."""
        with self._connection.shielded():
            try:
                await self._leave()
            finally:
                if self._owns_connection:
                    await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _leave(self) -> None:
        # A lost client's targets are the server's to release, in just this way.
        gone = (TargetExited, InvalidEnvironment, ConnectionLost)
        if self._kill_on_close and not self.ended:
            with suppress(*gone):
                await self.kill()
        if not self._left:
            with suppress(*gone):
                await self.api.session.detach()
            self._left = True
        for child in self.children:
            await child._leave()
