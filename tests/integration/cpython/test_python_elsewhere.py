"""CPython in a container, which has other paths and other ids for its threads, and in a core."""

import json
import signal
from pathlib import Path

import pytest

from support import cores, cpython
from support.cli import succeeds
from support.containers import Container, bind, sidecar
from support.cpython_oracles import SCRIPT, Resting, check_against_traceback, expected_of


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_in_a_container_from_the_host_and_from_a_sidecar(version, server, tmp_path):
    """Neither the interpreter nor its program is at a path that the server has."""
    mounts = [bind(each) for each in ("/usr", "/lib", "/lib64")]
    mounts += [bind(Path(cpython.python(version)).parents[1], "/inside/python")]
    mounts += [bind(cpython.extension(version, "callers"), "/inside/modules")]
    mounts += [bind(SCRIPT, "/inside/resting.py")]
    argv = ["/inside/python/bin/python3", "-ESBu", "/inside/resting.py", "/inside/modules"]
    options = {"uid": 1000, "mounts": mounts, "cgroup": "docker-{id}.scope", "ready": None}
    with Container(tmp_path, argv, **options) as container:
        assert container.process.stdout.readline() == "ready\n", container.log
        expected = expected_of(container.process, container.pid)

        def check(inner_id, *arguments):
            threads = json.loads(succeeds("stack", "--json", *arguments))["threads"]
            by_inner_id = {inner_id(each["thread"]): each for each in threads}
            assert (by_inner_id[1]["name"], by_inner_id[1]["kind"]) == ("MainThread", "managed")
            for thread, frames in expected.items():
                check_against_traceback(by_inner_id[thread], frames)

        def inner_id(thread):
            status = Path(f"/proc/{thread}/status").read_text()
            return int(status.partition("NSpid:")[2].partition("\n")[0].split()[-1])

        check(inner_id, "--container", container.id, "--server", server.address)
        with sidecar(container) as beside:
            check(int, 1, "--server", beside.address)


@pytest.mark.parametrize("version", ["3.10", "debian", "3.14t"])
def test_the_kernels_core_has_the_stacks_of_the_live_program(version, wire, tmp_path):
    with Resting(version, cwd=tmp_path) as program:
        expected = program.expected()
        cores.allow_cores(program.pid)
        program.tell("crash()")
        assert program.process.wait() == -signal.SIGSEGV
    core = cores.collect(tmp_path, program.pid)
    try:
        dead = cores.open_core(wire, core)
        threads = {each["thread"]: each for each in dead.call("stack.dump", brief=True)["threads"]}
        for thread, frames in expected.items():
            check_against_traceback(threads[thread], frames)
        main = threads[program.pid]
        assert (main["name"], "holdsGil" in main) == ("MainThread", not version.endswith("t"))
        crashed = next(frame for frame in main["frames"] if frame.get("file") == SCRIPT)
        assert crashed["line"] == cpython.line_of("resting", "crashes")
        dead.call("session.detach")
    finally:
        core.unlink()
