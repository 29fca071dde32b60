"""Steps in .NET code and across P/Invoke, and what is refused there."""

import pytest

from support.steered import names, place
from support.steered_clr import DEBUG, FAULTS, OSR, at, attached, line, outlast_a_call, worked

BUILDS = {"first-tier": {}, "optimised": {"TieredCompilation": 0}}


def by_line(target, thread, mode="over"):
    event = target.step(thread, mode, unit="line")
    assert event["kind"] == "step", event
    return place(event)


def walk(target, thread, *modes):
    return [by_line(target, thread, mode) for mode in modes]


def stop_at(target, marker, text):
    target.break_on(marker, temporary=True)
    return target.stop_in(text)["thread"]


def in_c(function, marker):
    return function, line(marker, "steered.c")


@pytest.mark.parametrize("settings", BUILDS.values(), ids=BUILDS)
def test_steps_enter_first_calls_and_cross_pinvoke_both_ways(wire, release, settings):
    with attached(wire, release, **settings) as target:
        target.ask("collect 1")
        # The first time, each callee has still to be compiled or bound.
        for _ in range(2):
            thread = stop_at(target, "first", "work 1")
            assert walk(target, thread, "into", "over", "over") == [
                at("Leaf", "leaf"),
                at("Work", "first"),
                at("Work", "second"),
            ]
            assert walk(target, thread, "into", "over") == [
                in_c("steered_add", "add"),
                in_c("steered_add", "sum"),
            ]
            while (here := by_line(target, thread))[0] == "steered_add":
                pass
            assert here == at("Work", "second")
            assert walk(target, thread, "over", "over") == [
                at("Work", "third"),
                at("Work", "fourth"),
            ]
            assert place(target.step(thread, "out")) == at("Obey", "obey")
            assert target.answer() == worked(1)

            thread = stop_at(target, "native", "native -3")
            assert walk(target, thread, "into", "into", "over", "over") == [
                in_c("steered_call", "call"),
                at("Callback", "callback"),
                at("Callback", "callback end"),
                in_c("steered_call", "call"),
            ]
            assert target.answer() == -5
        assert target.ask("collect 0") > 0


@pytest.mark.parametrize("settings", BUILDS.values(), ids=BUILDS)
def test_steps_follow_exceptions_and_keep_to_their_frame(wire, release, settings):
    with attached(wire, release, **settings) as target:
        for x, lines in ((1, ["risk"]), (0, ["risk", "deref"])):
            thread = stop_at(target, "recover", f"guarded {x}")
            seen = [by_line(target, thread)]
            while seen[-1] != at("Guarded", "after"):
                seen.append(by_line(target, thread))
                assert seen[-1][0] == "Shop.Steered.Guarded", seen
            marked = [at("Guarded", each) for each in (*lines, "caught", "finally", "after")]
            assert [each for each in seen if each in marked] == marked
            assert target.answer() == 6

        # A breakpoint on the very instruction at which the method goes on after a fault.
        thread = stop_at(target, "caught", "guarded 0")
        onward = target.step(thread, "out")["address"]
        assert target.answer() == 6
        watcher = target.break_at(onward, suspend="none")
        assert (target.ask("guarded 0"), target.now(watcher)["hits"]) == (6, 1)
        target.clear_all()

        # Out of a method that throws, and out of one that catches.
        thread = stop_at(target, "risk", "guarded 1")
        assert by_line(target, thread, "into") == ("Shop.Steered.Throw", line("check"))
        function, number = place(target.step(thread, "out"))
        assert function == "Shop.Steered.Guarded"
        assert line("deref") < number <= line("caught")
        assert target.answer() == 6
        thread = stop_at(target, "risk", "guarded 1")
        assert place(target.step(thread, "out")) == at("Obey", "guarded")
        assert target.answer() == 6

        thread = stop_at(target, "recurse", "fact 5")
        depth = len(names(target, thread))
        assert by_line(target, thread) == at("Fact", "product")
        assert len(names(target, thread)) == depth
        assert target.answer() == 120


