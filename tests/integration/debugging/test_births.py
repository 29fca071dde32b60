"""Threads and children that are born at awkward moments."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.cpu import CPU
from support.debuggee import Debuggee, proc_status, until
from support.programs import build


def go(process):
    process.stdin.write("\n")
    process.stdin.flush()


@contextmanager
def tracer_stopped(process):
    """So that several things have happened by the time that it looks."""
    tracer = int(proc_status(process.pid, "TracerPid"))
    os.kill(tracer, signal.SIGSTOP)
    try:
        until(lambda: proc_status(tracer, "State") == "T")
        yield
    finally:
        os.kill(tracer, signal.SIGCONT)


def attach_running(attach, process):
    target = attach(process, suspend=False)
    until(lambda: proc_status(process.pid, "State") == "S")
    return target


def test_a_new_threads_first_stop_may_come_before_its_parents_clone_event(start, attach):
    process = start("spawners", "thread")
    target = attach_running(attach, process)
    target.call("event.setMode", kind="threadStart", enabled=True)
    target.break_at("work", mechanism="hardware")
    tasks = Path(f"/proc/{process.pid}/task")
    old = set(os.listdir(tasks))
    # Of two stops that are ready, waitpid gives that of the newer tracee first.
    with tracer_stopped(process):
        go(process)
        [born] = map(int, until(lambda: set(os.listdir(tasks)) - old))
        until(lambda: proc_status(born, "State") == proc_status(process.pid, "State") == "t")
    assert target.wire.next_event("breakpoint")["thread"] == born
    assert [event["thread"] for event in target.events("threadStart")] == [born]
    assert target.run()["exitCode"] == 0


@pytest.mark.parametrize("scene", ["fork", "vfork"])
def test_detach_releases_a_child_whose_fork_has_not_been_reported(start, attach, connect, scene):
    process = start("spawners", scene)
    target = attach_running(attach, process)
    target.break_at("work")
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    with tracer_stopped(process):
        detach = target.wire.send("session.detach")
        connect().call("server.hello")  # The service has passed the request on by now.
        go(process)
        child = int(until(children.read_text))
        until(lambda: proc_status(child, "State") == "t")
    target.wire.reply(detach)
    assert process.communicate()[0] == "child exited 7\ndone\n"


def test_several_vforks_and_spawns_may_be_in_flight_among_breakpoints(start, attach):
    process = start("spawners", "many")
    target = attach(process)
    for function in ("work", "execve"):
        target.break_at(function, suspend="none", mechanism="trap")
    go(process)
    assert target.run()["exitCode"] == 0
    assert (len(target.events("fork")), len(target.events("breakpoint"))) == (40, 40)
    assert process.communicate()[0] == "done\n"


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
@pytest.mark.parametrize(
    ("call", "status", "output"),
    [
        ("fork", 0, "child exited 7\ndone\n"),
        ("vfork", 0, "child exited 7\ndone\n"),
        ("execve", 7, ""),
    ],
    ids=["fork", "vfork", "execve"],
)
def test_the_instruction_under_a_breakpoint_may_fork_or_exec(
    start, attach, call, status, output, mechanism
):
    process = start("spawners", call)
    target = attach(process)
    site = target.address(f"at_{call}")
    target.break_at(site, mechanism=mechanism)
    go(process)
    assert target.run()["address"] == site
    assert target.run()["exitCode"] == status
    assert process.communicate()[0] == output


def followed_child(wire):
    fork = wire.next_event("fork")
    return Debuggee(wire, {"session": fork["childSession"], "pid": fork["child"]})


def test_a_breakpoint_follows_a_shell_script_into_the_programs_that_it_runs(launch, wire, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!/bin/sh\nfor n in 1 2; do {build('spawners')} again; echo $?; done\n")
    script.chmod(0o755)
    shell = launch(str(script), followForks=True)
    number = shell.break_at("work", module="spawners")["breakpoint"]
    shell.call("session.resume")
    for _ in range(2):
        child = followed_child(wire)
        stop = child.run()
        assert (stop["thread"], stop["breakpoints"]) == (child.pid, [number])
        assert [event["path"] for event in child.events("exec")] == [build("spawners")]
        assert child.run()["exitCode"] == 7
    assert shell.call("session.wait")["event"]["exitCode"] == 0
    assert shell.output() == "7\n7\n"


def test_each_worker_of_a_preforking_server_stops_in_a_session_of_its_own(start, attach, wire):
    process = start("spawners", "prefork")
    parent = attach(process, followForks=True, suspend=False)
    parent.break_at("serve")
    go(process)
    workers = [followed_child(wire) for _ in range(3)]
    requests = [
        worker.run(registers=[CPU.argument])["registers"][CPU.argument] for worker in workers
    ]
    assert bytes(requests) == b"abc"
    for worker in reversed(workers):
        assert worker.run()["exitCode"] == 0
    assert process.communicate()[0] == "served c\nserved b\nserved a\ndone\n"
