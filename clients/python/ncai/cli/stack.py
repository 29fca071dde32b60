"""`ncai stack`: every thread's stack, in one round trip."""

from typing import Annotated

import typer

from ncai.cli.connecting import SERVER_HELP, Json, TokenFile, connected, show, show_json
from ncai.cli.stack_text import report


def stack(
    pid: Annotated[int, typer.Argument(metavar="PID", min=1, help="As the server sees it.")],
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
    """Print the stacks of a running process, which is paused only while they are read."""
    with connected(server, token_file) as link:
        session, result, _ = link.pipeline(
            ("session.attach", {"pid": pid, "suspend": False}),
            ("stack.dump", {"depth": depth, "variables": variables}),
            ("session.detach", {}),
        )
    if as_json:
        show_json("stack.dump", {"pid": session["pid"]} | result)
    else:
        show(report(session["pid"], result["threads"]))
