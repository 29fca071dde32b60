"""`ncai dap`: a debug adapter for editors."""

from ncai.cli.connecting import Server, Status, TokenFile, fail


def dap(server: Server = None, token_file: TokenFile = None) -> None:
    """Speak the Debug Adapter Protocol on standard input and output, for an editor.

    The options are defaults for the launch settings `server` and `tokenFile`.

    \b
    Examples, as the adapter's command in an editor's configuration:
      ncai dap
      ncai dap --server tls://web1:7400?ca=ca.pem --token-file token
    """
    import os
    import signal
    import sys

    from ncai.dap.adapter import serve
    from ncai.dap.editor import NotDap
    from ncai.dap.settings import Defaults

    if sys.stdin.isatty():
        fail("`ncai dap` is for an editor to start; in a terminal, use `ncai debug`", Status.USAGE)
    # Dying is a clean end: the server kills what a lost client launched, and detaches the rest.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A stray print, ours or a library's, would ruin the stream.
    sink = os.dup(1)
    os.dup2(2, 1)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(0, os.O_BINARY)
        msvcrt.setmode(sink, os.O_BINARY)
    try:
        serve(0, sink, Defaults(server, str(token_file.absolute()) if token_file else None))
    except NotDap as error:
        fail(f"standard input is not the Debug Adapter Protocol: {error}", Status.USAGE)
