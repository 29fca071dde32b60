"""Stops in an extension module, the GIL, and a second opinion from py-spy."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import cpython
from support.cpython_oracles import SCRIPT, Resting, outline, places, python_frames
from support.debuggee import Debuggee, until
from support.programs import line_of


def attach(wire, program):
    return Debuggee(wire, wire.call("session.attach", pid=program.pid, suspend=False))


def dump(target):
    return {each["name"]: each for each in target.call("stack.dump", brief=True)["threads"]}


def test_the_holder_of_the_gil_and_those_that_wait_for_it(version, wire):
    options = ("-Xgil=1",) if version.endswith("t") else ()
    argv = cpython.command(
        version, "resting", cpython.extension(version, "callers"), options=options
    )
    with Resting(version, argv) as program:
        target = attach(wire, program)
        program.tell("hog()")
        assert program.hear() == "hogging"

        def main_waits():
            threads = dump(target)
            return threads["MainThread"].get("waitsFor", {}).get("name") == "GIL" and threads

        threads = until(main_waits)
        hog = threads["hog"]["thread"]
        assert [each["thread"] for each in threads.values() if each.get("holdsGil")] == [hog]
        assert [each["thread"] for each in target.threads() if each.get("holdsGil")] == [hog]
        assert threads["MainThread"]["waitsFor"]["owner"] == hog
        target.call("session.detach")


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.14"])
def test_py_spy_sees_the_same_frames(version, wire):
    with Resting(version) as program:
        expected = program.expected()
        argv = [Path(sys.executable).with_name("py-spy"), "dump", "--json", "--full-filenames"]
        said = subprocess.check_output([*argv, "--pid", str(program.pid)])
        target = attach(wire, program)
        ours = {each["thread"]: each for each in target.call("stack.dump", brief=True)["threads"]}
        target.call("session.detach")
    theirs = {each["os_thread_id"]: each["frames"] for each in json.loads(said)}
    assert theirs.keys() == {program.pid, *expected}
    for thread, frames in theirs.items():
        wanted = [
            (f["name"].rpartition(".")[2], f["line"]) for f in frames if f["filename"] == SCRIPT
        ]
        found = [(name, line) for name, file, line in places(ours[thread]) if file == SCRIPT]
        assert [(name.rpartition(".")[2], line) for name, line in found] == wanted


@pytest.mark.parametrize("version", [*cpython.VERSIONS, "own"])
def test_a_breakpoint_and_a_crash_in_an_extension_show_the_python_callers(version, wire):
    with Resting(version) as program:
        target = attach(wire, program)
        target.call("signal.setPolicy", signal="SIGSEGV", suspend="all")
        target.break_at("weigh", module="callers.so")
        program.tell("weigh()")
        assert wire.next_event("breakpoint")["frame"]["function"] == "weigh"
        stack = target.call("stack.trace", thread=program.pid)
        wanted = ["weigh", "<lambda>", "call_back", "weigh", "main", "<module>"]
        assert outline(stack, "weigh", "call_back") == wanted
        assert places(stack)[0][1:] == (SCRIPT, cpython.line_of("resting", "weighs"))
        holds = "holdsGil" in target.call("thread.info", thread=program.pid)
        assert holds != version.endswith("t")
        assert target.call("stack.count", thread=program.pid)["count"] == len(stack["frames"])

        for place in ({"file": "resting.py", "line": 10}, {"function": "Shop.open"}):
            pending = target.call("breakpoint.set", **place)
            assert "Python code has no breakpoints" in pending["message"]

        program.tell("crash()")
        event = target.run()
        assert (event["kind"], event["name"]) == ("signal", "SIGSEGV")
        assert program.hear() == "42"
        stack = target.call("stack.trace", thread=program.pid)
        assert stack["frames"][0]["line"] == line_of("cpython/callers.c", "crashes")
        assert places(stack)[0][1:] == (SCRIPT, cpython.line_of("resting", "crashes"))

        # A brief dump has the extension's lines, and none of the interpreter's.
        brief = dump(target)["MainThread"]
        assert python_frames(brief) == python_frames(stack)
        with_lines = [
            {f.get("moduleName") for f in s["frames"] if "line" in f} for s in (brief, stack)
        ]
        assert with_lines[0] == {"callers.so", None} < with_lines[1]
        assert target.call("stack.trace", thread=program.pid) == stack
        target.call("session.detach")
