"""`ncai stack`: every thread's stack, in one round trip."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ncai.cli.colour import painter
from ncai.cli.connecting import (
    SERVER_HELP,
    Json,
    Status,
    Sysroot,
    TokenFile,
    connected,
    fail,
    show,
    show_json,
    warn,
)
from ncai.cli.stack_text import death, report

if TYPE_CHECKING:
    from ncai.cli.link import Link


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
    whole: Annotated[
        bool, typer.Option("--all-frames", help="Also show the frames of CPython itself.")
    ] = False,
    as_json: Json = False,
    core: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Read this core file of the server's, not a process."),
    ] = None,
    executable: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="With --core: the program, if it has been moved."),
    ] = None,
    sysroot: Sysroot = None,
) -> None:
    """Print the stacks of a running process, or of a core file.

    A process is paused only while they are read.

    \b
    Examples:
      ncai stack 1234 --locals
      ncai stack --core core.1234 --executable ./server
      ncai stack --container web --server prod
      ncai stack 1234 --server 'exec:ssh web1 ncai serve --stdio'
    """
    if core is not None and (pid is not None or container is not None):
        fail("--core goes without a PID and --container", Status.USAGE)
    if core is None and (executable is not None or sysroot is not None):
        fail("--executable and --sysroot go with --core", Status.USAGE)
    if pid is None and container is None and core is None:
        fail("give a PID, --container or both; `ncai ps` lists them", Status.USAGE)
    opening: tuple[str, dict[str, object]] = (
        ("session.attach", {"pid": pid, "container": container, "suspend": False})
        if core is None
        else ("session.openCore", {"path": core, "executable": executable, "sysroot": sysroot})
    )
    with connected(server, token_file) as link:
        wanted = {"depth": depth, "variables": variables}
        session, result = _dump(link, opening, wanted, brief=not (whole or as_json or variables))
    for problem in session.get("core", {}).get("problems", ()):
        warn(problem)
    if as_json:
        show_json("stack.dump", {"pid": session["pid"]} | result)
    else:
        paint = painter(sys.stdout)
        heading, *rest = report(session["pid"], result["threads"], paint, whole, "--all-frames")
        show([heading, *(death(session, paint) if core else ()), *rest])


def _dump(
    link: "Link", opening: tuple[str, dict[str, object]], wanted: dict[str, Any], brief: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`brief` saves reading the debug information of frames that will mostly be left out."""
    from ncai.errors import InvalidParams

    dump = "stack.dump", wanted | ({"brief": True} if brief else {})
    try:
        session, result, _ = link.pipeline(opening, dump, ("session.detach", {}))
    except InvalidParams as error:
        # An older server does not know the parameter.
        if not brief or "params.brief" not in error.message:
            raise
        return _dump(link, opening, wanted, brief=False)
    return session, result