def test_a_step_of_an_instruction_that_faults_ends_in_a_handler(wire, release):
    with attached(wire, release) as target:
        target.ask("faults")
        (divide,) = target.versions("Steered.Divide")
        listing = target.call("code.disassemble", address=divide["address"], count=20)
        fault = next(each for each in listing["instructions"] if "idiv" in each["text"])

        def callers_after(mode):
            target.break_at(fault["address"], temporary=True)
            thread = target.stop_in("faults")["thread"]
            target.step(thread, mode)
            found = names(target, thread)
            assert target.answer() == FAULTS
            return found

        assert callers_after("into").index("Shop.Steered.Divide") == 2
        target.call("signal.setPolicy", signal="FPE", report=False, suspend=False)
        assert callers_after("into").index("Shop.Steered.Divide") == 2
        found = callers_after("over")
        assert found[0] == "Shop.Steered.Faults"
        assert "Shop.Steered.Divide" in found


def test_a_step_over_a_long_loop_goes_on_in_the_code_that_replaces_it(wire, release):
    with attached(wire, release) as target:
        # The second time, that code is there already.
        for _ in range(2):
            thread = stop_at(target, "before loop", "loop 300000")
            assert walk(target, thread, "over", "over") == [
                at("Loop", "loop"),
                at("Loop", "after loop"),
            ]
            (osr,) = (each for each in target.versions("Steered.Loop") if each["tier"] == OSR)
            assert 0 < target.register(thread, "rip") - osr["address"] < osr["size"]
            assert place(target.step(thread, "out"))[0] == "Shop.Steered.Obey"
            assert target.answer() == 300000


def test_a_debug_build_steps_into_interfaces_delegates_and_async_methods(wire, release):
    with attached(wire, release, DEBUG) as target:
        thread = stop_at(target, "virtual", "indirect")
        for call, body in (("virtual", "sides"), ("delegate", "lambda"), ("await", "async start")):
            # Its opening brace has code too.
            entered = walk(target, thread, "into", "over")
            assert [number for _, number in entered] == [line(body) - 1, line(body)]
            assert place(target.step(thread, "out")) == at("Indirect", call)
            if call != "await":
                by_line(target, thread)
        assert target.answer() == 9


def test_calls_and_early_returns_are_for_native_code(wire, release):
    with attached(wire, release) as target:
        thread = stop_at(target, "first", "work 1")
        assert ".NET code" in str(target.fails("NOT_AVAILABLE", "thread.return", thread=thread))
        target.fails("NOT_AVAILABLE", "thread.call", thread=thread, function="getpid", arguments=[])
        pcs = {target.step(thread, "over")["frame"]["pc"] for _ in range(6)}
        assert len(pcs) == 6
        assert names(target, thread)[0] == "Shop.Steered.Work"
        frame = target.call("stack.trace", thread=thread)["frames"][0]["frameAddress"]
        target.fails("NOT_AVAILABLE", "stack.notifyFramePop", thread=thread, frameAddress=frame)
        target.fails("NOT_COMPILED", "thread.runTo", thread=thread, function="Steered.Fact")
        goal = {"file": "Steered.cs", "line": line("fourth"), "wait": True}
        reached = target.call("thread.runTo", thread=thread, **goal)["event"]
        assert place(reached) == at("Work", "fourth")
        assert target.answer() == worked(1)

        outlast_a_call(target)

        # That callback spins until a signal has stopped it for another thread's collection.
        target.break_at("steered_call", temporary=True, suspend="thread")
        thread = target.stop_in("native 4")["thread"]
        call = {"thread": thread, "function": "steered_call"}
        assert target.call("thread.call", arguments=["callback", "98"], **call)["value"] == 197
        target.call("thread.return", thread=thread, value="77")
        assert target.answer() == 77

        # A detach in the middle of a step leaves nothing behind.
        thread = stop_at(target, "guarded", "guarded 1")
        target.call("thread.step", thread=thread, mode="out")
        target.call("session.detach")
        assert int(target.clr.hear()) == 6
        assert (target.ask("faults"), target.ask("work 50")) == (FAULTS, worked(50))
