"""Probes through forks, execs, unloading, confinement, detaching and the server's death."""

import os
import signal

import pytest

from support.cpu import CPU
from support.debuggee import Debuggee, proc_status, raw_memory, until
from support.probe_churn import churn
from support.probe_host import (
    COUNT,
    NEVER,
    clear,
    host_program,
    mappings,
    points,
    probe_at,
    trap_at,
)
from support.programs import plugin
from support.wire import Wire, dial

LINKINGS = {"pie": (), "fixed": ("-no-pie", "-fno-pie"), "static": ("-static", "-DSTATIC")}


def arm(target):
    """One of each kind."""
    probe_at(target, "work", condition="n == 7", suspend="none", collect=["n"])
    probe_at(target, "peek", condition="item->key == 5")
    probe_at(target, target.address("relay_call"), **COUNT)


@pytest.mark.parametrize("linking", LINKINGS)
def test_a_detach_from_running_threads_leaves_code_and_memory_as_before(start_host, wire, linking):
    host = start_host(host_program(*LINKINGS[linking]))
    host.ask("spin 4")
    host.remember()
    for _ in range(2):
        target = host.attach(wire)
        arm(target)
        hit = wire.next_event("breakpoint")
        assert hit["collected"][0]["value"] == 7
        target.call("session.detach")
        wire.next_event("detach")
        host.assert_as_before()
    assert host.rest()


def test_probes_come_and_go_while_eight_threads_run_through_them(start_host, wire):
    assert churn(start_host(), wire, 120, seed=1) == 120


@pytest.mark.parametrize("linking", ["pie", "static"])
def test_records_outlast_a_program_that_had_no_thread_pointer_when_they_were_asked_for(
    launch, linking
):
    target = launch(host_program(*LINKINGS[linking]), stopAt="exec")
    probe_at(target, "work", suspend="none")
    target.call("console.write", data=b"last 3\n")
    target.finish()
    assert [each["thread"] for each in target.events("breakpoint", "lost")] == [target.pid] * 3


