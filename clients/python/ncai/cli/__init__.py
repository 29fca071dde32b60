"""The `ncai` command."""

import io
import sys
from typing import Annotated

import typer

from ncai.cli.call import call
from ncai.cli.completion import completion
from ncai.cli.dap import dap
from ncai.cli.debug import attach, debug
from ncai.cli.doctor import doctor
from ncai.cli.health import health
from ncai.cli.ps import ps
from ncai.cli.serve import serve
from ncai.cli.sessions import sessions
from ncai.cli.stack import stack
from ncai.cli.trace import trace

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They can show local variables, and so a token.
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve)
app.command()(health)
app.command()(ps)
app.command()(stack)
app.command(context_settings={"allow_interspersed_args": False})(debug)
app.command()(attach)
app.command()(trace)
app.command()(call)
app.command()(sessions)
app.command()(dap)
app.command()(doctor)
app.command()(completion)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ncai {version('ncai')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """A remote debug server for Linux processes."""


def main() -> None:
    # A target's text need not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="ncai")
