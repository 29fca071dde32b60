"""`ncai serve`, the one place where the client package reaches for the server."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ncai.cli.connecting import fail
from ncai.cli.health import SOCKET_VARIABLE, socket_in_environment


def serve(
    listen: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="unix:PATH, tcp://HOST:PORT or tls://HOST:PORT, where port 0 picks a free one."
            " May be repeated. By default, a Unix socket in the user's runtime directory.",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The token for TCP and TLS clients. By default, $NCAI_TOKEN."
        ),
    ] = None,
    read_only_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A token that lets a client only observe. By default, $NCAI_READ_ONLY_TOKEN.",
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The certificate, as PEM. By default, a new self-signed one."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Its key, unless that is in the certificate's file."),
    ] = None,
    tls_client_ca: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Require of TLS clients a certificate from this authority too."
        ),
    ] = None,
    allow_attach: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE",
            help="Attach only to pid:PID, tree:PID, user:USER or exe:PATH, or to none."
            " May be repeated.",
        ),
    ] = None,
    no_launch: Annotated[
        bool, typer.Option("--no-launch", help="Refuse to start programs.")
    ] = False,
    no_probes: Annotated[
        bool, typer.Option("--no-probes", help="Compile no code into targets; use only traps.")
    ] = False,
    audit_log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Append who attached, wrote and launched, as JSON."),
    ] = None,
    max_connections: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most clients at once.")
    ] = 256,
    max_sessions: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most sessions at once.")
    ] = 128,
    max_requests: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most requests that a client has in flight.")
    ] = 4096,
    auth_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a connection has to authenticate.")
    ] = 10.0,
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
    health_socket: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Answer ncai health on this Unix socket, which gives no access."
            f" By default, ${SOCKET_VARIABLE}, except with --stdio.",
        ),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log sessions as they open and close.")
    ] = False,
) -> None:
    """Run the debug server. Whoever can connect can run code as this user.

    \b
    Examples:
      ncai serve
      ncai serve --listen tls://0.0.0.0:7400 --token-file token
      ncai serve --allow-attach user:www-data --no-launch
    """
    if sys.platform != "linux":
        fail("the server runs only on Linux")

    from ncai_server.service import options, server

    server.start_logging(verbose)
    try:
        token = options.load_token(token_file) if token_file or not stdio else None
        sources = options.debug_sources(debug_dir, debuginfod)
        read_only = None
        if read_only_token_file or not stdio:
            read_only = options.load_token(read_only_token_file, options.READ_ONLY_VARIABLE)
        chosen = options.Options(
            listen=tuple(listen or ()),
            stdio=stdio,
            token=token,
            insecure_tcp=insecure_tcp,
            sources=sources,
            read_only_token=read_only,
            tls=options.TlsFiles(tls_cert, tls_key, tls_client_ca),
            reach=options.attach_rules(allow_attach),
            launch=not no_launch,
            probes=not no_probes,
            audit_log=audit_log,
            health_socket=health_socket or (None if stdio else socket_in_environment()),
            limits=options.Limits(max_connections, max_sessions, max_requests, auth_timeout),
        )
        server.serve(chosen)
    except options.StartupError as error:
        fail(str(error))
