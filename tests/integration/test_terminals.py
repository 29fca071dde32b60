"""What all commands share in a terminal: completion in real shells, colour and a quick start."""

import os
import re
import sys
from pathlib import Path

import pytest
import typer

from ncai.cli.application import application
from ncai.cli.candidates import complete, split
from support.cli import NCAI, clean_environment, run
from support.tmux import Terminal

SHELLS = {
    "bash": ("bash --norc --noprofile", 'eval "$(ncai completion bash)"'),
    "zsh": ("zsh -f", 'autoload -U compinit; compinit -u -D; eval "$(ncai completion zsh)"'),
    "fish": (
        "fish --private --no-config",
        "set fish_autosuggestion_enabled 0; ncai completion fish | source",
    ),
}


@pytest.fixture
def config(tmp_path, monkeypatch):
    (file := tmp_path / "config.toml").write_text('servers.prod.address = "unix:/prod"\n')
    monkeypatch.setenv("NCAI_CONFIG", str(file))
    monkeypatch.delenv("NCAI_SERVER", raising=False)
    return file


def candidates(line):
    *before, typed = split(line)
    kind, found = complete(typer.Context(typer.main.get_command(application())), before[1:], typed)
    return list(found) if kind == "words" else kind


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ncai se", ["sessions", "serve"]),
        ("ncai --v", ["--version"]),
        ("ncai trace 1 f --if 'a b' --pe", ["--pending", "--perfetto"]),
        ("ncai trace 1 f --if 'a ", []),
        ("ncai trace --perfetto ", "files"),
        ("ncai serve --debug-dir ", "folders"),
        ("ncai debug ", "files"),
        ("ncai debug program -", "files"),
        ("ncai ps --server=p", ["--server=prod"]),
        ("ncai stack --server prod ", []),
        ("ncai call --json -p 1 memory.r", ["memory.read"]),
        ("ncai call memory.read address=1 s", ["size=", "session="]),
        ("ncai call thread.step mode=o", ["mode=over", "mode=out"]),
        ("ncai call no.such ", []),
        ("ncai nothing ", []),
    ],
)
def test_what_may_come_next(line, expected, config):
    assert candidates(line) == expected


def test_pids_are_those_of_this_machine(config):
    assert str(os.getppid()) in candidates("ncai trace ")


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(each, marks=pytest.mark.heavy) for each in ("zsh", "fish"))]
)
def test_a_real_shell_completes_commands_keys_values_and_files(shell, config, tmp_path):
    program, setup = SHELLS[shell]
    (tmp_path / "my.token").touch()
    path = f"{Path(sys.executable).parent}:{clean_environment()['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "NCAI_CONFIG": str(config)}
    env |= {f"XDG_{each}_HOME": str(tmp_path) for each in ("CONFIG", "DATA")}
    with Terminal(program.split(), env, tmp_path, size=(200, 20)) as terminal:
        terminal.enter(f"{setup}; echo al'l s'et")
        terminal.expect("all set")
        line = ""
        for typed, completed in [
            ("ncai cal", "ncai call"),
            ("thread.ste", " thread.step"),
            ("mo", " mode="),
            ("ov", "over"),
            ("--server pr", " --server prod"),
            ("--token-file my", " --token-file my.token"),
        ]:
            terminal.type(f"{typed}\t")
            terminal.expect(line := line + completed)


@pytest.mark.parametrize(
    ("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_a_terminal_gets_colour_unless_it_declines(env, coloured):
    settings = [f"{name}={value}" for name, value in env.items()]
    with Terminal(["env", *settings, *NCAI, "stack"]) as terminal:
        assert "ncai: give a PID" in terminal.expect("[status 2]")
        assert ("\x1b[" in terminal.text(colours=True)) == coloured


def test_a_pipe_gets_the_same_text_with_colour_only_on_request():
    plain, forced = run("doctor").stdout, run("doctor", FORCE_COLOR="1").stdout
    assert "\x1b[32mok\x1b[0m" in forced
    assert "\x1b" not in plain
    assert re.sub("\x1b.*?m", "", forced).split()[:2] == plain.split()[:2]


def imported(*arguments):
    lines = run(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_next_to_nothing_and_says_what_typer_would():
    loaded = imported("--help")
    assert {name for name in loaded if name.startswith(("ncai", "typer"))} == {"ncai", "ncai.cli"}
    bare = run()
    assert run("--help").stdout.split("Examples:")[0].split() == (bare.stdout + bare.stderr).split()


def test_no_command_imports_anything_heavy_until_it_runs():
    loaded = imported("completion", "--help")
    assert "ncai.cli.connecting" in loaded
    heavy = {"rich", "prompt_toolkit", "msgpack", "trio", "ssl", "tomllib", "ncai_protocol"}
    assert not loaded & {*heavy, "ncai.types", "ncai_server"}
