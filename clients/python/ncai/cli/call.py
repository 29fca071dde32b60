"""`ncai call`: any method of the protocol."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from ncai.cli.connecting import Server, Status, TokenFile, connected, fail, show, show_json
from ncai.cli.tables import table


def call(
    name: Annotated[
        str | None,
        typer.Argument(metavar="METHOD", help="Without one, the methods are listed."),
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE",
            help="Repeat a key for a list, write KEY.NAME=VALUE for an object's member, and"
            " KEY:=JSON for anything. Bytes are hex:DIGITS, text:TEXT or base64:DATA.",
            show_default=False,
        ),
    ] = None,
    pid: Annotated[
        int | None,
        typer.Option(
            "--pid", "-p", metavar="PID", min=1, help="Attach to this process for the call."
        ),
    ] = None,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|ID", help="The process is in this container; by default its main one."
        ),
    ] = None,
    session: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Join this session for the call. The default server is then a plain ncai serve.",
        ),
    ] = None,
    running: Annotated[
        bool, typer.Option("--no-suspend", help="Leave the process running when attaching.")
    ] = False,
    describe: Annotated[
        bool, typer.Option("--describe", help="List the method's keys, and call nothing.")
    ] = False,
    server: Server = None,
    token_file: TokenFile = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the JSON on one line, not indented.")
    ] = False,
) -> None:
    """Call any method of the protocol, and print its result as JSON.

    \b
    Examples:
      ncai call thread.list --pid 1234
      ncai call expression.evaluate expression='config.port' --pid 1234
      ncai call memory.read address=0x401000 size=16 --session 3 --server prod
      ncai call breakpoint.set --describe
    """
    from ncai.cli import keys
    from ncai.errors import Error
    from ncai_protocol.schema import contract

    if name is None or describe:
        _describe(name, as_json)
        return
    method = contract().methods.get(name)
    try:
        params = keys.parameters(method, words or [])
    except ValueError as error:
        fail(str(error), Status.USAGE)
    target: dict[str, Any] = {"pid": pid, "container": container, "session": session}
    if method and method.scope in ("session", "either") and not any(target.values()):
        target["session"] = params.get("session")
        if method.scope == "session" and not target["session"]:
            fail(f"{name} concerns a process; give --pid, --container or --session", Status.USAGE)
    shared = bool(target["session"]) or name == "session.list"
    with connected(server, token_file, shared=shared, client="ncai call") as link:
        if not any(target.values()):
            result = link.call(name, **params)
        else:
            attach = target | {"suspend": False if running else None}
            try:
                _, result = link.pipeline(("session.attach", attach), (name, params))
            finally:
                # Not in the same round trip, which would cut short a call that waits.
                with suppress(Error):
                    link.call("session.detach")
    show_json(name, result, indent=None if as_json else 2)


def _describe(name: str | None, as_json: bool) -> None:
    import difflib
    import json

    from ncai.cli import keys
    from ncai_protocol.schema import contract

    methods = contract().methods
    if name is None and as_json:
        typer.echo(json.dumps({"methods": sorted(methods)}))
    elif name is None:
        show(table([{"METHOD": key, "DOES": methods[key].description} for key in sorted(methods)]))
    elif name not in methods:
        near = difflib.get_close_matches(name, methods, 1)
        hint = f"did you mean {near[0]}?" if near else "`ncai call` lists them"
        fail(f"there is no method {name!r}; {hint}", Status.USAGE)
    elif as_json:
        typer.echo(json.dumps(methods[name].params))
    else:
        rows = list(keys.description(methods[name]))
        show([methods[name].description, *(["", *table(rows, cut=False)] if rows else [])])
