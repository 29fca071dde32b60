"""`ncai debug` and `ncai attach`, from a script or in a terminal."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys

import pytest

from support.programs import build
from support.server import PATIENCE, environment, shared
from support.subject import PR_SET_PTRACER
from support.tmux import Terminal

NCAI = (sys.executable, "-m", "ncai")


@pytest.fixture(scope="module")
def server():
    with shared() as server:
        yield server


@pytest.fixture(scope="session")
def program():
    return build("prompt", "-g")


@pytest.fixture
def command():
    def command(*arguments, input="", **env):
        done = subprocess.run(
            [*NCAI, *map(str, arguments)],
            input=input,
            env=environment(NO_COLOR="", FORCE_COLOR="") | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3 * PATIENCE,
        )
        assert "Traceback" not in done.stdout, done.stdout
        return done

    return command


@pytest.fixture
def script(command, server, program):
    """Pipes in the commands of `(command, pattern...)` rows; each answer must match its own."""

    def script(*rows, argv=(program,), verb="debug", status=0):
        lines = "\n".join(row[0] for row in rows)
        done = command(verb, "--server", server.address, *argv, input=lines)
        # Only a slow machine reports its progress.
        shown = re.sub(r"^\[.* \.\.\.\]\n", "", done.stdout, flags=re.MULTILINE)
        answers = re.split(r"^\(ncai\) .*\n", shown, flags=re.MULTILINE)[1:]
        assert len(answers) == len(rows), done.stdout
        for (line, *patterns), answer in zip(rows, answers, strict=True):
            for pattern in patterns:
                assert re.search(pattern, answer, re.MULTILINE), f"{line}: {pattern}\n{answer}"
            assert "\nerror: " not in f"\n{answer}" or any("error" in each for each in patterns), (
                answer
            )
        assert done.returncode == status
        return answers

    return script


@pytest.fixture
def terminal(server, tmp_path):
    with contextlib.ExitStack() as terminals:

        def terminal(verb, *arguments, address=server.address, **env):
            argv = [*NCAI, verb, *(("--server", address) if address else ()), *arguments]
            env["XDG_STATE_HOME"] = str(tmp_path)
            return terminals.enter_context(Terminal(argv, env))

        yield terminal


@pytest.fixture
def spinner(program):
    prctl, us = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
    with subprocess.Popen(
        [program, "spin"],
        stdout=subprocess.PIPE,
        # Under Yama, this lets in the tracers that descend from us.
        preexec_fn=lambda: prctl(PR_SET_PTRACER, us, 0, 0, 0),
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()
