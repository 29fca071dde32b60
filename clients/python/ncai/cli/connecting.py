"""The options that every client command has, and its one way to connect and to fail.

    def ps(server: Server = None, token_file: TokenFile = None, as_json: Json = False) -> None:
        with connected(server, token_file) as link:
            result = link.call("server.processes")
        show_json("server.processes", result) if as_json else show(lines_of(result))

`ncai --help` imports every command, so the client is imported only once one runs.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from ncai.cli.colour import Style, joined, painter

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
Sysroot = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="With --core: a copy of the files that the process saw."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as the protocol's JSON.")]


class Status(IntEnum):
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    """Or not let in."""


@contextmanager
def connected(
    server: str | None, token_file: Path | None, *, shared: bool = False, **hello: Any
) -> Iterator["Link"]:
    """A failure to connect, or of a call in the block, ends the command with one line.

    A private server has no sessions, so with `shared` the default is a plain `ncai serve`.
    """
    import os

    from ncai._destination import SERVER_VARIABLE, destination, usual_server
    from ncai.cli.link import Link
    from ncai.errors import ConnectionLost, Error, Unauthenticated, Unreachable
    from ncai_protocol.tokens import read_token

    origin = ""
    if server is None and (server := os.environ.get(SERVER_VARIABLE) or None):
        origin = f" ({SERVER_VARIABLE} chose the server)"
    elif server is None and shared:
        server, origin = usual_server(), " (that is the default; --server chooses another)"
    try:
        token = read_token(token_file) if token_file else None
        where = destination(server, token)
    except ValueError as error:
        fail(f"{error}{origin}", Status.USAGE)
    try:
        with Link(where, warn, **hello) as link:
            yield link
    except Unauthenticated as error:
        hint = "" if where.token else "; give --token-file or set NCAI_TOKEN"
        fail(f"{error}{hint}{origin}", Status.UNREACHABLE)
    except (Unreachable, ConnectionLost) as error:
        fail(f"{error}{origin}", Status.UNREACHABLE)
    except Error as error:
        fail(f"{error}{origin}")


def show(lines: Iterable[str]) -> None:
    """Whatever `colour` has not painted is made printable."""
    typer.echo("\n".join(map(joined, lines)), color=True)


def show_json(method: str, result: dict[str, Any], indent: int | None = None) -> None:
    """Prints a result of `method` as a JSON client would get it."""
    import binascii
    import json

    from ncai_protocol.schema import contract
    from ncai_protocol.spelling import outgoing_json

    def base64(data: bytes) -> str:
        """For a field or a method that is newer than this client."""
        return binascii.b2a_base64(data, newline=False).decode()

    known = contract().methods.get(method)
    respell = outgoing_json(known.result) if known else None
    typer.echo(json.dumps(respell(result) if respell else result, indent=indent, default=base64))


def warn(message: str) -> None:
    _say(message, Style.WARNING)


def fail(message: str, status: Status = Status.FAILED) -> NoReturn:
    _say(message, Style.ERROR)
    raise typer.Exit(int(status))


def _say(message: str, style: Style) -> None:
    typer.echo(joined(painter(sys.stderr)("ncai:", style), " ", message), err=True, color=True)
