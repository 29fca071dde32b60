"""`ncai doctor`: whether attach would work and, if not, what to change."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ncai.cli.colour import Style, joined, painter
from ncai.cli.connecting import Json, Server, Status, TokenFile, connected, show, show_json

_GLUE = "\N{NO-BREAK SPACE}"
_STYLES = {"ok": Style.GOOD, "warning": Style.WARNING, "error": Style.ERROR}


def doctor(
    pid: Annotated[
        int | None,
        typer.Argument(
            metavar="[PID]", min=1, help="As the server sees it or, with --container, as that does."
        ),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(metavar="NAME|ID", help="A container. Without PID, its main process."),
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Say whether attach would work, and what to change if not. Nothing is stopped.

    With no process it examines the server alone. The status is 1 if attach would fail.

    \b
    Examples:
      ncai doctor 1234
      ncai doctor --container web --server prod
    """
    with connected(server, token_file) as link:
        result = link.call("server.diagnose", pid=pid, container=container)
    findings = result["findings"]
    statuses = [finding["status"] for finding in findings]
    if as_json:
        show_json("server.diagnose", result)
    else:
        show([*_table(findings), "", _verdict(statuses, targeted=bool(pid or container))])
    if "error" in statuses:
        raise typer.Exit(int(Status.FAILED))


def _table(findings: list[dict[str, Any]]) -> Iterator[str]:
    width = max(len(finding["check"]) for finding in findings)
    paint = painter(sys.stdout)
    for finding in findings:
        margin = f"{finding['status']:<7}  {finding['check']:<{width}}  "
        status = finding["status"]
        first, *rest = _wrapped(margin, finding["message"])
        yield joined(paint(status, _STYLES.get(status, Style.PLAIN)), first[len(status) :])
        yield from rest
        if "remedy" in finding:
            yield from _wrapped(" " * len(margin) + "fix: ", finding["remedy"])


def _wrapped(margin: str, text: str) -> list[str]:
    """Only for a terminal, and never inside a flag or a path, which someone will copy."""
    if not sys.stdout.isatty():
        return [margin + text]
    lines = textwrap.wrap(
        re.sub(r"(--cap-add|--security-opt|--user) ", rf"\1{_GLUE}", text),
        max(60, shutil.get_terminal_size().columns),
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]


def _verdict(statuses: list[str], targeted: bool) -> str:
    if "error" in statuses:
        return "Attach would fail."
    verdict = "Attach would work" if targeted else "The server can debug"
    count = statuses.count("warning")
    limits = f", with {count} warning{'s' if count > 1 else ''}" if count else ""
    return f"{verdict}{limits}." + ("" if targeted else " Give a PID to examine a process.")
