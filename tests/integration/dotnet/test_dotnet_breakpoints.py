"""Breakpoints in .NET code, in every tier and from the first call."""

import os
import shutil
from signal import SIGKILL, SIGSTOP

from support import dac, dotnet
from support.debuggee import proc_status, raw_memory, until
from support.programs import SOURCES
from support.steered import names, place
from support.steered_clr import (
    DEBUG,
    EAGER,
    OSR,
    READY_TO_RUN,
    TIER1,
    at,
    attached,
    command,
    launched,
    line,
    worked,
)


def test_one_set_before_the_runtime_starts_stops_the_first_call(wire, release):
    target = launched(wire, release)
    main = target.break_at("Shop.Steered.Main", temporary=True)
    assert (main["addresses"], main["message"][:8]) == ([], "pending:")
    target.break_at("WebUtility.UrlEncode", temporary=True)
    second = target.call("breakpoint.set", file="Steered.cs", line=line("second"), temporary=True)
    assert "waits for .NET" in second["message"]
    wrong = target.break_at("Steered.Wrok")
    target.call("console.write", data=b"work 1\nframework\n")
    assert place(target.run()) == at("Main", "main")
    messages = {
        each["breakpoint"]: each.get("message") for each in target.events("breakpointChanged")
    }
    assert "no code yet" in messages[second["breakpoint"]]
    assert "no assembly had" in messages[wrong["breakpoint"]]
    assert place(target.run()) == at("Work", "second")

    # Its assembly had not been loaded, and its code needs no compiler.
    stop = target.run()
    assert stop["frame"]["function"] == "System.Net.WebUtility.UrlEncode"
    assert names(target, stop["thread"])[1] == "Shop.Steered.Obey"
    (info,) = target.call("runtime.methodInfo", method=stop["frame"]["method"])["code"]
    assert (info["tier"], info["address"]) == (READY_TO_RUN, stop["frame"]["pc"])
    target.call("session.kill")


def test_every_call_is_hit_through_the_tiers_and_collections(wire, release):
    with attached(wire, release, **EAGER) as target:
        entry = target.break_at("Steered.Work", suspend="none")
        assert "no code yet" in entry["message"]
        third = target.break_on("third", suspend="none")
        target.ask("collect 1")
        calls = 0

        def run_more():
            nonlocal calls
            assert target.ask("work 20") == worked(20)
            calls += 20
            return any(v["tier"] == TIER1 and v["current"] for v in target.versions("Steered.Work"))

        until(run_more, "the last tier")
        run_more()
        # With one caller, none can slip in between the compiler and its hook: the old code is
        # replaced only afterwards.
        assert target.hits() == [calls, calls]
        assert target.ask("crowd 50") == 4 * worked(50)
        assert target.hits() == [calls + 200, calls + 200]
        assert target.ask("collect 0") > 0

        latest = next(v for v in target.versions("Steered.Work") if v["tier"] == TIER1)
        assert latest["address"] in target.now(entry)["addresses"]
        for address in (*target.now(entry)["addresses"], *target.now(third)["addresses"]):
            assert raw_memory(target.pid, address, 1) != b"\xcc"
        assert "resolved" in {event["change"] for event in target.events("breakpointChanged")}
        target.fails(
            "INVALID_LOCATION", "breakpoint.set", function="Steered.Leaf", mechanism="trap"
        )
        target.fails(
            "INVALID_LOCATION", "breakpoint.set", address=latest["address"], mechanism="trap"
        )

        target.call("session.detach")
        assert target.ask("work 1000") == worked(1000)
        assert target.ask("fact 5") == 120


def test_an_address_and_a_running_loop_are_followed_into_new_code(wire, release):
    with attached(wire, release, **EAGER) as target:
        seldom = target.break_on("seldom", suspend="none")
        assert target.ask("spin 500000") == 10
        assert OSR in [version["tier"] for version in target.versions("Steered.Spin")]
        assert target.now(seldom)["hits"] == 10
        target.clear_all()

        (first,) = target.versions("Steered.Leaf")
        pinned = target.break_at(first["address"], suspend="none")

        def has_moved():
            target.ask("work 20")
            return any(v["tier"] == TIER1 and v["current"] for v in target.versions("Steered.Leaf"))

        until(has_moved, "the last tier")
        before = target.now(pinned)["hits"]
        target.ask("work 5")
        assert target.now(pinned)["hits"] == before + 10


def test_generics_lambdas_async_methods_and_overflowing_registers(wire, release):
    with attached(wire, release) as target:
        # Once before its instantiations are compiled, and once after.
        for _ in range(2):
            same = target.break_at("Steered.Same", suspend="none")
            assert target.ask("generic") == 6
            assert target.now(same)["hits"] == 3
            target.clear_all()

        for marker in ("lambda", "async start", "async end"):
            target.break_on(marker, temporary=True)
        stops = [target.stop_in("indirect"), target.run(), target.run()]
        assert [place(stop)[1] for stop in stops] == list(
            map(line, ("lambda", "async start", "async end"))
        )
        assert "<Later>" in place(stops[2])[0]
        assert target.answer() == 9

        target.break_at("Steered.Later", line=line("async end"), temporary=True)
        assert place(target.stop_in("indirect"))[1] == line("async end")
        assert target.answer() == 9

        target.ask("work 1")
        markers = ("first", "second", "third", "fourth", "leaf")
        made = [target.break_on(marker, suspend="none") for marker in markers]
        assert "no debug register" in made[-1]["message"]
        target.call("breakpoint.clear", breakpoint=made[0]["breakpoint"])
        target.ask("work 1")
        assert target.hits() == [1, 1, 1, 2]


