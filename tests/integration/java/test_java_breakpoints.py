"""Breakpoints in compiled Java code."""

import subprocess

import pytest

from support import java
from support.debuggee import Debuggee, raw_memory, until
from support.steered import HOT, LOADS, attached, line, names, place, real_calls, result


def changes(target, breakpoint):
    target.call("breakpoint.list")
    own = (
        e for e in target.events("breakpointChanged") if e["breakpoint"] == breakpoint["breakpoint"]
    )
    return [event["change"] for event in own]


def hits_in(target, breakpoint, calls):
    before = target.now(breakpoint)["hits"]
    target.ask(f"repeat {calls}")
    return target.now(breakpoint)["hits"] - before


def test_a_breakpoint_follows_its_method_from_the_interpreter_through_deoptimisation(wire, jdk):
    with attached(wire, jdk) as target:
        entry = target.break_at("Steered.work", temporary=True)
        assert entry["addresses"] == []
        assert "not compiled" in entry["message"]
        assert target.ask("once 3") == result(3)

        stop = target.stop_in(f"repeat {HOT}")
        assert stop["breakpoints"] == [entry["breakpoint"]]
        assert names(target, stop["thread"])[:2] == ["Steered.work", "Steered.guarded"]
        assert target.answer() == sum(map(result, range(HOT)))

        # In C2's code now, which has inlined Twice.apply.
        points = [
            target.break_at("Steered.work", suspend="none"),
            target.call(
                "breakpoint.set", file="src/Steered.java", line=line("third"), suspend="none"
            ),
            target.break_at("Steered$Twice.apply", suspend="none"),
        ]
        for point in points:
            assert point["mechanism"] == "hardware"
            assert "unarmed" not in point
            assert hits_in(target, point, 30) == 30
            assert raw_memory(target.pid, point["addresses"][0], 1) != b"\xcc"
        pinned = target.break_at(points[0]["addresses"][0], suspend="none")
        assert hits_in(target, pinned, 30) == 30
        target.call("breakpoint.clear", breakpoint=points.pop()["breakpoint"])

        assert target.ask(f"once {LOADS}") == result(LOADS, 3)
        for point in (*points, pinned):
            assert changes(target, point)[-1] == "unresolved"
            assert target.now(point)["addresses"] == []
            assert "thrown away" in target.now(point)["message"]
            target.call("breakpoint.update", breakpoint=point["breakpoint"], enabled=False)
        assert target.ask(f"repeat {HOT}") == sum(result(x, 3) for x in range(HOT))
        for point in (*points, pinned):
            target.call("breakpoint.update", breakpoint=point["breakpoint"], enabled=True)
            assert changes(target, point)[-1] == "resolved"
            assert hits_in(target, point, 30) == 30


def test_lines_registers_and_refusals(wire, jdk):
    with attached(wire, jdk) as target:
        target.ask(f"repeat {HOT}")
        second = target.break_at("Steered.work", line=line("second"))
        assert [(at["file"], at["line"]) for at in second["locations"]] == [
            ("Steered.java", line("second"))
        ]
        stop = target.stop_in("once 3")
        assert place(stop) == ("Steered.work", line("second"))
        assert stop["frame"]["exact"]
        onward = target.call(
            "thread.runTo",
            thread=stop["thread"],
            file="Steered.java",
            line=line("third"),
            wait=True,
        )["event"]
        assert (onward["kind"], place(onward)) == ("step", ("Steered.work", line("third")))
        assert target.answer() == result(3)

        plain = target.break_at("Steered.work", line=line("plain"))
        assert plain["addresses"] == []
        assert "recorded no address" in plain["message"]
        assert "no module or class" in target.break_at("Steered.nothing")["message"]
        address = second["addresses"][0]
        for where in ({"address": address}, {"function": "Steered.work"}):
            target.fails("INVALID_LOCATION", "breakpoint.set", mechanism="trap", **where)
        target.clear_all()

        # Five places for four registers. A watchpoint comes before any of them.
        points = [
            target.break_at(f"Steered.{name}", suspend="none")
            for name in ("work", "leaf", "guarded")
        ]
        points += [
            target.break_at("Steered.work", line=line(at), suspend="none")
            for at in ("first", "third")
        ]
        last = points[-1]
        assert (last["addresses"], len(last["unarmed"])) == ([], 1)
        assert "no debug register" in last["message"]
        quiet = target.address("environ")
        watch = target.call("watchpoint.set", address=quiet, size=8, mode="write")
        assert [bool(target.now(each)["addresses"]) for each in points] == [True] * 3 + [False] * 2
        assert target.events("breakpointChanged")[-1]["unarmed"] == points[3]["addresses"]
        target.call("watchpoint.clear", watchpoint=watch["watchpoint"])
        target.call("breakpoint.clear", breakpoint=points[1]["breakpoint"])
        assert target.now(last)["addresses"] == last["unarmed"]
        assert hits_in(target, last, 10) == 10

        target.call("session.detach")
        assert target.ask("repeat 10") == sum(map(result, range(10)))


