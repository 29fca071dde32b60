"""Runs the `ncai` command. As a program, it prints a snapshot of its flags to release."""

import json
import subprocess
import sys

import typer

from ncai.cli.application import application

NCAI = (sys.executable, "-m", "ncai")


def clean_environment(**extra):
    from support.server import environment

    kept = environment()
    for name in ("NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED"):
        kept.pop(name, None)
    return kept | extra


def run(*arguments, **env):
    argv = [*NCAI, *map(str, arguments)]
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=clean_environment(**env)
    )


def succeeds(*arguments, **env):
    done = run(*arguments, **env)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def fails(status, *arguments, **env):
    """Gives the one line that it said."""
    done = run(*arguments, **env)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    [line] = done.stderr.splitlines()
    assert line.startswith("ncai: ")
    return line


def commands():
    root = typer.main.get_command(application())
    return {"ncai": root} | {f"ncai {name}": each for name, each in root.commands.items()}


def flags():
    """For each command, its arguments by position and its options by name, with their traits."""
    found = {}
    for path, command in commands().items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        found[path] = {str(n): _traits(each) for n, each in enumerate(arguments, 1)}
        for option in command.params:
            if option not in arguments:
                found[path] |= dict.fromkeys(option.opts + option.secondary_opts, _traits(option))
    return found


def _traits(parameter):
    traits = {
        "switch": getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
    }
    return [name for name, holds in traits.items() if holds]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in flags().items())
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
