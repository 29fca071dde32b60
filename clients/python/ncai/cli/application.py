"""The table of commands as a Typer application."""

from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from ncai.cli import COMMANDS, SUMMARY

_DEFINED_IN = {"attach": "debug"}
_TAKE_A_PROGRAM = ("debug",)
"""What follows the program's name is the program's, even if it looks like an option."""


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # They can show local variables, and so a token.
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=SUMMARY)(_options)
    for name in names:
        module = import_module(f"ncai.cli.{_DEFINED_IN.get(name, name)}")
        settings = {"allow_interspersed_args": name not in _TAKE_A_PROGRAM}
        app.command(short_help=COMMANDS[name], context_settings=settings)(getattr(module, name))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ncai {version('ncai')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass
