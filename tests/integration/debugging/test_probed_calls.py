"""`methodEntry` and `methodExit` by probes: the events that traps give, without the stops."""

from collections import Counter

import pytest

import ncai
from support.debuggee import proc_status, raw_memory, until
from support.programs import build, plugin

KINDS = ("methodEntry", "methodExit")
ALL = (
    *("fib", "leaf", "forward", "half", "skip", "pair", "big", "wide", "measure"),
    *("handler", "fail", "attempt"),
)


def program(level="-O2", compiler=None):
    return build("probed_calls.cpp", "-g", level, "-w", compiler=compiler)


def follow(target, *functions, variables=True, collect=(), **choice):
    choice |= {"enabled": True, "functions": functions}
    target.call("event.setMode", kind="methodExit", **choice)
    return target.call(
        "event.setMode", kind="methodEntry", **choice, variables=variables, collect=collect
    )


def play(target, *lines):
    target.call("console.write", data="".join(f"{line}\n" for line in lines).encode(), close=True)
    target.finish(exit_code=5)
    return target.events(*KINDS)


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


def stops(process):
    return int(proc_status(process.pid, "voluntary_ctxt_switches"))


def brief(events):
    def value(event):
        return (event["variables"][0] if "variables" in event else event["returnValue"])["value"]

    return [(event["function"], value(event)) for event in events]


def probed(target):
    return {each.get("function") for each in target.call("probe.list")["functions"]}


@pytest.mark.parametrize(
    ("level", "compiler"), [("-O0", None), ("-O2", None), ("-O2", "clang++")], ids=str
)
def test_the_events_are_those_that_traps_give(launch, level, compiler):
    seen = {}
    for mechanism in ("trap", "probe"):
        target = launch(program(level, compiler), aslr=False)
        reply = follow(target, *ALL, collect=["sink"], mechanism=mechanism)
        trapped = {each["function"]: each["reason"] for each in reply.get("traps", ())}
        if mechanism == "probe":
            assert "cannot be recorded" in trapped["measure"]
            assert probed(target) >= {"fib", "leaf", "half", "skip", "pair", "fail"}
        else:
            assert (trapped, probed(target)) == ({}, set())
        events = play(target, "values 3", "values 4", "values 5")
        times = [event["time"] for event in events]
        assert times == sorted(times)
        varying = {"session", "seq", "thread", "time", "duration"}
        seen[mechanism] = [{k: v if k not in varying else 0 for k, v in e.items()} for e in events]
    assert {event["function"] for event in seen["trap"]} == set(ALL)
    assert seen["probe"] == seen["trap"]
    failures = Counter(event["kind"] for event in seen["probe"] if event["function"] == "fail")
    assert failures == {"methodEntry": 12, "methodExit": 6}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_calls_stop_nothing_and_a_detach_restores_the_code(start, attach, level):
    process = start(program(level))
    target = attach(process, suspend=False, probes=True)
    sites = [target.address(name) for name in ("leaf", "worker")]
    code = [raw_memory(process.pid, site, 96) for site in sites]
    assert follow(target, "leaf") == {}
    tell(process, "loop 2")
    before = stops(process)
    tell(process, "loop 2000")
    assert stops(process) - before < 50
    target.call("session.detach")
    calls = [("leaf", n + step) for n in range(0, 2000, 2) for step in (0, 1)]
    assert brief(target.events(*KINDS))[2:] == calls
    assert [raw_memory(process.pid, site, 96) for site in sites] == code
    tell(process, "loop 2")


def test_calls_that_a_condition_rejects_do_not_fill_the_ring(start, attach):
    process = start(program())
    target = attach(process, suspend=False)
    follow(target, "leaf", "other", condition="n == 4 || n == 7", mechanism="probe")
    before = stops(process)
    # Their returns would fill it a thousand times, and each time is a stop.
    tell(process, "loop 40000000")
    assert stops(process) - before < 200
    tell(process, "loop 8")
    target.call("session.detach")
    assert (
        brief(target.events(*KINDS)) == [("leaf", 4), ("leaf", 5), ("other", 7), ("other", 6)] * 2
    )


def test_each_of_many_threads_has_all_its_calls_in_order(launch):
    target = launch(program())
    follow(target, "leaf", "other", condition="n % 50 < 2")
    events = play(target, "threads 2000", "threads 2000")
    expected = [
        call
        for n in range(0, 2000, 50)
        for call in (("leaf", n), ("leaf", n + 1), ("other", n + 1), ("other", n))
    ]
    threads = {event["thread"] for event in events}
    assert len(threads) == 16
    for thread in threads:
        assert brief(event for event in events if event["thread"] == thread) == expected


def test_an_attached_process_has_traps_unless_probes_are_asked_for(start, attach):
    target = attach(start(program()), suspend=False)
    assert (follow(target, "leaf"), probed(target)) == ({}, set())
    mode = {"kind": "methodEntry", "enabled": True, "mechanism": "probe"}
    target.fails("INVALID_PARAMS", "event.setMode", **mode, suspend="all")
    target.fails("INVALID_PARAMS", "event.setMode", **mode | {"kind": "fork"})
    follow(target, "leaf", mechanism="probe")
    assert probed(target) == {"leaf"}
    for kind in KINDS:
        target.call("event.setMode", kind=kind, enabled=False)
    assert target.call("probe.list")["functions"] == []


def test_a_call_may_begin_by_a_probe_and_end_by_a_trap_or_the_reverse(launch):
    target = launch(program("-O0"))
    follow(target, "forward")
    target.call("console.write", data=b"values 1\nvalues 2\nvalues 3\nvalues 4\n", close=True)
    inside = target.break_at("leaf")
    target.run()
    assert target.step(target.run()["thread"], "out")["frame"]["function"] == "forward"
    assert target.step(target.pid, "out")["returnValue"]["value"] == 5
    target.run()
    target.call("breakpoint.clear", breakpoint=inside["breakpoint"])
    mode = {"kind": "methodEntry", "enabled": True, "functions": ["forward"], "variables": True}
    target.call("event.setMode", **mode, suspend="all")
    assert probed(target) == set()
    assert target.run()["kind"] == "methodEntry"
    target.call("event.setMode", **mode)
    target.finish(exit_code=5)
    assert [value for _, value in brief(target.events(*KINDS))] == [1, 3, 2, 5, 3, 7, 4, 9]


def test_a_recorded_duration_leaves_out_the_time_for_which_the_thread_was_held(launch):
    target = launch(program("-O0"))
    follow(target, "forward")
    target.call("console.write", data=b"values 1\nvalues 2\n", close=True)
    target.break_at("leaf", condition="n == 4")
    target.run()
    target.fails("TIMEOUT", "session.wait", kinds=["exit"], timeout=0.2)
    target.finish(exit_code=5)
    *_, entry, exit = target.events(*KINDS)
    assert 0 < exit["duration"] < exit["time"] - entry["time"] - 0.2


def test_probes_follow_libraries_that_come_and_go_and_an_exec(launch):
    target = launch(program())
    follow(target, "plugin_work", "leaf", variables=False)
    lines = [f"load {plugin(factor, '-g')}" for factor in (2, 3, 2)]
    target.call("console.write", data="\n".join([*lines, "loop 3", "exec", ""]).encode())
    target.call("session.resume")
    target.await_output("done\nready")
    until(lambda: probed(target) == {"leaf"})
    target.call("console.write", data=b"loop 3\n", close=True)
    target.call("session.wait", kinds=["exit"], after=0)
    results = [event["returnValue"]["value"] for event in target.events("methodExit")]
    assert results == [0, 2, 4, 0, 3, 6, 0, 2, 4, 1, 3, 1, 3]


def test_the_python_client_asks_for_probes(start, server):
    with ncai.attach(start(program()).pid, address=server.address, probes=True) as target:
        assert target.break_at("leaf", condition="n < 0").info().mechanism == "probe"
        info = target.break_at("other", suspend="none", mechanism="probe", overflow="drop").info()
        assert (info.mechanism, info.overflow) == ("probe", "drop")