def test_messages_say_what_may_be_missed(wire, release):
    with attached(wire, release) as target:
        target.ask("small 1")
        target.ask("work 1")
        assert "inlined" in target.break_at("Steered.Small")["message"]
        assert "message" not in target.break_at("Steered.Leaf")
        assert "no assembly had" in target.break_at("Steered.Missing")["message"]
        assert "Class.Leaf" in target.break_at("Leaf")["message"]
        assert "signature" in target.break_at("Steered.Leaf(int)")["message"]
        assert "abstract" in target.break_at("IShape.Sides")["message"]
        assert "P/Invoke" in target.break_at("Steered.steered_crash")["message"]
        [native] = target.call("runtime.findMethods", name="Steered.steered_crash")["methods"]
        error = target.fails("NOT_COMPILED", "runtime.codeMap", method=native["method"])
        assert "P/Invoke" in str(error)
        assert "PDB" in target.call("breakpoint.set", file="Missing.cs", line=3)["message"]
        moved = target.call("breakpoint.set", file="Steered.cs", line=line("first") - 2)
        assert f"at line {line('first')}" in moved["message"]
        # With a path mapping, the file is exactly the one that it gives.
        builds = {"/right": str(SOURCES / "dotnet"), "/wrong": "/elsewhere/dotnet"}
        mappings = [{"build": build, "client": client} for client, build in builds.items()]
        wire.call("source.setMappings", mappings=mappings)
        for client in builds:
            made = target.call("breakpoint.set", file=f"{client}/Steered.cs", line=line("third"))
            assert bool(made["addresses"]) == (client == "/right")
    with attached(wire, release, DEBUG) as target:
        target.ask("small 1")
        assert "message" not in target.break_at("Steered.Small")


def test_an_assembly_that_is_loaded_again_is_found_again(wire, release):
    plugin = dotnet.assembly("Plugin", "-target:library")
    with attached(wire, release) as target:
        made = target.break_on("plugin", "Plugin.cs", suspend="none")
        for hits in (1, 2, 3):
            assert target.ask(f"plugin {plugin}") == 101
            assert target.ask("fact 4") == 24
            assert target.now(made)["hits"] == hits


def test_code_that_could_not_be_looked_at_is_found_later(wire):
    with attached(wire, 10) as target:
        made = target.break_at("Steered.Fact", suspend="none")
        tracer = int(proc_status(target.pid, "TracerPid"))
        [sandbox] = dac.sandboxes(tracer)
        assert target.ask("small 1") == 3
        # It dies over a question about that very method.
        os.kill(sandbox, SIGSTOP)
        target.clr.tell("fact 2")
        until(lambda: dac.is_awaited(tracer))
        os.kill(sandbox, SIGKILL)
        assert target.clr.hear() == "2"
        assert "cannot be looked for" in wire.next_event("breakpointChanged")["message"]
        while not wire.next_event("breakpointChanged")["addresses"]:
            pass
        before = target.now(made)["hits"]
        assert (target.ask("fact 3"), target.now(made)["hits"]) == (6, before + 3)


def test_the_hooks_are_taken_out_after_a_lost_tracer(wire):
    # Nothing is compiled in the background, so no thread meets a trap before the repair.
    with attached(wire, 10, TieredCompilation=0) as target:
        code = target.call("module.info", module="libcoreclr.so")["segments"]
        [(start, size)] = [
            (each["address"], each["size"]) for each in code if each["kind"] == "code"
        ]
        before = raw_memory(target.pid, start, size)
        target.break_at("Steered.Work")
        assert raw_memory(target.pid, start, size) != before
        os.kill(int(proc_status(target.pid, "TracerPid")), SIGKILL)
        assert wire.next_event("detach")["reason"] == "tracerLost"
        assert raw_memory(target.pid, start, size) == before
        assert target.ask("work 3") == worked(3)


def test_a_build_without_known_hooks_is_polled(wire, tmp_path):
    copy = tmp_path / "dotnet"
    shutil.copytree(dotnet.home(8), copy)
    library = copy / dotnet.framework(8).relative_to(dotnet.home(8)) / "libcoreclr.so"
    # Another compiler could have put these two stores in either order.
    number, first, second = b"\x48\xc7\x45\xe0\x08\0\0\0", b"\x48\x89\x7d\xe8", b"\x48\x89\x75\xf0"
    code = library.read_bytes()
    assert code.count(number + first + second) == 1
    library.write_bytes(code.replace(number + first + second, number + second + first))
    with attached(wire, 8, argv=[str(copy / "dotnet"), *command(8)[1:]]) as target:
        made = target.break_at("Steered.Fact")
        assert "polled" in made["message"]
        target.call("breakpoint.clear", breakpoint=made["breakpoint"])
        made = target.break_at("Steered.Work", suspend="none")
        target.ask("work 1")
        until(lambda: target.now(made)["addresses"])
        before = target.now(made)["hits"]
        target.ask("work 2")
        assert target.now(made)["hits"] == before + 2
