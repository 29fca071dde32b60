"""`ncai core`: a core file of a process that runs on."""

from typing import Annotated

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


def core(
    pid: Annotated[
        int | None,
        typer.Argument(
            metavar="PID", min=1, help="As the server sees it or, with --container, as that does."
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="On the server's machine; by default core.PID."
        ),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|ID", help="The process is in this container; by default its main one."
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")] = False,
    files: Annotated[
        bool, typer.Option("--files", help="Include mapped files, such as the program's code.")
    ] = False,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Write a core file of a running process.

    It is paused while its memory is copied, and then runs on.

    \b
    Examples:
      ncai core 1234
      ncai core --container web --server prod -o /tmp/web.core
    """
    if pid is None and container is None:
        fail("give a PID, --container or both; `ncai ps` lists them", Status.USAGE)
    with connected(server, token_file) as link:
        session = link.call("session.attach", pid=pid, container=container, suspend=False)
        path = f"core.{session['pid']}" if output is None else output
        result, _ = link.pipeline(
            ("session.writeCore", {"path": path, "overwrite": overwrite, "files": files}),
            ("session.detach", {}),
        )
    if as_json:
        show_json("session.writeCore", result)
        return
    for thread in result["unstopped"]:
        warn(f"thread {thread} is left out: it is in uninterruptible sleep")
    count = len(result["threads"])
    threads = f"{count} thread{'s' * (count != 1)}"
    size, paused = result["size"] / 1e6, result["paused"] * 1000
    show([f"Wrote {result['path']}: {threads}, {size:,.1f} MB, paused for {paused:,.0f} ms"])
