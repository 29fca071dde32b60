"""`ncai trace`: a live stream of calls."""

import math
import os
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ncai.cli.colour import painter
from ncai.cli.connecting import Server, Status, TokenFile, connected, fail, warn

if TYPE_CHECKING:
    from ncai.cli.link import Link

_MOST_WARNINGS = 3
_KEPT_EVENTS = 250_000
"""More than the probes' buffer and the server can have put ahead of a reply."""


def trace(
    first: Annotated[
        str | None,
        typer.Argument(
            metavar="PID", help="With --container, it is as that sees it, and may be left out."
        ),
    ] = None,
    rest: Annotated[
        list[str] | None,
        typer.Argument(metavar="FUNCTION", help="Every overload of each is traced."),
    ] = None,
    condition: Annotated[
        str | None,
        typer.Option("--if", metavar="EXPR", help="Only the calls at whose start this holds."),
    ] = None,
    collect: Annotated[
        list[str] | None,
        typer.Option(
            "--print", metavar="EXPR", help="Show its value at each call's start. May be repeated."
        ),
    ] = None,
    module: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Look only in this module. Without FUNCTION, trace all of it."
        ),
    ] = None,
    pending: Annotated[
        bool, typer.Option("--pending", help="Wait for functions that are not loaded yet.")
    ] = False,
    count: Annotated[
        int | None,
        typer.Option(
            "--count", "-n", metavar="N", min=1, help="Show N calls, and end once they are over."
        ),
    ] = None,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, max=1_000_000, help="End after this long."),
    ] = None,
    perfetto: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a trace file that Perfetto opens."),
    ] = None,
    lossless: Annotated[
        bool,
        typer.Option(
            "--lossless", help="When the output falls behind, hold the process; lose no events."
        ),
    ] = False,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|ID", help="The process is in this container; by default its main one."
        ),
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one event a line, as the protocol's JSON.")
    ] = False,
    no_probes: Annotated[
        bool,
        typer.Option("--no-probes", help="Stop each call with traps; map no code in the process."),
    ] = False,
) -> None:
    """Show a process's calls, with arguments, results and durations.

    The process runs on, and probes record its calls. Ctrl-C detaches.

    \b
    Examples:
      ncai trace 1234 parse_request send_reply
      ncai trace 1234 malloc --if 'bytes > 4096' --count 10
      ncai trace 1234 handle --print 'request->path' --json
      ncai trace --container web --module libz.so.1 --perfetto zlib.json
    """
    from ncai.cli.tracing.stream import CLIENT_NAME

    pid, functions = _split([first, *(rest or ())] if first else [], container)
    if not all(functions) or not (functions or module):
        fail("give the functions to trace, or --module for all of one module", Status.USAGE)
    if duration and math.isnan(duration):
        fail("--duration is not a number", Status.USAGE)
    overflow = "slow" if lossless else "drop"
    with connected(server, token_file, client=CLIENT_NAME, overflow=overflow) as link:
        link.keep_events(_KEPT_EVENTS)
        choice = {"functions": functions or None, "module": module, "condition": condition}
        target = {"pid": pid, "container": container}
        session, found = _start(link, target, choice, collect, probes=not no_probes)
        if not module:
            _check_managed(link, session, found.get("pending", []), pending)
        _check(found, session["pid"], functions, module, pending)
        _warn_of_traps(found.get("traps", []))
        try:
            last = _follow(link, session, as_json, perfetto, count, duration)
        except BrokenPipeError:
            # Python would report the pipe again, when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
    if last["kind"] == "detach":
        _explain(last)


def _split(words: list[str], container: str | None) -> tuple[int | None, list[str]]:
    if words and words[0].isascii() and words[0].isdigit():
        if not 0 < int(words[0][:20]) < 1 << 32:
            fail(f"{words[0]} is not a PID", Status.USAGE)
        return int(words[0]), words[1:]
    if container is None:
        fail("give a PID first, --container or both; `ncai ps` lists them", Status.USAGE)
    return None, words


def _start(
    link: "Link",
    target: dict[str, Any],
    choice: dict[str, Any],
    collect: list[str] | None,
    probes: bool,
) -> tuple[dict[str, Any], dict[str, Any]]:
    from ncai.errors import InvalidParams

    try:
        if probes:
            return _subscribe(link, target | {"probes": True}, choice, collect)
        # A session that is joined may allow them.
        return _subscribe(link, target, choice | {"mechanism": "trap"}, collect)
    except InvalidParams:
        # A server that is older than probes knows neither key.
        return _subscribe(link, target, choice, collect)


