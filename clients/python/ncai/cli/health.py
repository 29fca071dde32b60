"""`ncai health`, for a container engine or a supervisor to run."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ncai.cli.connecting import fail

SOCKET_VARIABLE = "NCAI_HEALTH_SOCKET"


def health(
    health_socket: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help=f"As given to ncai serve. By default, ${SOCKET_VARIABLE}."
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.001, max=3600, help="How long to wait.")
    ] = 5.0,
) -> None:
    """Check that the server on this machine answers.

    The status is 0 if it does, and else 1.

    \b
    Examples:
      ncai health --health-socket /run/ncai/health
    """
    import socket

    # Docker gives a meaning only to the statuses 0 and 1, so every failure here is 1.
    if (path := health_socket or socket_in_environment()) is None:
        fail(f"no socket to ask; give --health-socket or set {SOCKET_VARIABLE}")
    if not hasattr(socket, "AF_UNIX"):
        fail("the health check runs only on the server's machine")
    try:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(timeout)
            sock.connect(os.fspath(path))
            # The kernel accepts for a server that hangs, so only an answer proves anything.
            answer = sock.recv(16)
    except TimeoutError:
        fail(f"the server at {path} did not answer within {timeout:g} s")
    except (OSError, ValueError) as error:
        fail(f"cannot reach a server at {path}: {getattr(error, 'strerror', None) or error}")
    if answer != b"ok\n":
        fail(f"what listens at {path} did not say that it is healthy")
    typer.echo("ok")


def socket_in_environment() -> Path | None:
    return Path(path) if (path := os.environ.get(SOCKET_VARIABLE)) else None
