"""`ncai debug` and `ncai attach`: the interactive prompt."""

from typing import Annotated

import typer

from ncai.cli.connecting import Server, Status, Sysroot, TokenFile, connected, fail

Commands = Annotated[
    list[str] | None,
    typer.Option("-ex", "--execute", metavar="COMMAND", help="Run this first. It may be repeated."),
]
Batch = Annotated[bool, typer.Option("--batch", help="Quit after the -ex commands.")]


def debug(
    argv: Annotated[
        list[str] | None,
        typer.Argument(metavar="PROGRAM [ARGUMENT]...", help="As the server's machine finds it."),
    ] = None,
    commands: Commands = None,
    batch: Batch = False,
    cwd: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The program's working directory.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set a variable for it. It may be repeated."),
    ] = None,
    aslr: Annotated[
        bool, typer.Option("--aslr", help="Randomise its addresses, as outside a debugger.")
    ] = False,
    container: Annotated[
        str | None, typer.Option(metavar="NAME|ID", help="Start it in this running container.")
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    core: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Open this core file instead. PROGRAM may be left out."),
    ] = None,
    sysroot: Sysroot = None,
) -> None:
    """Start a program, or open a core file, under a prompt with gdb's commands.

    Options go before the program. At the prompt, `help` lists the commands.

    \b
    Examples:
      ncai debug ./server --port 8080
      ncai debug -ex 'b parse if length > 4096' -ex run ./server
      ncai debug --batch -ex run -ex 'bt full' ./crashes
      ncai debug --core core.1234 ./server
    """
    from ncai.cli.prompt.loop import converse

    argv = argv or []
    if core is not None:
        if argv[1:] or cwd or env or aslr or container:
            fail("--core goes only with --sysroot and a PROGRAM, without arguments", Status.USAGE)
        files = {"path": core, "executable": argv[0] if argv else None, "sysroot": sysroot}
        with connected(server, token_file, client="ncai debug") as link:
            status = converse(link, lambda runner: runner.open_core(files), commands or (), batch)
        raise typer.Exit(status)
    if not argv:
        fail("give a PROGRAM to start, or --core", Status.USAGE)
    if sysroot is not None:
        fail("--sysroot goes with --core", Status.USAGE)
    settings = [each.partition("=") for each in env or ()]
    if not all(name and sign for name, sign, _ in settings):
        fail("--env takes NAME=VALUE", Status.USAGE)
    for word in (*argv, *(env or ()), cwd or ""):
        if any("\ud800" <= character <= "\udfff" for character in word):
            fail(f"{word} is not UTF-8, which is all that the protocol carries", Status.USAGE)
    variables = {name: value for name, _, value in settings}
    program = {"argv": argv, "cwd": cwd, "env": variables, "aslr": aslr, "container": container}
    with connected(server, token_file, client="ncai debug") as link:
        status = converse(link, lambda runner: runner.launch(program), commands or (), batch)
    raise typer.Exit(status)


def attach(
    pid: Annotated[
        int | None,
        typer.Argument(
            metavar="PID", min=1, help="As the server sees it or, with --container, as that does."
        ),
    ] = None,
    commands: Commands = None,
    batch: Batch = False,
    container: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|ID", help="The process is in this container; by default its main one."
        ),
    ] = None,
    session: Annotated[
        int | None,
        typer.Option(metavar="ID", min=1, help="Join this session; `ncai sessions` lists them."),
    ] = None,
    server: Server = None,
    token_file: TokenFile = None,
    probes: Annotated[
        bool,
        typer.Option("--probes", help="Compile breakpoints' conditions into the process."),
    ] = False,
) -> None:
    """Pause a running process, or join its session, under a prompt with gdb's commands.

    \b
    Examples:
      ncai attach 1234
      ncai attach --container web --server prod
      ncai attach 1234 --batch -ex 'p config->workers' -ex 'info threads'
    """
    if (pid is None and container is None) == (session is None):
        fail("give a PID, --container or both, or else --session", Status.USAGE)
    from ncai.cli.prompt.loop import converse

    which = {"pid": pid, "container": container, "session": session, "probes": probes or None}
    with connected(server, token_file, shared=session is not None, client="ncai attach") as link:
        status = converse(link, lambda runner: runner.attach(which), commands or (), batch)
    raise typer.Exit(status)