def _subscribe(
    link: "Link", target: dict[str, Any], choice: dict[str, Any], collect: list[str] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    from ncai.cli.tracing.stream import KINDS
    from ncai.errors import BadExpression

    choice = choice | {"enabled": True}
    calls: list[tuple[str, dict[str, Any]]] = [
        ("session.attach", target | {"suspend": False}),
        ("event.subscribe", {"kinds": KINDS, "batch": True}),
        # Exits first, so that every entry that is seen has one.
        ("event.setMode", choice | {"kind": "methodExit"}),
        ("event.setMode", choice | {"kind": "methodEntry", "variables": True, "collect": collect}),
    ]
    try:
        session, *_, found = link.pipeline(*calls)
    except BadExpression as error:
        given = {"--if": choice["condition"], "--print": collect}
        fail(f"in {' or '.join(name for name in given if given[name])}: {error}", Status.USAGE)
    return session, found


def _check_managed(link: "Link", session: dict[str, Any], missing: list[str], wait: bool) -> None:
    """The server leaves such a name pending, since a library could bring it too."""
    from ncai.errors import Error

    for name in missing:
        with suppress(Error):
            if link.call("runtime.findMethods", session=session["session"], name=name)["methods"]:
                why = f"{name} is managed code, and only native functions are traced"
                if not wait:
                    fail(f"{why}; if a library will bring one of that name, add --pending")
                warn(why)


def _check(
    found: dict[str, Any], pid: int, functions: list[str], module: str | None, wait: bool
) -> None:
    missing, inlined = found.get("pending", []), found.get("inlined", [])
    for name in missing:
        if name in inlined:
            fail(f"every call of {name} is inlined, so none can be seen; trace its callers")
    for name in inlined:
        warn(f"some calls of {name} are inlined, and will not be seen")
    if missing:
        where = f" in a module {module!r}" if module else ""
        absent = f"process {pid} has no {', '.join(map(repr, missing))}{where}"
        remedy = "if a library will bring it, add --pending"
        if not functions:
            absent = f"process {pid} has no module {module!r}"
            remedy = "use the name in its /proc/PID/maps or, if it loads later, add --pending"
        if module and module.endswith((".dll", ".jar", ".py")):
            remedy = "only native libraries are modules, and managed code is not traced"
        if not wait:
            fail(f"{absent}; {remedy}")
        warn(f"{absent} yet")


def _warn_of_traps(traps: list[dict[str, Any]]) -> None:
    for each in traps[:_MOST_WARNINGS]:
        name = each.get("function") or f"the function at {each['address']:#x}"
        warn(f"calls of {name} stop their thread: {each['reason']}")
    if more := traps[_MOST_WARNINGS:]:
        warn(f"so do those of {len(more):,} more")


def _follow(
    link: "Link",
    session: dict[str, Any],
    as_json: bool,
    perfetto: Path | None,
    count: int | None,
    duration: float | None,
) -> dict[str, Any]:
    from ncai.cli.tracing.calls import Sink
    from ncai.cli.tracing.perfetto import TraceFile
    from ncai.cli.tracing.stream import Stream, thread_names
    from ncai.cli.tracing.text import JsonLines, Summary, Text
    from ncai.errors import Error

    summary = Summary()
    try:
        with ExitStack() as closing:
            sinks: list[Sink] = [summary, JsonLines(sys.stdout) if as_json else Text(sys.stdout)]
            if perfetto:
                sinks.insert(0, TraceFile(perfetto, session["pid"], partial(thread_names, link)))
            for sink in sinks:
                closing.callback(sink.close)
            greeting = f"Tracing process {session['pid']}. Ctrl-C detaches."
            stream = Stream(link, session, sinks, count)
            last = stream.follow(duration, partial(print, greeting, file=sys.stderr))
    except (BrokenPipeError, Error):
        raise
    except OSError as error:
        fail(f"cannot write {error.filename or 'the trace'}: {error.strerror}")
    if not as_json:
        print(*summary.lines(painter(sys.stderr)), sep="\n", file=sys.stderr)
    return last


def _explain(detach: dict[str, Any]) -> None:
    match detach["reason"]:
        case "requested":
            return
        case "shutdown":
            fail("the server has shut down, and has detached", Status.UNREACHABLE)
        case reason:
            fail(f"the server has ended the session: {detach.get('message', reason)}")
