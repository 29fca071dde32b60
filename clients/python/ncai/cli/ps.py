"""`ncai ps`: the processes that a server could attach to, and their containers."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ncai.cli.connecting import Json, Server, TokenFile, connected, fail, show, show_json, warn
from ncai.cli.stack_text import printable

Process = dict[str, Any]

_SHORT_ID = 12
_LEAST_COMMAND = 20
_NUMBERS = ("PID", "UID", "INNER")


def ps(
    text: Annotated[
        str | None,
        typer.Argument(
            metavar="[TEXT]",
            help="Only those with this in their name, arguments or container's name, in any case.",
        ),
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="NAME|ID", help="Only those of this container.")
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """List the processes that the server can see, with their containers and their pids there."""
    with connected(server, token_file) as link:
        result = link.call("server.processes", container=container, names=True)
    for warning in result.get("warnings", ()):
        warn(f"some containers may lack their names: {warning}")
    processes = [each for each in result["processes"] if text is None or _matches(each, text)]
    if as_json:
        show_json("server.processes", result | {"processes": processes})
    elif processes:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        show(table(processes, width))
    if not processes:
        fail(f"no process matches {text!r}" if text else "the server's rules cover no process")


def _matches(process: Process, text: str) -> bool:
    # This very command has the text among its arguments.
    if process["argv"] == sys.orig_argv:
        return False
    fields = (process["name"], " ".join(process["argv"]), process.get("containerName", ""))
    return any(text.casefold() in field.casefold() for field in fields)


def table(processes: list[Process], width: int | None) -> Iterator[str]:
    """A column with nothing in it is left out. Only the command is cut to fit."""
    rows = [_cells(process) for process in processes]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    rows.insert(0, {title: title for title in titles})
    widths = {title: max(len(row[title]) for row in rows) for title in titles[:-1]}
    for row in rows:
        start = "".join(
            (row[title].rjust(size) if title in _NUMBERS else row[title].ljust(size)) + "  "
            for title, size in widths.items()
        )
        command = row["COMMAND"]
        if width is not None and len(command) > (room := max(width - len(start), _LEAST_COMMAND)):
            command = command[: room - 3] + "..."
        yield start + command


def _cells(process: Process) -> dict[str, str]:
    inner = process.get("innerId", process["pid"])
    traced = ""
    if "session" in process:
        traced = f"session {process['session']}"
    elif "tracer" in process:
        traced = f"by {process['tracer']}"
    cells = {
        "PID": process["pid"],
        "UID": process["uid"],
        "CONTAINER": process.get("containerName") or process.get("container", "")[:_SHORT_ID],
        "INNER": inner if "container" in process or inner != process["pid"] else "",
        "TRACED": traced,
        "COMMAND": _command(process),
    }
    return {title: printable(str(value)) for title, value in cells.items()}


def _command(process: Process) -> str:
    argv: list[str] = process["argv"]
    # A program that has set its title has one long word, which quotes would only clutter.
    return argv[0] if len(argv) == 1 else shlex.join(argv) or f"[{process['name']}]"
