"""The perf maps of node and CPython."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from support import cpython, profiles
from support.cli import succeeds
from support.containers import FIRST_MAPPED_ID, Container, bind, sidecar
from support.debuggee import Debuggee, asleep, until
from support.programs import SOURCES

pytestmark = [pytest.mark.heavy, pytest.mark.only_on("x86_64")]

SHOP = SOURCES / "jits/shop.js"
NAMED = ("--perf-basic-prof", "--interpreted-frames-native-stack")
CALLS = ["weigh", "each", "basket", "checkout", "main"]


def node_program():
    return os.path.realpath(shutil.which("node"))


@contextlib.contextmanager
def listing(argv):
    # node leaves a log in its working directory.
    with tempfile.TemporaryDirectory() as cwd, cpython.Python(argv, cwd=cwd) as program:
        try:
            yield program
        finally:
            Path(f"/tmp/perf-{program.pid}.map").unlink(missing_ok=True)


def node(*options):
    return listing([node_program(), *NAMED, *options, SHOP])


def wait_in(process):
    """The functions of shop.js in the program's own `Error.stack`."""
    process.stdin.write("wait\n")
    process.stdin.flush()
    said = re.findall(r"at (\w+) \(\S*shop.js", json.loads(process.stdout.readline()))
    assert said == CALLS
    return said


def in_shop(names):
    found = (re.fullmatch(r"\w+:[~^*+]?(\w+) \S*shop.js:[\d:]+", name or "") for name in names)
    return [each[1] for each in found if each and each[1] != "line"]


def main_stack(server, *which):
    """Once it is blocked in its read."""

    def look():
        dump = json.loads(succeeds("stack", "--json", *which, "--server", server.address))
        main = dump["threads"][0]
        return main.get("syscall") == "read" and main

    main = until(look)
    assert (main["truncated"], main.get("runtimeProblem")) == (False, None)
    return [frame.get("function") for frame in main["frames"]]


def test_node_s_stack_is_its_own_error_stack_in_every_tier(server):
    with node("--no-opt") as program:
        for mark in "~^":
            said, names = wait_in(program.process), main_stack(server, program.pid)
            assert in_shop(names) == said
            assert any(f":{mark}weigh " in name for name in names)
            assert "Builtins_ArrayMap" in names
            assert names[-1] == "_start"
            profiles.tell(program.process, "", "warm")


def test_a_stack_goes_on_through_the_frames_that_deoptimising_makes_up(server):
    with node("--no-concurrent-recompilation") as program:
        profiles.tell(program.process, "warm")
        wait_in(program.process)
        names = main_stack(server, program.pid)
    assert "Builtins_InterpreterEnterAtNextBytecode" in names
    assert (in_shop(names)[-1], names[-1]) == ("main", "_start")


def test_a_profile_of_node_has_names_even_after_it_has_ended(wire):
    with node("--no-turbo-inlining") as program:
        started = wire.call("profile.start", pid=program.pid, frequency=999)
        profiles.tell(program.process, "work")
        program.process.stdin.close()
        profile = wire.call("profile.stop", profile=started["profile"], wait=True)
    weighing = [s for s in profiles.stacks(profile) if "weigh" in in_shop(s["names"])]
    whole = [s for s in weighing if in_shop(s["names"]) == CALLS[::-1] and "reason" not in s]
    assert sum(s["samples"] for s in whole) > 0.8 * sum(s["samples"] for s in weighing) > 0
    assert any(":*weigh " in name for stack in whole for name in stack["names"])


@pytest.mark.parametrize("user_namespace", [False, True])
def test_a_container_s_map_is_in_its_own_root_under_its_inner_pid(server, tmp_path, user_namespace):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp").chmod(0o1777)
    shutil.copy(SHOP, tmp_path)
    mounts = [bind(each) for each in ("/usr", "/lib", "/lib64")]
    mounts.append(bind(node_program(), "/node"))
    argv = ["/node", *NAMED, "/shop.js"]
    options = {"uid": 1000, "cwd": "/tmp", "mounts": mounts, "user_namespace": user_namespace}
    with Container(tmp_path, argv, cgroup="docker-{id}.scope", **options) as container:
        said = wait_in(container.process)
        assert in_shop(main_stack(server, "--container", container.id)) == said
        if user_namespace:
            # As if it had been the container's root when it began.
            os.chown(f"/proc/{container.pid}/root/tmp/perf-1.map", FIRST_MAPPED_ID, -1)
            assert in_shop(main_stack(server, container.pid)) == said
        else:
            with sidecar(container) as beside:
                assert in_shop(main_stack(beside, 1)) == said


def test_cpython_s_trampolines_are_named_between_its_frames(wire, server):
    code = "def inner():\n print('ready'); input()\ndef outer():\n inner()\nouter()"
    with listing([cpython.python("3.12"), "-ESu", "-X", "perf", "-c", code]) as program:
        target = Debuggee(wire, wire.call("session.attach", pid=asleep(program).pid))
        stack = target.call("stack.trace", thread=program.pid)
    assert not stack["truncated"]
    ours = [f for f in stack["frames"] if f["managedDepth"] >= 0 or "module" not in f]
    assert [frame["function"] for frame in ours] == [
        name for each in ("inner", "outer", "<module>") for name in (each, f"py::{each}:<string>")
    ]
