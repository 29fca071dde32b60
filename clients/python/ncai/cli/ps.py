"""`ncai ps`: the processes that a server could attach to, and their containers."""

import shlex
import sys
from typing import Annotated, Any

import typer

from ncai.cli.connecting import Json, Server, TokenFile, connected, fail, show, show_json, warn
from ncai.cli.tables import table

Process = dict[str, Any]

_SHORT_ID = 12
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
    """List the processes that the server can see.

    Those in containers have the container's name, and their pids there.

    \b
    Examples:
      ncai ps nginx
      ncai ps --container web --server prod --json
    """
    with connected(server, token_file) as link:
        result = link.call("server.processes", container=container, names=True)
    for warning in result.get("warnings", ()):
        warn(f"some containers may lack their names: {warning}")
    processes = [each for each in result["processes"] if text is None or _matches(each, text)]
    if as_json:
        show_json("server.processes", result | {"processes": processes})
    elif processes:
        show(table([_cells(process) for process in processes], _NUMBERS))
    if not processes:
        fail(f"no process matches {text!r}" if text else "the server's rules cover no process")


def _matches(process: Process, text: str) -> bool:
    # This very command has the text among its arguments.
    if process["argv"] == sys.orig_argv:
        return False
    fields = (process["name"], " ".join(process["argv"]), process.get("containerName", ""))
    return any(text.casefold() in field.casefold() for field in fields)


def _cells(process: Process) -> dict[str, object]:
    inner = process.get("innerId", process["pid"])
    traced = ""
    if "session" in process:
        traced = f"session {process['session']}"
    elif "tracer" in process:
        traced = f"by {process['tracer']}"
    return {
        "PID": process["pid"],
        "UID": process["uid"],
        "CONTAINER": process.get("containerName") or process.get("container", "")[:_SHORT_ID],
        "INNER": inner if "container" in process or inner != process["pid"] else "",
        "TRACED": traced,
        "COMMAND": _command(process),
    }


def _command(process: Process) -> str:
    argv: list[str] = process["argv"]
    # A program that has set its title has one long word, which quotes would only clutter.
    return argv[0] if len(argv) == 1 else shlex.join(argv) or f"[{process['name']}]"
