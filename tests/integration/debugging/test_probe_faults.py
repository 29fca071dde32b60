"""Faults and signals: in a probe's condition, in the code that it displaced, and all around it."""

import pytest

from support.cpu import CPU
from support.probe_host import ARGUMENT, COUNT, NEVER, clear, points, probe_at


@pytest.mark.parametrize("state", [[], ["handle"], ["block"], ["handle", "block"]], ids=str)
def test_a_bad_pointer_is_the_conditions_error_and_changes_no_handler_or_mask(
    start_host, wire, state
):
    host = start_host()
    for command in (*state, "map 1"):
        host.ask(command)
    before = host.ask("state")
    target = host.attach(wire)
    [site] = probe_at(target, "peek", condition="item->key == 5")["addresses"]
    assert host.ask("peek") == "3"
    assert host.ask("unmap") == "0"
    for pointer in ("", "0", "8", "0x7654321000", "-4096"):
        host.tell(f"peek {pointer}")
        event = wire.next_event("breakpoint", "signal", "exit")
        assert (event["kind"], event["address"]) == ("breakpoint", site)
        assert event["message"]
        target.call("session.resume")
        assert host.answer() == ("0" if pointer == "0" else "3")
        assert host.ask("state") == before
    host.ask("map 5")
    host.tell("peek")
    assert "message" not in wire.next_event("breakpoint")
    assert target.hits() == [1]
    target.call("session.detach")
    assert (host.answer(), host.ask("state")) == ("3", before)


def test_a_probes_fault_that_races_with_a_pause_never_reaches_the_program(start_host, wire):
    """The kernel lets a thread take an interrupt before a fault that it has already raised."""
    host = start_host()
    host.ask("map 1")
    target = host.attach(wire)
    probe_at(target, "peek", condition="item->key == 5")
    for command in ("protect", "peek-on", "peek-on"):
        host.ask(command)
    for _ in range(100):
        target.call("session.suspend")
        target.call("session.resume")
    assert host.rest()
    assert not target.events("signal", "breakpoint", "exit")


def test_a_crash_in_displaced_code_is_at_its_own_address(start_host, wire):
    host = start_host()
    page = int(host.ask("map 4"), 16)
    host.ask("protect")
    target = host.attach(wire)
    access = target.word(target.address("load_access"))
    probe_at(target, target.address("load"), condition=NEVER)
    host.tell("load")
    event = wire.next_event("signal")
    thread = event["thread"]
    assert (event["name"], event["faultAddress"]) == ("SIGSEGV", page)
    assert event["frame"]["pc"] == target.register(thread, CPU.pc) == access

    plain = target.call("stack.trace", thread=thread)["frames"]
    assert (plain[0]["function"], plain[0]["synthesized"]) == ("load", False)
    assert "main" in [frame.get("function") for frame in plain]
    top, own, *rest = target.call("stack.trace", thread=thread, trampolines=True)["frames"]
    [function] = target.call("probe.list")["functions"]
    [point] = function["points"]
    assert (top["kind"], top["point"]) == ("trampoline", point["point"])
    assert [own, *rest] == [plain[0] | {"synthesized": True}, *plain[1:]]
    assert {
        "point": point["point"],
        "original": access - function["address"],
        "instrumented": top["pc"] - point["trampoline"],
    } in function["map"]


@pytest.mark.parametrize("meanwhile", ["stays", "comes", "goes", "detaches"])
def test_a_handler_sees_a_faults_own_pc_and_returns_there(start_host, wire, meanwhile):
    host = start_host()
    for command in ("map 4", "handle 1", "protect"):
        host.ask(command)
    target = host.attach(wire)
    target.call("signal.setPolicy", signal="SIGSEGV", suspend="none")
    load = target.address("load")
    made = meanwhile != "comes" and probe_at(target, load, **COUNT)
    assert host.ask("load") == "inside"
    if meanwhile == "comes":
        probe_at(target, load, condition=NEVER)
    elif meanwhile == "goes":
        clear(target, made)
        assert target.call("probe.list") == {"functions": [], "regions": []}
    elif meanwhile == "detaches":
        target.call("session.detach")
    assert host.ask("") == "4 at access 1"
    assert host.ask("state") == "handler 1 blocked 0 faults 1"
    if meanwhile == "stays":
        assert target.hits() == [1]


@pytest.mark.parametrize("command", ["storm", "storm-of-faults"])
def test_in_a_storm_of_signals_each_pass_counts_once_and_no_handler_sees_a_trampoline(
    start_host, wire, command
):
    host = start_host()
    target = host.attach(wire)
    target.call("signal.setPolicy", signal="SIGBUS", report=False, suspend="none")
    probe_at(target, "work", condition=f"{ARGUMENT} % 4 == 0", **COUNT)
    calls, signals, foreign, wrong = map(int, host.ask(f"{command} 150").split())
    assert (signals, foreign, wrong) == (150, 0, 0)
    assert target.hits() == [-(-calls // 4)]


def test_a_watchpoint_fires_in_displaced_code_and_not_for_a_conditions_read(start_host, wire):
    host = start_host()
    target = host.attach(wire)
    probe_at(target, target.address("store"), condition="cell == -77")
    target.call("watchpoint.set", expression="cell", mode="access")
    host.tell("store 9")
    event = wire.next_event("watchpoint", "breakpoint", "signal")
    assert (event["kind"], event["new"]) == ("watchpoint", (9).to_bytes(8, "little"))
    assert event["frame"]["pc"] == target.word(target.address("store_done"))
    assert points(target)
    target.call("session.detach")
    assert host.answer() == "9"
