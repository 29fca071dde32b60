"""Containers' names, which only their engines know.

Each engine's own command lists all that it has, with fixed arguments: nothing that a client sends
reaches a command line. Only ids and names are believed. An engine may be on another machine, or in
another PID namespace, where its pids mean other processes.
"""

import atexit
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO

from ncai_server.text import decode

_PATIENCE_SECONDS = 10.0
_MOST_OUTPUT = 32 << 20
_QUOTED = 200
_ID = re.compile(r"[0-9a-f]{64}")

_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True, slots=True)
class Listed:
    id: str
    names: tuple[str, ...]
    """The fullest first."""
    engine: str
    status: str
    """In the engine's words."""
    running: bool


@dataclass(slots=True)
class Answers:
    containers: dict[str, Listed] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def _table(engine: str, output: str) -> Iterator[Listed]:
    for line in output.splitlines():
        identity, names, status = line.split("|", 2)
        if names.startswith("k8s://") and names.count("/") == 4:  # nerdctl, on a node.
            own = _qualified(names.split("/")[2:])
        else:
            # Docker adds the aliases of links, as `other/alias`.
            own = tuple(name for name in names.split(",") if name and "/" not in name)
        yield Listed(identity, own, engine, status, status.startswith(("Up", "Paused")))


def _kubernetes(engine: str, output: str) -> Iterator[Listed]:
    for entry in json.loads(output).get("containers") or []:
        labels = entry.get("labels") or {}
        pod = [labels.get(f"io.kubernetes.pod.{key}") for key in ("namespace", "name")]
        names = _qualified([*filter(None, pod), entry["metadata"]["name"]])
        status = entry["state"].removeprefix("CONTAINER_").capitalize()
        yield Listed(entry["id"], names, engine, status, status == "Running")


def _qualified(parts: list[str]) -> tuple[str, ...]:
    return tuple("/".join(parts[start:]) for start in range(len(parts)))


_PS = ("ps", "--all", "--no-trunc", "--format", "{{.ID}}|{{.Names}}|{{.Status}}")
ENGINES: dict[str, tuple[tuple[str, ...], Callable[[str, str], Iterator[Listed]]]] = {
    "docker": (_PS, _table),
    "podman": (_PS, _table),
    "nerdctl": (_PS, _table),
    "crictl": (("ps", "--all", "--output", "json"), _kubernetes),
}


def ask() -> Answers:
    """Asks all that are in PATH at once. Blocks, for a bounded time."""
    answers = Answers()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as stack:
        started = []
        for engine, (arguments, _) in ENGINES.items():
            if (command := shutil.which(engine)) is not None:
                answers.asked.append(engine)
                try:
                    started.append((engine, stack.enter_context(_run([command, *arguments]))))
                except OSError as error:
                    answers.failures.append(f"{engine} cannot be run: {error.strerror}")
        for engine, run in started:
            try:
                listed = list(ENGINES[engine][1](engine, run.output(deadline)))
                valid = {entry.id: entry for entry in listed if _ID.fullmatch(entry.id)}
            except _Failed as error:
                answers.failures.append(f"{engine} {error}")
            except (ValueError, LookupError, TypeError, AttributeError):
                answers.failures.append(f"{engine} printed something other than its containers")
            else:
                answers.containers |= valid
    return answers


class _Failed(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Run:
    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def output(self, deadline: float) -> str:
        try:
            status = self.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise _Failed(f"did not answer within {_PATIENCE_SECONDS:.0f} seconds") from None
        if status:
            said = _contents(self.stderr).strip().rpartition("\n")[2][:_QUOTED]
            raise _Failed(f"failed: {said}" if said else f"failed with status {status}")
        return _contents(self.stdout)


@contextlib.contextmanager
def _run(argv: list[str]) -> Iterator[_Run]:
    # Files, not pipes: a daemon that the command starts may keep its output open for ever.
    with (
        open(os.memfd_create("stdout"), "rb") as stdout,
        open(os.memfd_create("stderr"), "rb") as stderr,
    ):
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={name: value for name, value in os.environ.items() if not name.startswith("NCAI_")},
            start_new_session=True,
        )
        _running.add(process)
        try:
            yield _Run(process, stdout, stderr)
        finally:
            _end(process)
            process.wait()
            _running.discard(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@atexit.register
def _end_all() -> None:
    """The server does not wait for the threads that watch them."""
    for process in list(_running):
        _end(process)


def _contents(file: IO[bytes]) -> str:
    return decode(os.pread(file.fileno(), min(os.fstat(file.fileno()).st_size, _MOST_OUTPUT), 0))
