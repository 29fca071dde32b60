import pytest

from support.cpu import CPU
from support.debuggee import Debuggee, proc_status
from support.programs import build


@pytest.mark.parametrize("scene", ["fork", "vfork", "clone", "system"])
@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_a_child_survives_its_parents_breakpoints_and_is_not_counted(launch, scene, mechanism):
    target = launch("children", scene)
    target.break_at("work", mechanism=mechanism)
    target.break_at("execve")
    stops = [target.run(registers=[CPU.argument]) for _ in range(2)]
    assert [(stop["thread"], stop["registers"][CPU.argument]) for stop in stops] == [
        (target.pid, 0),
        (target.pid, 1),
    ]
    assert target.hits() == [2, 0]
    assert target.finish() == f"{scene} exited 7\n{scene} done\n"
    assert [event["child"] != target.pid for event in target.events("fork")] == [True]


@pytest.mark.parametrize("scene", ["fork", "vfork"])
def test_a_fork_can_be_stepped_through(launch, scene):
    target = launch("children", scene)
    target.run_to(scene)
    while not target.events("fork"):
        assert target.step(target.pid, "over")["kind"] == "step"
    assert target.finish() == f"{scene} exited 7\n{scene} done\n"


def test_a_forked_child_is_not_traced(launch):
    target = launch("/bin/sh", "-c", "cat; exit")
    target.call("session.resume")
    child = target.wire.next_event("fork")["child"]
    target.call("console.write", data=b"echo\n")
    target.await_output("echo")
    assert proc_status(child, "TracerPid") == "0"
    target.call("console.write", close=True)
    assert target.wire.next_event("exit")["exitCode"] == 0


@pytest.mark.parametrize("scene", ["exec", "thread-exec"])
def test_breakpoints_resolve_again_after_an_exec(launch, scene):
    target = launch("children", scene)
    numbers = [target.break_at(where)["breakpoint"] for where in ("work", target.address("work"))]
    target.call("watchpoint.set", address=target.address("work"), size=1, mode="write")
    stops = [target.run() for _ in range(3)]
    assert [(stop["thread"], stop["breakpoints"]) for stop in stops] == [(target.pid, numbers)] * 3
    assert [(e["thread"], e["path"]) for e in target.events("exec")] == [
        (target.pid, build("children"))
    ]
    assert [each["thread"] for each in target.threads()] == [target.pid]
    assert target.call("watchpoint.list")["watchpoints"] == []
    assert target.finish() == "plain done\n"


def test_a_breakpoint_waits_for_the_program_that_a_wrapper_runs(launch):
    target = launch("/usr/bin/env", build("calls"), 1, 1)
    target.call("event.setMode", kind="exec", enabled=True, suspend="all")
    assert target.break_at("work")["addresses"] == []
    event = target.run()
    assert (event["kind"], event["frame"]["moduleName"]) == ("exec", CPU.loader)
    assert target.step(target.pid)["address"] != event["address"]
    assert target.run()["frame"]["function"] == "work"


@pytest.mark.parametrize("mode", ["into", "out"])
def test_a_step_through_exec_ends_in_the_new_program(launch, mode):
    target = launch("children", "exec")
    target.run_to("execve")
    while not target.events("exec"):
        event = target.step(target.pid, mode)
    assert (event["kind"], event["frame"]["moduleName"]) == ("step", CPU.loader)
    assert target.finish() == "plain done\n"


@pytest.mark.parametrize("scene", ["fork", "vfork"])
def test_a_followed_child_has_its_own_session_in_the_same_tracer(launch, wire, scene):
    parent = launch("children", scene, followForks=True)
    number = parent.break_at("work", ignore=1)["breakpoint"]
    parent.call("session.resume")
    fork = wire.next_event("fork")
    child = Debuggee(wire, {"session": fork["childSession"], "pid": fork["child"]})
    assert child.call("session.wait")["event"]["reason"] == "fork"
    assert proc_status(child.pid, "TracerPid") == proc_status(parent.pid, "TracerPid")
    stop = child.run(registers=[CPU.argument])
    assert (stop["thread"], stop["breakpoints"], stop["registers"]) == (
        child.pid,
        [number],
        {CPU.argument: 6},
    )
    # Leaving the child must not expose it to the traps that it may share with its parent.
    child.call("session.detach")
    assert parent.call("session.wait")["event"]["kind"] == "breakpoint"
    assert parent.finish() == f"{scene} exited 7\n{scene} done\n"
