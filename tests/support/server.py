"""A real `ncai serve`, for a test to talk to."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

SLOWNESS = int(os.environ.get("NCAI_TEST_SLOWNESS", "1"))
"""More than 1 on an emulated CPU."""

PATIENCE = 30.0 * SLOWNESS
"""Seconds to wait for what should happen at once. Only a failing test waits that long."""

SERVE = (sys.executable, "-m", "ncai", "serve")

QUICK_SERVE = (sys.executable, "-P", str(Path(__file__).with_name("forking_server.py")), "serve")
"""For a server that many tests share."""

_NO_ENGINES = Path(__file__).resolve().with_name("no-engines")


def environment(**extra: str) -> dict[str, str]:
    """Ours, without the token, debug files or containers that the developer may have."""
    personal = ("NCAI_TOKEN", "NCAI_READ_ONLY_TOKEN", "NCAI_DEBUG_DIRS", "DEBUGINFOD_URLS")
    personal += ("NCAI_SERVER", "NCAI_CONFIG")
    kept = {name: value for name, value in os.environ.items() if name not in personal}
    return kept | {"PATH": f"{_NO_ENGINES}:{os.environ['PATH']}"} | extra


class Server:
    def __init__(
        self,
        arguments: Sequence[str],
        log_path: Path,
        env: Mapping[str, str] | None = None,
        command: Sequence[str] = SERVE,
        **popen: Any,
    ) -> None:
        self._log_path = log_path
        with log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(**(env or {})),
                bufsize=0,
                **popen,
            )
        self.pid = self.process.pid
        try:
            count = max(1, list(arguments).count("--listen"))
            self.addresses = [self._next_address() for _ in range(count)]
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        self.address = self.addresses[0]

    @property
    def log(self) -> str:
        """All that it and its tracers have written to standard error."""
        return self._log_path.read_text(errors="replace")

    def tracers(self) -> list[int]:
        """The pids of its tracers, the spare included."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [int(pid) for pid in children.split()]

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Signals it, if it still runs, and returns its exit status."""
        with self.process:
            self.process.send_signal(number)
            try:
                return self.process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                self.process.kill()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        running = self.process.poll() is None
        status = self.stop()
        assert "Traceback" not in self.log, f"the server logged a traceback:\n{self.log}"
        assert status == 0 or not running, f"the server exited with {status}:\n{self.log}"

    def _next_address(self) -> str:
        assert self.process.stdout is not None
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
        line = self.process.stdout.readline().decode() if ready else ""
        assert line.startswith("listening on "), f"the server did not start:\n{self.log}"
        return line.removeprefix("listening on ").removesuffix("\n")


@contextlib.contextmanager
def shared() -> Iterator[Server]:
    """A server for many tests."""
    with tempfile.TemporaryDirectory(prefix="ncai-") as directory:
        listen = ["--listen", f"unix:{directory}/socket"]
        with Server(listen, Path(directory, "log"), command=QUICK_SERVE) as server:
            yield server
