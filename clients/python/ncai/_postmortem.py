"""What went wrong with a process under test, and the report of it."""

from collections.abc import Iterator, Sequence
from typing import Any

from ncai._core.backlog import RawEvent
from ncai._core.frames import machinery
from ncai._core.session_log import SessionLog
from ncai._failures import Error
from ncai.types import Frame

CRASH_SIGNALS = frozenset(
    {"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGSYS", "SIGTRAP"},
)

Thread = dict[str, Any]
Account = tuple[str, list[dict[str, Any]]]

_OUTPUT_LINES = 20
_OUTPUT_BYTES = 4000
_FRAMES_WITH_LOCALS = 8


class Crashed(Error):
    """The process was killed by a fault of its own, or aborted."""

    __module__ = "ncai.testing"

    def __init__(self, message: str, signal: str = "", frames: Sequence[Frame] = ()) -> None:
        super().__init__(message)
        self.signal = signal
        """Its name, such as `SIGSEGV`."""
        self.frames = list(frames)
        """The crashed thread's, innermost first, each with its `variables`."""


class Postmortem:
    def __init__(self, log: SessionLog) -> None:
        self.name: str | None = None
        self.catches_crashes = True
        self.at_timeout: str | None = None
        self.at_failure: str | None = None
        self._log = log
        self._signal: RawEvent | None = None
        self._threads: list[Thread] = []
        self._blamed: list[Error] = []
        self._told = False

    @property
    def title(self) -> str:
        return f"{self.name or 'process'} (pid {self._log.pid})"

    def signalled(self, event: RawEvent, threads: list[Thread]) -> None:
        self._signal, self._threads = event, threads

    def blame(self, error: Error) -> None:
        """A helper has failed where the test could not see it. The first failure is the cause."""
        if not self._blamed:
            self._blamed.append(error)

    def raise_blamed(self) -> None:
        if self._blamed:
            raise self._blamed.pop()

    def raise_crash(self, *, imminent: bool = False) -> None:
        """Only once. With `imminent`, a signal that nothing handles counts before it has killed."""
        name, signal = (self._log.end or {}).get("name"), self._signal
        if imminent and signal is not None and not signal.get("isHandled"):
            name = signal["name"]
        if self._told or not self.catches_crashes or name not in CRASH_SIGNALS:
            return
        self._told = True
        crashed = self._crashed_thread() if signal and signal["name"] == name else None
        frames = crashed["frames"] if crashed else []
        message = f"{self.title} crashed with {self._cause() if crashed else name}{_where(frames)}"
        raise Crashed(message, name, [Frame(frame) for frame in frames]) from None

    def report(self, threads: list[Thread], trouble: str | None, accounts: list[Account]) -> str:
        # The command line's package is slow to import, and a passing test may never get here.
        from ncai.cli.stack_text import printable, report

        parts: list[list[str]] = [list(self._fate())]
        if self._threads:
            parts.append(list(report(self._log.pid, self._crash_threads()))[1:])
        if trouble:
            parts.append([f"Its stacks could not be read: {trouble}"])
        if threads:
            parts.append(list(report(self._log.pid, threads)))
        parts.append([line for account in accounts for line in _account(*account)])
        parts += [list(self._output(stream)) for stream in ("stdout", "stderr")]
        texts = ("\n".join(map(printable, part)).strip("\n") for part in parts)
        return "\n\n".join(text for text in texts if text)

    def _fate(self) -> Iterator[str]:
        end, signal = self._log.end, self._signal
        if signal is not None:
            handled = ", which the program has a handler for" * bool(signal.get("isHandled"))
            yield f"Thread {signal['thread']} got {self._cause()}{handled}."
        if end is None:
            return
        if end["kind"] == "detach":
            yield f"The process was detached ({end['reason']})."
        elif "exitCode" in end:
            yield f"The process exited with code {end['exitCode']}."
        elif signal is None or signal["name"] != end.get("name"):
            yield f"The process was killed by {end.get('name') or 'a signal'}."

    def _cause(self) -> str:
        assert self._signal is not None
        address = self._signal.get("faultAddress")
        at = "" if address is None else f" at address {address:#x}"
        return f"{self._signal['name']}{at}"

    def _crashed_thread(self) -> Thread | None:
        crashed = (self._signal or {}).get("thread")
        return next((thread for thread in self._threads if thread["thread"] == crashed), None)

    def _crash_threads(self) -> list[Thread]:
        """The crashed one first, and only it with locals."""
        crashed = self._crashed_thread()
        return [
            thread
            | {"frames": _trimmed(thread["frames"], _FRAMES_WITH_LOCALS * (thread is crashed))}
            for thread in sorted(self._threads, key=lambda thread: thread is not crashed)
        ]

    def _output(self, stream: str) -> Iterator[str]:
        output = self._log.output[stream]
        tail = bytes(output.data[-_OUTPUT_BYTES:])
        lines = tail.decode(errors="backslashreplace").expandtabs().splitlines()
        if lines:
            whole = len(tail) == output.total and len(lines) <= _OUTPUT_LINES
            yield f"Its {stream}:" if whole else f"The end of its {stream}:"
            yield from (f"  {line}" for line in lines[-_OUTPUT_LINES:])


def _trimmed(frames: list[dict[str, Any]], with_locals: int) -> list[dict[str, Any]]:
    """Keeps the locals that have a value, in the innermost of the program's own frames."""
    hidden = machinery(frames)
    own = [depth for depth, frame in enumerate(frames) if _is_own(frame) and depth not in hidden]
    chosen = own[:with_locals]
    trimmed = []
    for depth, frame in enumerate(frames):
        variables = frame.get("variables", ()) if depth in chosen else ()
        trimmed.append(frame | {"variables": [v for v in variables if "unavailable" not in v]})
    return trimmed


def _is_own(frame: dict[str, Any]) -> bool:
    """Where the C library has debug information, its frames would bury the program's."""
    return not frame.get("moduleName", "").startswith(("libc.so", "libc-", "ld-", "libpthread"))


def _where(frames: list[dict[str, Any]]) -> str:
    frame = next((each for each in frames if _is_own(each)), frames[0] if frames else None)
    return "" if frame is None else f" in {_place(frame)}"


def _place(frame: dict[str, Any]) -> str:
    name = frame.get("function") or f"{frame['pc']:#x}"
    return f"{name} at {frame.get('file', '?')}:{frame['line']}" if "line" in frame else str(name)


def _account(sentence: str, frames: list[dict[str, Any]]) -> Iterator[str]:
    yield sentence
    hidden = machinery(frames)
    yield from (f"  {_place(frame)}" for depth, frame in enumerate(frames) if depth not in hidden)
