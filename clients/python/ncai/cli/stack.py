"""`ncai stack`: every thread's stack, in one round trip."""

import sys
from typing import Annotated

import typer

from ncai.cli.colour import painter
from ncai.cli.connecting import (
    SERVER_HELP,
    Json,
    Status,
    TokenFile,
    connected,
    fail,
    show,
    show_json,
)
from ncai.cli.stack_text import report


def stack(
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
    server: Annotated[
        str | None, typer.Option("--server", "--connect", metavar="ADDRESS|NAME", help=SERVER_HELP)
    ] = None,
    token_file: TokenFile = None,
    depth: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most frames to show of a thread.")
    ] = 1024,
    variables: Annotated[
        bool, typer.Option("--locals", help="Show each frame's arguments and local variables.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the stacks of a running process.

    It is paused only while they are read.

    \b
    Examples:
      ncai stack 1234 --locals
      ncai stack --container web --server prod
      ncai stack 1234 --server 'exec:ssh web1 ncai serve --stdio'
    """
    if pid is None and container is None:
        fail("give a PID, --container or both; `ncai ps` lists them", Status.USAGE)
    with connected(server, token_file) as link:
        session, result, _ = link.pipeline(
            ("session.attach", {"pid": pid, "container": container, "suspend": False}),
            ("stack.dump", {"depth": depth, "variables": variables}),
            ("session.detach", {}),
        )
    if as_json:
        show_json("stack.dump", {"pid": session["pid"]} | result)
    else:
        show(report(session["pid"], result["threads"], painter(sys.stdout)))