def test_the_options_that_make_every_call_and_more_lines_stop(wire, jdk):
    options = ("-Xcomp", "-XX:-TieredCompilation", "-XX:CompileCommand=compileonly,Steered*::*")
    options += ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints")
    with attached(wire, jdk, *options) as target:
        entry = target.break_at("Steered.leaf", ignore=10)
        target.break_at("Steered.work", line=line("plain"))
        assert place(target.stop_in("once 3")) == ("Steered.work", line("plain"))
        assert target.now(entry)["hits"] == 1
        assert target.answer() == result(3)


def test_a_jvm_that_only_interprets_says_so(wire):
    with attached(wire, 21, "-Xint") as target:
        target.fails("INTERPRETER_USED", "breakpoint.set", function="Steered.work")
        assert target.call("breakpoint.list")["breakpoints"] == []


def test_a_stripped_jvm_is_polled(wire, tmp_path):
    server = java.home(21) / "lib" / "server"
    (tmp_path / "lib" / "server").mkdir(parents=True)
    for each in server.parent.iterdir():
        if each != server:
            (tmp_path / "lib" / each.name).symlink_to(each)
    (tmp_path / "conf").symlink_to(java.home(21) / "conf")
    stripped = tmp_path / "lib" / "server" / "libjvm.so"
    subprocess.run(["strip", "-o", stripped, server / "libjvm.so"], check=True)
    with attached(wire, 21, f"-XXaltjvm={stripped.parent}") as target:
        assert str(stripped) in [each["path"] for each in target.call("module.list")["modules"]]
        target.ask(f"repeat {HOT}")
        point = target.break_at("Steered.work", suspend="none")
        assert hits_in(target, point, 10) == 10
        target.ask(f"once {LOADS}")
        until(lambda: changes(target, point) == ["unresolved"])
        target.call("breakpoint.update", breakpoint=point["breakpoint"], enabled=False)
        target.ask(f"repeat {HOT}")
        target.call("breakpoint.update", breakpoint=point["breakpoint"], enabled=True)
        until(lambda: hits_in(target, point, 10) == 10)


@pytest.mark.parametrize("collector", ["G1", "Parallel", "Z"])
def test_a_jvm_under_stress_gets_the_right_result(wire, jdk, collector):
    options = (f"-XX:+Use{collector}GC", "-Xmx48m", *real_calls("Churn::rare"))
    with java.Jvm(java.command(jdk, "Churn", options=options)) as jvm:
        target = Debuggee(wire, wire.call("session.attach", pid=jvm.pid, suspend=False))
        sometimes = line("sometimes", "Churn.java")
        counted = target.break_at("Churn.rare", suspend="none")
        stopping = target.call("breakpoint.set", file="Churn.java", line=sometimes, ignore=20)
        target.call("session.suspend")
        jvm.process.stdin.close()
        while (stop := target.run())["kind"] != "exit":
            assert place(stop) == ("Churn.turn", sometimes)
            target.call("breakpoint.update", breakpoint=stopping["breakpoint"], ignore=150)
        assert stop["exitCode"] == 0
        turns = sum(((3, 5, 7, 11)[i & 3] + 3 * (i % 50 == 0)) * i for i in range(8000))
        assert int(jvm.hear()) == sum(2 * (turns + 8000 * factor) for factor in range(6))
        hits = [
            e for e in target.events("breakpoint") if e["breakpoints"] == [counted["breakpoint"]]
        ]
        assert len(hits) > 500
        assert sum(e["suspended"] == "all" for e in target.events("breakpoint")) > 3
        assert sum(e["change"] == "unresolved" for e in target.events("breakpointChanged")) >= 3
        assert target.events("signal") == []
