"""`ncai sessions`: what a server is debugging, and for whom."""

import shlex
import sys
from typing import Annotated, Any

import typer

from ncai.cli.connecting import Json, TokenFile, connected, show, show_json
from ncai.cli.tables import table


def sessions(
    server: Annotated[
        str | None,
        typer.Option(
            "--server",
            metavar="ADDRESS|NAME",
            help="An address, or a name from the config file. By default, $NCAI_SERVER, or else"
            " the socket of a plain ncai serve.",
        ),
    ] = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """List a server's sessions, with their states and clients.

    \b
    Examples:
      ncai sessions
      ncai sessions --server prod --json
    """
    with connected(server, token_file, shared=True) as link:
        if as_json:
            show_json("session.list", link.call("session.list"))
            return
        result, listed = link.pipeline(("session.list", {}), ("server.processes", {}))
    commands = {each["pid"]: shlex.join(each["argv"]) for each in listed["processes"]}
    if rows := [_cells(each, commands) for each in result["sessions"]]:
        show(table(rows, ("SESSION", "PID")))
    else:
        print("The server has no sessions.", file=sys.stderr)


def _cells(session: dict[str, Any], commands: dict[int, str]) -> dict[str, object]:
    clients = (each.get("name") or f"client {each['clientId']}" for each in session["clients"])
    origin = "launched" if session["launched"] else "attached"
    # Its pid may be another's by now.
    command = "" if session["ended"] else commands.get(session["pid"], "")
    if "core" in session:
        origin, command = "core", session["core"]["command"]
    return {
        "SESSION": session["session"],
        "PID": session["pid"],
        "ORIGIN": origin,
        "STATE": _state(session),
        "CLIENTS": ", ".join(clients),
        "COMMAND": command,
    }


def _state(session: dict[str, Any]) -> str:
    if session["ended"]:
        return "ended"
    if not session["suspended"]:
        return "running"
    event = session.get("event", {})
    cause = event.get("name") or event.get("reason") or event.get("kind")
    function = event.get("frame", {}).get("function")
    where = f" in {function}" if function else ""
    return f"suspended{where}" + (f" ({cause})" if cause not in (None, "suspend") else "")
