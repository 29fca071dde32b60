"""The options that every client command has, and its one way to connect and to fail.

    def ps(server: Server = None, token_file: TokenFile = None, as_json: Json = False) -> None:
        with connected(server, token_file) as link:
            result = link.call("server.processes")
        show_json("server.processes", result) if as_json else show(lines_of(result))

`ncai --help` imports every command, so the client is imported only once one runs.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from ncai.cli.stack_text import printable

if TYPE_CHECKING:
    from ncai.cli.link import Link

SERVER_HELP = (
    "unix:PATH, tcp://HOST:PORT, tls://HOST:PORT[?fingerprint=HEX or ?ca=FILE], exec:COMMAND, or a"
    " name from the config file. By default, $NCAI_SERVER, or else a private server."
)

Server = Annotated[str | None, typer.Option("--server", metavar="ADDRESS|NAME", help=SERVER_HELP)]
TokenFile = Annotated[
    Path | None,
    typer.Option(
        "--token-file",
        metavar="FILE",
        help="The server's token. By default, that of the named server, or else $NCAI_TOKEN.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as the protocol's JSON.")]


class Status(IntEnum):
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    """Or not let in."""


@contextmanager
def connected(server: str | None, token_file: Path | None) -> Iterator["Link"]:
    """A failure to connect, or of a call in the block, ends the command with one line."""
    import os

    from ncai._destination import SERVER_VARIABLE, destination
    from ncai.cli.link import Link
    from ncai.errors import ConnectionLost, Error, Unauthenticated, Unreachable
    from ncai_protocol.tokens import read_token

    origin = ""
    if server is None and (server := os.environ.get(SERVER_VARIABLE) or None):
        origin = f" ({SERVER_VARIABLE} chose the server)"
    try:
        token = read_token(token_file) if token_file else None
        where = destination(server, token)
    except ValueError as error:
        fail(f"{error}{origin}", Status.USAGE)
    try:
        with Link(where, warn) as link:
            yield link
    except Unauthenticated as error:
        hint = "" if where.token else "; give --token-file or set NCAI_TOKEN"
        fail(f"{error}{hint}{origin}", Status.UNREACHABLE)
    except (Unreachable, ConnectionLost) as error:
        fail(f"{error}{origin}", Status.UNREACHABLE)
    except Error as error:
        fail(f"{error}{origin}")


def show(lines: Iterable[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))


def show_json(method: str, result: dict[str, Any]) -> None:
    """Prints a result of `method` as a JSON client would get it."""
    import json

    from ncai_protocol.schema import contract
    from ncai_protocol.spelling import outgoing_json

    respell = outgoing_json(contract().methods[method].result)
    typer.echo(json.dumps(respell(result) if respell else result))


def warn(message: str) -> None:
    typer.echo(printable(f"ncai: {message}"), err=True)


def fail(message: str, status: Status = Status.FAILED) -> NoReturn:
    warn(message)
    raise typer.Exit(int(status))