def test_children_are_not_counted_and_a_forked_one_has_nothing_of_ours(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    probe_at(target, "work", **COUNT)
    probe_at(target, "execve", suspend="none")
    for _ in range(2):
        assert host.ask("fork 5") == host.ask("vfork 5") == "child exited 0"
        assert host.ask("system") == "7"
        assert host.ask("work 4") == "0 wrong"
    assert target.hits() == [8, 0]
    target.call("session.detach")
    host.assert_as_before()


def test_the_first_probe_can_come_while_a_vfork_child_shares_the_memory(start_host, wire):
    host = start_host()
    host.ask("storm 0")  # It leaves an idle thread, which can map memory.
    target = host.attach(wire)
    assert host.ask("share 5") == "inside"
    probe_at(target, "work", condition="n == 3", **COUNT)
    assert host.ask("") == "child exited 0"
    assert (host.ask("work 5"), target.hits()) == ("0 wrong", [1])


def test_nothing_is_left_to_repair_after_an_exec_and_an_exit(start_server, socket_dir):
    server = start_server("--listen", f"unix:{socket_dir}/own")
    with Wire(dial(server.address)) as wire:
        target = Debuggee(wire, wire.call("session.launch", argv=[host_program()]))
        tracer = int(proc_status(target.pid, "TracerPid"))
        target.call("event.setMode", kind="exec", enabled=True, suspend="none")
        probe_at(target, "work", condition=NEVER)
        target.call("console.write", data=b"exec 1\nlast 1\n")
        target.finish()
    until(lambda: tracer not in server.tracers(), "the tracer to end")
    server.stop()
    assert "repairing" not in server.log


def test_a_followed_child_has_probes_of_its_own(start_host, wire):
    host = start_host()
    target = host.attach(wire, followForks=True)
    probe_at(target, "work", condition="n == 3")
    host.tell("fork 5")
    fork = wire.next_event("fork")
    child = Debuggee(wire, {"session": fork["childSession"], "pid": fork["child"]})
    event = child.run()
    assert child.call("expression.evaluate", expression="n", thread=event["thread"])["value"] == 3
    assert len(points(child)) == 1
    child.call("session.detach")
    target.call("session.resume")
    assert host.answer() == "child exited 0"
    assert target.hits() == [0]


@pytest.mark.parametrize("kind", [COUNT, {"suspend": "none"}], ids=["counting", "recording"])
def test_hits_add_up_across_an_exec(start_host, wire, kind):
    host = start_host()
    target = host.attach(wire)
    target.call("event.setMode", kind="exec", enabled=True, suspend="none")
    probe_at(target, "work", **kind)
    assert host.ask("exec 5") == "ready"
    assert host.ask("work 4") == "0 wrong"
    assert target.hits() == [9]
    assert len(points(target)) == 1


def test_a_probe_goes_with_its_library_and_comes_to_the_next(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    target.break_at("plugin_work", **COUNT)
    for count, factor in enumerate((2, 3, 2), 1):
        assert host.ask(f"open {plugin(factor)}") == "1"
        assert host.ask("plugin 10") == str(10 * factor)
        assert len(points(target)) == 1
        assert host.ask("close") == "0"
        assert (points(target), target.hits()) == ([], [count])


@pytest.mark.parametrize(
    ("command", "why"),
    [
        *((f"forbid {name}", "seccomp") for name in ("mmap", "munmap", "madvise", "memfd_create")),
        ("strict", "seccomp"),
        ("no-files", "memfd_create"),
        ("no-memory", "mmap"),
    ],
)
def test_a_process_that_may_not_map_memory_gets_a_trap(start_host, wire, command, why):
    host = start_host()
    assert host.ask(command) == "0"
    target = host.attach(wire)
    assert why in trap_at(target, "work", **COUNT)
    assert host.ask("work 5") == "0 wrong"
    assert target.hits() == [5]
    target.call("session.detach")
    host.assert_as_before()


def test_a_filter_that_comes_after_the_probe_is_obeyed(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    probe_at(target, "work", **COUNT)
    assert host.ask("strict") == "0"
    assert host.ask("work 5") == "0 wrong"
    assert target.hits() == [5]
    target.call("session.detach")
    host.await_release()
    assert host.ask("work 5") == "0 wrong"


def test_generated_code_gets_a_trap(start_host, wire):
    host = start_host()
    address = int(host.ask("generate"), 16)
    target = host.attach(wire)
    assert "generated" in trap_at(target, address, **COUNT)
    assert host.ask("generated") == "3"
    assert target.hits() == [1]


def test_an_attached_process_gets_a_probe_only_on_request(start_host, wire):
    host = start_host()
    target = Debuggee(wire, wire.call("session.attach", pid=host.pid))
    assert "probes: true" in trap_at(target, "work", condition=NEVER)
    assert target.call("probe.list") == {"functions": [], "regions": []}
    assert target.break_at("peek", condition=NEVER, mechanism="probe")["mechanism"] == "probe"


def test_a_server_can_forbid_them(start_host, start_server, socket_dir):
    host, server = start_host(), start_server("--listen", f"unix:{socket_dir}/own", "--no-probes")
    with Wire(dial(server.address)) as wire:
        launched = Debuggee(wire, wire.call("session.launch", argv=[host_program()]))
        for target in (host.attach(wire), launched):
            assert "--no-probes" in trap_at(target, "work", condition=NEVER)
            target.fails("ACCESS_DENIED", "breakpoint.set", function="peek", mechanism="probe")


def test_a_killed_service_leaves_code_and_memory_as_before(start_host, start_server, socket_dir):
    host, server = start_host(), start_server("--listen", f"unix:{socket_dir}/own")
    host.ask("spin 4")
    host.remember()
    with Wire(dial(server.address)) as wire:
        arm(host.attach(wire))
        wire.next_event("breakpoint")
        server.stop(signal.SIGKILL)
    host.assert_as_before()
    assert host.rest()


@pytest.mark.parametrize("suspended", [False, True], ids=["running", "suspended"])
def test_threads_that_run_through_a_probe_survive_their_tracer(start_host, wire, suspended):
    host = start_host()
    host.ask("spin 4")
    target = host.attach(wire)
    [site] = probe_at(target, "work", condition=NEVER)["addresses"]
    if suspended:
        target.call("session.suspend")
        until(lambda: raw_memory(host.pid, site, 8) == target.read(site, 8), "it to be parked")
    else:
        # One that the pause caught under the jump needs the tracer to get out of there.
        for thread in target.threads():
            until(lambda tid=thread["thread"]: proc_status(tid, "State") == "S")
    os.kill(int(proc_status(host.pid, "TracerPid")), signal.SIGKILL)
    assert wire.next_event("detach")["reason"] == "tracerLost"
    host.await_release()
    assert (host.ask("work 5"), host.ask("fork 5")) == ("0 wrong", "child exited 0")
    assert host.rest()


@pytest.mark.parametrize("how", ["clear", "detach"])
def test_a_displaced_call_returns_after_its_probe_has_gone(start_host, wire, how):
    host = start_host()
    target = host.attach(wire)
    made = probe_at(target, target.address("relay_call"), condition=NEVER)
    assert host.ask("relay") == "inside"
    [stack] = target.call("stack.dump")["threads"]
    names = [frame.get("function") for frame in stack["frames"]]
    assert names[names.index("wait_inside") + 1] == "relay"
    if how == "clear":
        clear(target, made)
        assert mappings(host.pid) == host.mappings
    else:
        target.call("session.detach")
        host.assert_as_before()
    assert host.ask("") == "returned 1"


def test_a_core_has_neither_jumps_nor_trampolines(start_host, wire, tmp_path):
    host = start_host()
    host.ask("spin 2")
    target = host.attach(wire)
    work = target.address("work")
    original = raw_memory(host.pid, work, 16)
    probe_at(target, work, **COUNT)
    ours = target.call("probe.list")["regions"]
    target.call("session.writeCore", path=str(tmp_path / "core"))
    core = Debuggee(wire, wire.call("session.openCore", path=str(tmp_path / "core")))
    assert core.read(work, 16) == original
    for region in ours:
        core.fails("INVALID_ADDRESS", "memory.read", address=region["address"], size=1)
        for thread in core.threads():
            assert not 0 <= core.register(thread["thread"], CPU.pc) - region["address"] < 1 << 16
    assert ours
    before = target.hits()
    until(lambda: target.hits() > before, "the probe to count again")
    clear(target, {"breakpoint": 1})
    assert host.rest()
