"""The examples of docs/cpython.md, and the prompt's moves among Python frames."""

import re
import subprocess
import sys
from pathlib import Path

from support import cpython
from support.cli import NCAI, clean_environment

MANUAL = (Path(__file__).parents[3] / "docs/cpython.md").read_text()
FOLDER = Path(cpython.script("orders")).parent


def example(language):
    [text] = re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)
    return text


def output(argv, lines=()):
    typed, env = "".join(f"{line}\n" for line in lines), clean_environment()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(argv, input=typed, cwd=FOLDER, env=env, text=True, **pipes).stdout


def converse(server, argv, commands):
    said = output([*NCAI, "debug", "--server", server.address, *argv], commands)
    answers = re.split(r"^\(ncai\) .*\n", said, flags=re.M)[1:]
    assert len(answers) == len(commands), said
    return answers


def test_the_session_at_the_prompt_is_a_real_one(server):
    _, *parts = re.split(r"^\(ncai\) (.*)\n", example("console"), flags=re.M)
    argv = [cpython.python("debian"), cpython.script("orders")]
    *answers, refusal, down = converse(server, argv, [*parts[::2], "finish", "down"])
    for shown, answer in zip(parts[1::2], answers, strict=True):
        pattern = ".*".join(re.escape(each.strip()) for each in re.split(r"\.\.\.|\n", shown))
        assert re.search(pattern, answer, re.S), f"{shown}\n{answer}"
    assert refusal.startswith("error: this Python frame returns to its caller inside")
    assert down.startswith("Frame 2: zlib_compress ")


def test_finish_does_not_count_python_frames(server):
    code = "import os\ndef a(): os.getpgrp()\ndef b(_): a()\ndef c(): list(map(b, [1]))\nc()"
    commands = ["tbreak getpgrp", "continue", "up 4", "finish", "bt"]
    *_, selected, _, stack = converse(server, [cpython.python("debian"), "-c", code], commands)
    assert re.match(r"Frame \d+: b at", selected)
    assert re.findall(r"(\S+) at <string>", stack) == ["c", "<module>"]
    assert " map_next " in stack


def test_the_script_prints_what_the_manual_says():
    assert output([sys.executable, "-c", example("python")]) == example("text")
