"""`ncai profile`: where a running process spends its CPU time."""

import math
import os
import queue
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from ncai.cli.connecting import (
    Json,
    Server,
    Status,
    TokenFile,
    connected,
    fail,
    show,
    show_json,
    warn,
)
from ncai.cli.tables import table

if TYPE_CHECKING:
    from ncai.cli.link import Link
    from ncai.types import Profile

_SUFFIXES = (".html", ".folded")
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_WORTH_A_WARNING = 0.02
"""A share of the samples."""
_LONGEST_MODULE = 32


def profile(
    pid: Annotated[
        int | None,
        typer.Argument(
            metavar="PID", min=1, help="As the server sees it or, with --container, as that does."
        ),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|ID", help="The process is in this container; by default its main one."
        ),
    ] = None,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.001, help="By default, until Ctrl-C or the process's exit."
        ),
    ] = None,
    frequency: Annotated[
        int,
        typer.Option(metavar="HZ", min=1, max=10_000, help="Samples a second, of a busy thread."),
    ] = 99,
    stack_bytes: Annotated[
        int,
        typer.Option(metavar="N", min=256, max=65_528, help="How much stack a sample copies."),
    ] = 32_768,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="NAME",
            help="Write NAME.html and NAME.folded. By default, NAME is profile-PID.",
        ),
    ] = None,
    threads: Annotated[
        bool, typer.Option("--threads", help="Keep threads with different names apart.")
    ] = False,
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the hottest functions to print.")
    ] = 10,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Sample a running process, and write a flame graph.

    It is never stopped. With --json, files are written only if --output is given.

    \b
    Examples:
      ncai profile 1234 --duration 30
      ncai profile --container web --server prod --threads -o web
    """
    from ncai.profiles._stacks import summary

    if pid is None and container is None:
        fail("give a PID, --container or both; `ncai ps` lists them", Status.USAGE)
    if duration and math.isnan(duration):
        fail("--duration is not a number", Status.USAGE)
    if output or not as_json:
        _require_writable(_paths(output, pid or 0))
    with connected(server, token_file, client="ncai profile") as link:
        started = link.call(
            "profile.start",
            pid=pid,
            container=container,
            duration=duration,
            frequency=frequency,
            stackBytes=stack_bytes,
        )
        result = _collect(link, started["profile"], started["pid"], duration)
    paths = _paths(output, result.pid) if output or not as_json else []
    if paths:
        _write(result, paths, threads)
    for message in _warnings(result):
        warn(message)
    if as_json:
        show_json("profile.stop", result.raw)
    else:
        show([*_hottest(result, top), f"{summary(result)}.", f"Wrote {paths[0]} and {paths[1]}."])
    if result.ended == "failed":
        raise typer.Exit(int(Status.FAILED))


def _paths(output: Path | None, pid: int) -> list[Path]:
    if output and os.path.isdir(output):
        output /= f"profile-{pid}"
    elif output and output.suffix in _SUFFIXES:
        output = output.with_suffix("")
    return [Path(f"{output or f'profile-{pid}'}{suffix}") for suffix in _SUFFIXES]


def _require_writable(paths: list[Path]) -> None:
    """Before the samples are taken, which may not be there to take again."""
    for path in paths:
        if not os.path.isdir(path.parent):
            fail(f"cannot write {path}: there is no folder {path.parent}", Status.USAGE)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            fail(f"cannot write {path}; choose another place with --output", Status.USAGE)


def _collect(link: "Link", number: int, pid: int, duration: float | None) -> "Profile":
    from ncai.errors import Error
    from ncai.types import Profile

    # Unlike an Event, this may be used from a signal handler.
    enough: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def stop_when_told() -> None:
        if enough.get():
            with suppress(Error):
                link.send("profile.stop", profile=number)

    reply = link.send("profile.stop", profile=number, wait=True)
    threading.Thread(target=stop_when_told, daemon=True).start()
    try:
        with _telling(enough):
            limit = f" for {duration:g} s" if duration else ""
            print(f"Sampling process {pid}{limit}. Ctrl-C ends it.", file=sys.stderr, flush=True)
            return Profile(reply.result())
    finally:
        enough.put(False)


@contextmanager
def _telling(enough: "queue.SimpleQueue[bool]") -> Iterator[None]:
    def signalled(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:  # A second one gives up on the server.
            signal.signal(number, signal.default_int_handler)
        enough.put(True)

    numbers = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
    # What nohup or a shell's `&` has ignored stays ignored.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, signalled) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _write(result: "Profile", paths: list[Path], threads: bool) -> None:
    from ncai.profiles import flame_graph, folded

    texts = flame_graph(result, threads=threads), folded(result, threads=threads)
    for path, text in zip(paths, texts, strict=True):
        try:
            path.write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            fail(f"cannot write {path}: {error.strerror}")


def _warnings(result: "Profile") -> Iterator[str]:
    yield from result.warnings
    if not result.samples:
        yield "there are no samples: only threads that are using a CPU are sampled"
    if result.lost > _WORTH_A_WARNING * result.samples:
        yield f"{result.lost:,} samples were lost; lower --frequency or --stack-bytes"
    reasons: Counter[str] = Counter()
    for stack in result.stacks:
        if stack.reason:
            reasons[stack.reason] += stack.samples
    for reason, count in reasons.most_common():
        if count > _WORTH_A_WARNING * result.samples:
            yield f"in {count / result.samples:.0%} of samples the stack is truncated: {reason}"


def _hottest(result: "Profile", most: int) -> list[str]:
    from ncai.profiles._stacks import Label, paths

    own: Counter[Label] = Counter()
    total: Counter[Label] = Counter()
    for path, count in paths(result, threads=False).items():
        if path:
            own[path[-1]] += count
        total.update(dict.fromkeys(path, count))
    rows = [
        {
            "SELF": f"{count / result.samples:.1%}",
            "TOTAL": f"{total[label] / result.samples:.1%}",
            "MODULE": label.module[:_LONGEST_MODULE],
            "FUNCTION": label.name,
        }
        for label, count in own.most_common(most)
    ]
    return [*table(rows, numbers=("SELF", "TOTAL")), ""] if rows else []
