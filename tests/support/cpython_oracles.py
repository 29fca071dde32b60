"""`resting.py`, and what its threads' stacks should be."""

import json
import os
from pathlib import Path

from support import cpython
from support.debuggee import proc_status, until

SCRIPT = cpython.script("resting")
LOOP = "_PyEval_EvalFrameDefault"


class Resting(cpython.Python):
    def __init__(self, version, argv=None, **options):
        folder = cpython.extension(version, "callers")
        super().__init__(argv or cpython.command(version, "resting", folder), **options)

    def expected(self):
        return expected_of(self.process, self.pid)


def expected_of(process, pid):
    """By inner id, what `traceback` has seen of each thread, once they all sleep there."""
    process.stdin.write("report()\n")
    process.stdin.flush()
    seen = json.loads(process.stdout.readline())
    await_rest(pid)
    return {int(tid): frames for tid, frames in seen.items()}


def await_rest(pid):
    """A thread that waits for the GIL sleeps too, but in a futex."""

    def rests(tid):
        waits_in = Path(f"/proc/{pid}/task/{tid}/wchan").read_text()
        return proc_status(tid, "State") == "S" and waits_in != "0" and "futex" not in waits_in

    for tid in os.listdir(f"/proc/{pid}/task"):
        until(lambda tid=tid: rests(tid), "every thread to rest")


def python_frames(stack):
    return [frame for frame in stack["frames"] if frame.get("language") == "python"]


def places(stack):
    return [(each["function"], each["file"], each.get("line")) for each in python_frames(stack)]


def check_against_traceback(stack, expected):
    assert "runtimeProblem" not in stack
    wanted = [
        (function, os.fsencode(file).decode(errors="backslashreplace"), line)
        for function, file, line, _ in expected
    ]
    assert places(stack) == wanted
    # The innermost has gone on to its next call since.
    offsets = [frame["offset"] for frame in python_frames(stack)]
    assert offsets[1:] == [offset for *_, offset in expected[1:]]


def outline(stack, *natives):
    """The Python functions of the script, without their classes, and those native ones."""
    return [
        frame["function"].rpartition(".")[2]
        for frame in stack["frames"]
        if frame.get("file") == SCRIPT or frame.get("function") in natives
    ]
