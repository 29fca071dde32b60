"""What the tracer evaluates at a hit: conditions, collected values and log points."""

import pytest

from support.cpu import CPU
from support.debuggee import until
from support.programs import build, line_of, stepping

COUNT = {"file": "stepping.c", "line": line_of("stepping.c", "count")}
DONE = "135 10\n"


@pytest.fixture
def target(launch):
    return launch(stepping())


def value(target, expression):
    return target.call("expression.evaluate", expression=expression, thread=target.pid)["value"]


def test_a_false_condition_sends_nothing_and_is_no_hit(target):
    breakpoint = target.call("breakpoint.set", **COUNT, condition="i % 4 == 3", ignore=1)
    assert breakpoint["locations"][0]["line"] == COUNT["line"]
    start = target.description["seq"]
    assert (target.run()["seq"] - start, value(target, "i"), target.hits()) == (2, 7, [2])
    target.call("breakpoint.update", breakpoint=breakpoint["breakpoint"], condition="")
    target.run()
    assert value(target, "i") == 8


def test_conditions_count_exactly_under_many_threads(launch):
    target = launch(build("calls", "-g"), 8, 500)
    target.break_at("work", condition="n % 100 == 0", suspend="none", collect=["n"])
    assert target.finish() == "total 1002000\n"
    seen = sorted(event["collected"][0]["value"] for event in target.events("breakpoint"))
    assert seen == sorted([0, 100, 200, 300, 400] * 8)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_hot_condition_misses_no_hit_wherever_its_operands_live(launch, compiler, level):
    target = launch(build("hot.cpp", "-g", level, compiler=compiler))
    expected = {
        "small == -77": [123],
        '(*row)[1] == 250 && label == "even"': [250],
        "seen == 301": [301],
        "rounds % 150 == 149": [149, 299],
        "$rdi == 0 || ratio == 88.5": [354],
    }
    for group in (list(expected)[:4], list(expected)[4:]):
        numbers = {
            target.break_at("Meter::feed", condition=text, suspend="none", collect=["rounds"])[
                "breakpoint"
            ]: text
            for text in group
        }
        target.run_to("pause_here")
        found = {}
        for event in target.events("breakpoint"):
            for number in numbers.keys() & event["breakpoints"]:
                found.setdefault(numbers[number], []).append(event["collected"][0]["value"])
        assert found == {text: expected[text] for text in group}
        for number in numbers:
            target.call("breakpoint.clear", breakpoint=number)


def test_a_hot_condition_can_be_changed_while_the_threads_run(launch):
    target = launch(build("spinners", "-g"), 2)
    number = target.break_at("tick", condition="index == 9", mechanism="trap")["breakpoint"]
    target.call("session.resume")
    ticks = target.address("ticks")
    until(lambda: target.word(ticks + 8) > 1000)
    target.call("breakpoint.update", breakpoint=number, condition="index == 1")
    assert target.call("session.wait", registers=[CPU.argument])["event"]["registers"] == {
        CPU.argument: 1
    }
    target.call("breakpoint.update", breakpoint=number, condition="index == 9")
    target.call("console.write", data=b"\n")
    assert target.finish() == "ready\n0 wrong\n"


def test_a_condition_that_fails_suspends_and_says_why(target):
    target.call("breakpoint.set", **COUNT, condition="10 / (2 - i) > 99", suspend="none")
    event = target.run()
    assert (event["suspended"], value(target, "i"), target.hits()) == ("all", 2, [0])
    assert "zero" in event["message"]


def test_a_bad_expression_is_refused_with_its_position_and_sets_nothing(target):
    number = target.call("breakpoint.set", **COUNT, condition="i == 3")["breakpoint"]
    for params in ({"condition": "i +* "}, {"collect": ["i", "(i"]}, {"log": "{i +}"}):
        assert (
            "position" in target.fails("BAD_EXPRESSION", "breakpoint.set", **COUNT, **params).data
        )
    target.fails(
        "BAD_EXPRESSION", "breakpoint.update", breakpoint=number, condition=")", enabled=False
    )
    [kept] = target.call("breakpoint.list")["breakpoints"]
    assert (kept["condition"], kept["enabled"]) == ("i == 3", True)


def test_collected_values_come_with_the_hit_or_say_why_not(target):
    target.call("breakpoint.set", **COUNT, collect=["i * 2", "numbers", "nonsense"], ignore=4)
    doubled, numbers, nonsense = target.run()["collected"]
    assert (doubled["name"], doubled["value"]) == ("i * 2", 8)
    children = target.call("variable.children", reference=numbers["reference"])["variables"]
    assert [child["value"] for child in children] == [1, 2]
    assert "nonsense" in nonsense["unavailable"]


def test_a_log_point_writes_and_runs_on(target):
    target.call("breakpoint.set", **COUNT, log="{{i}} is {i}", condition="i > 7")
    assert target.finish() == DONE
    assert [e["message"] for e in target.events("debugOutput")] == ["{i} is 8", "{i} is 9"]
    assert target.events("breakpoint") == []


def test_a_watchpoint_on_an_expression_gives_values_and_takes_a_condition(target):
    watchpoint = target.call(
        "watchpoint.set", expression="counter", mode="write", condition="counter > 100"
    )
    assert (watchpoint["address"], watchpoint["size"]) == (target.address("counter"), 4)
    event = target.run()
    assert (event["oldValue"]["value"], event["newValue"]["value"]) == (84, 108)


def test_a_watchpoint_on_a_local_goes_with_its_frame(target):
    loop = {"file": "stepping.c", "line": line_of("stepping.c", "accumulate loop")}
    target.call("thread.runTo", thread=target.pid, wait=True, **loop)
    watch = {"expression": "total", "thread": target.pid, "mode": "write", "suspend": "none"}
    # `i` is a local of that frame too, although the write is made by its callee.
    target.call("watchpoint.set", **watch, condition="i != 2")
    assert target.finish() == DONE
    assert [event["newValue"]["value"] for event in target.events("watchpoint")] == [1, 6, 10]
    assert "has returned" in target.events("watchpointChanged")[0]["message"]


def test_what_has_no_place_in_memory_cannot_be_watched(target):
    target.fails("INVALID_LOCATION", "watchpoint.set", expression="counter + 1", mode="write")
    target.fails("BAD_EXPRESSION", "watchpoint.set", expression="nonsense", mode="write")
    target.fails("INVALID_PARAMS", "watchpoint.set", expression="counter", size=1, mode="write")
    target.fails("INVALID_PARAMS", "watchpoint.set", address=4096, mode="write")
