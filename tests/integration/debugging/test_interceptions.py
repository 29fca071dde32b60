"""syscall.intercept, and the Python forms of all that forces a target."""

import errno
import os
import signal
from pathlib import Path

import pytest

import ncai
from support.debuggee import asleep, proc_status, until
from support.programs import build
from support.server import PATIENCE


def answers(target):
    return " ".join(line.split()[1] for line in target.finish().splitlines())


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "EIO " * 8),
        ({"errno": "ENOSPC", "ignore": 2, "count": 3}, "ok ok " + "ENOSPC " * 3 + "ok " * 3),
        ({"errno": errno.EINTR, "count": 1}, "EINTR " + "ok " * 7),
    ],
)
def test_which_calls_fail(launch, params, expected):
    target = launch("forced", "ask")
    target.call("syscall.intercept", names=["getppid"], **params)
    assert answers(target) == expected.strip()


def test_one_thread_and_the_list(launch):
    target = launch("forced", "ask")
    made = target.call("syscall.intercept", names=["getppid"], thread=target.pid, ignore=3)
    target.run_to("exit")
    assert target.call("syscall.list")["interceptions"] == [made | {"calls": 4, "failed": 1}]
    target.call("syscall.clear", interception=made["interception"])
    target.fails("NOT_FOUND", "syscall.clear", interception=made["interception"])
    assert answers(target) == "ok ok ok EIO ok ok ok ok"


def test_the_call_is_not_made_and_its_events_show_the_error(launch):
    target = launch("forced", "ask")
    target.call("event.setMode", kind="syscall", enabled=True, syscalls=["write"])
    target.call("syscall.intercept", names=["write"], errno="EPIPE", count=7)
    assert target.finish() == "other ok\n"
    exits = [event.get("error") for event in target.events("syscall") if event["phase"] == "exit"]
    assert exits == ["EPIPE"] * 7 + [None]


def test_a_call_that_is_under_way_is_not_counted_however_often_it_restarts(start, attach):
    process = asleep(start("forced"))
    target = attach(process, suspend=False)
    target.call("syscall.intercept", names=["read"])
    for _ in range(20):
        target.call("session.suspend")
        target.call("session.resume")
    until(lambda: proc_status(process.pid, "State") == "S")
    assert process.communicate("a\n", timeout=PATIENCE)[0] == "read 2, EXDEV\nread -1, EIO\n"


def test_it_belongs_to_its_client_and_goes_with_it(start, attach, connect):
    process = asleep(start("forced"))
    staying, leaving = attach(process, suspend=False), attach(process, connect())
    made = leaving.call("syscall.intercept", names=["read"])
    staying.fails("ACCESS_DENIED", "syscall.clear", interception=made["interception"])
    leaving.wire.close()
    until(lambda: not staying.call("syscall.list")["interceptions"])
    assert process.communicate("a\n", timeout=PATIENCE)[0] == "read 2, EXDEV\nread 0, EXDEV\n"


@pytest.mark.parametrize("how", ["detach", "killed tracer"])
def test_a_failure_is_whole_when_the_session_ends_in_the_middle_of_it(start, attach, how):
    process = asleep(start("forced"))
    target = attach(process)
    target.call("syscall.intercept", names=["read"], errno="EBADF")
    target.call("event.setMode", kind="syscall", enabled=True, suspend="all", syscalls=["read"])
    process.stdin.write("a\n"), process.stdin.flush()
    while not target.call("syscall.list")["interceptions"][0]["failed"]:
        event = target.run()
    assert event["phase"] == "entry"
    if how == "detach":
        target.call("session.detach")
    else:
        os.kill(int(proc_status(process.pid, "TracerPid")), signal.SIGKILL)
    assert process.stdout.read() == "read 2, EXDEV\nread -1, EBADF\n"


def test_bad_interceptions_are_refused(launch):
    target = launch("forced", "ask")
    for names in (["getppid", "fopen"], ["rt_sigreturn"], ["exit_group"]):
        target.fails("ILLEGAL_ARGUMENT", "syscall.intercept", names=names)
    for error in ("ENOTHING", "errorcode", "", 0, -2, 512, 4096):
        target.fails("ILLEGAL_ARGUMENT", "syscall.intercept", names=["getppid"], errno=error)
    assert answers(target) == " ".join(["ok"] * 8)


def test_the_example_in_the_docs(server):
    page = (Path(__file__).parents[3] / "docs" / "run-control.md").read_text()
    example = page.partition("## Forcing the target")[2].split("```")[1].removeprefix("python")
    with (
        ncai.connect(server.address) as client,
        client.launch([build("forced", "-g"), "results"]) as target,
    ):
        exec(example, {"target": target, "ncai": ncai})
        assert target.run().kind == "exit"
