"""`ncai stack`: every thread's stack, in one round trip."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ncai._blocking.calls import Caller
from ncai._blocking.connection import Connection
from ncai._failures import Error
from ncai._transport import dial, hello
from ncai.cli.stack_text import printable, report
from ncai_protocol.address import parse_address


def stack(
    pid: Annotated[int, typer.Argument(metavar="PID", min=1, help="As the server sees it.")],
    address: Annotated[
        str | None,
        typer.Option(
            "--connect",
            metavar="ADDRESS",
            help="unix:PATH, tcp://HOST:PORT, tls://HOST:PORT[?fingerprint=HEX or ?ca=FILE]"
            " or exec:COMMAND. By default, a private server.",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The server's token. By default, $NCAI_TOKEN."),
    ] = None,
    depth: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most frames to show of a thread.")
    ] = 1024,
    variables: Annotated[
        bool, typer.Option("--locals", help="Show each frame's arguments and local variables.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result of stack.dump, thread by thread.")
    ] = False,
) -> None:
    """Print the stacks of a running process, which is paused only while they are read."""
    try:
        token = token_file.read_text().strip() if token_file else None
        result = fetch(pid, address, token, depth, variables)
    except (Error, OSError, ValueError) as error:
        _fail(str(error))
    if as_json:
        typer.echo(_to_json({"pid": pid} | result))
    else:
        typer.echo("\n".join(map(printable, report(pid, result["threads"]))))


def fetch(
    pid: int, address: str | None, token: str | None, depth: int, variables: bool
) -> dict[str, Any]:
    where = None if address is None else parse_address(address)
    with closing(Connection(dial(where), lambda: dial(where))) as connection:
        connection.listen(None, "debugOutput", lambda event: _warn(event.message))
        send = Caller(connection).send
        *replies, detached = [
            send("server.hello", token=hello(where, token, {})["token"]),
            send("session.attach", pid=pid, suspend=False),
            send("stack.dump", depth=depth, variables=variables),
            send("session.detach"),
        ]
        # The first failure is the cause of the others.
        *_, result = [reply.result() for reply in replies]
        detached.result()
        return result


def _to_json(result: dict[str, Any]) -> str:
    import json

    from ncai_protocol.schema import contract
    from ncai_protocol.spelling import outgoing_json

    respell = outgoing_json(contract().methods["stack.dump"].result)
    return json.dumps(respell(result) if respell else result)


def _warn(message: str) -> None:
    typer.echo(printable(f"ncai: {message}"), err=True)


def _fail(message: str) -> NoReturn:
    _warn(message)
    raise typer.Exit(1)
