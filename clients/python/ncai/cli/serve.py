"""`ncai serve`, the one place where the client package reaches for the server."""

import logging
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer


def serve(
    listen: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="unix:PATH or tcp://HOST:PORT, where port 0 picks a free one. May be repeated."
            " By default, a Unix socket in the user's runtime directory.",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The token that TCP clients must send. By default, $NCAI_TOKEN."
        ),
    ] = None,
    stdio: Annotated[
        bool,
        typer.Option("--stdio", help="Serve one client on standard input and output, then exit."),
    ] = False,
    insecure_tcp: Annotated[
        bool,
        typer.Option("--insecure-tcp", help="Allow unencrypted TCP beyond loopback."),
    ] = False,
    debug_dir: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FOLDER",
            help="Look for debug files here too. May be repeated. By default, $NCAI_DEBUG_DIRS.",
        ),
    ] = None,
    debuginfod: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="Download missing debug files from this server. May be repeated."
            " By default, $DEBUGINFOD_URLS; an empty URL turns that off.",
        ),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log sessions as they open and close.")
    ] = False,
) -> None:
    """Run the debug server. Whoever can connect can run code as this user."""
    if sys.platform != "linux":
        _fail("the server runs only on Linux")

    from ncai_server.service import options, server

    logging.basicConfig(
        level=logging.INFO if verbose else logging.WARNING,
        format="%(asctime)s ncai %(levelname)s %(message)s",
    )
    try:
        token = options.load_token(token_file) if token_file or not stdio else None
        sources = options.debug_sources(debug_dir, debuginfod)
        server.serve(options.Options(tuple(listen or ()), stdio, token, insecure_tcp, sources))
    except options.StartupError as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    typer.echo(f"ncai: {message}", err=True)
    raise typer.Exit(1)
