"""Steps by line and out of frames, and runs to a place."""

import pytest

from support.programs import build, line_of, stepping

DONE = "135 10\n"


def line(marker):
    return line_of("stepping.c", marker)


def go_to(target, marker):
    place = {"file": "stepping.c", "line": line(marker)}
    return target.call("thread.runTo", thread=target.pid, wait=True, **place)["event"]


def place(event):
    assert event["kind"] == "step", event
    return event["frame"]["function"], event["frame"]["line"]


# Each step, and the function and line in which it ends.
WALK = [
    ("into", "leaf", "leaf"),
    ("out", "main", "call leaf"),
    ("over", "main", "before inlined"),
    ("over", "main", "call inlined"),
    ("into", "inner", "inner first"),
    ("over", "inner", "inner second"),
    ("out", "main", "after inlined"),
    ("over", "main", "loop"),
    ("over", "main", "call factorial"),
    ("over", "main", "call forward"),
    ("into", "forward", "forward"),
    ("into", "leaf", "leaf"),
    ("out", "forward", "forward"),
    ("out", "main", "call forward"),
    ("over", "main", "call library"),
    ("into", "main", "call qsort"),
    ("over", "main", "call both"),
]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_line_steps_into_over_and_out(launch, compiler):
    target = launch(stepping(compiler=compiler))
    assert place(go_to(target, "call leaf")) == ("main", line("call leaf"))
    for mode, function, marker in WALK:
        assert place(target.step(target.pid, mode, unit="line")) == (function, line(marker))
    assert target.finish() == DONE


def test_optimised_code_is_stepped_in_the_order_of_its_source(launch):
    target = launch(stepping("-O2"))
    go_to(target, "call leaf")
    seen = []
    while line("call qsort") not in seen:
        function, number = place(target.step(target.pid, "over", unit="line"))
        assert function == "main"
        seen.append(number)
    assert seen == sorted(seen)
    assert set(seen) >= set(range(line("call inlined"), line("call qsort") + 1))
    assert target.finish() == DONE


@pytest.mark.parametrize(("mode", "function"), [("into", "leaf"), ("over", "main")])
def test_a_tail_call_is_a_call(launch, mode, function):
    target = launch(stepping("-O2"))
    target.run_to("forward")
    assert place(target.step(target.pid, mode, unit="line"))[0] == function


def test_stepping_over_an_inlined_call_does_not_stop_in_it(launch):
    target = launch(stepping())
    target.call("breakpoint.set", file="stepping.c", line=line("call inlined"))
    assert target.run()["frame"]["line"] == line("call inlined")
    assert place(target.step(target.pid, "over", unit="line")) == ("main", line("after inlined"))


def test_a_step_goes_through_the_plt_and_the_loader_into_a_library_with_lines(launch):
    target = launch(stepping(library=["-g"]))
    go_to(target, "call library")
    assert place(target.step(target.pid, unit="line"))[0] == "plugin_work"
    assert target.call("expression.evaluate", expression="n", thread=target.pid)["value"] == 1


def test_from_code_without_lines_a_step_gets_back_to_code_with_them(launch):
    target = launch(stepping())
    target.run_to("plugin_work")
    assert place(target.step(target.pid, "over", unit="line")) == ("main", line("call qsort"))


def test_a_step_over_recursion_stays_in_its_frame(launch):
    target = launch(stepping())
    before = go_to(target, "factorial call")["frame"]["frameAddress"]
    event = target.step(target.pid, "over", unit="line")
    assert (place(event)[1], event["frame"]["frameAddress"]) == (line("factorial after"), before)
    assert target.call("expression.evaluate", expression="rest", thread=target.pid)["value"] == 24


def test_step_out_gives_the_return_value(launch):
    target = launch(stepping())
    target.call("breakpoint.set", function="factorial", condition="n == 3")
    target.run()
    assert [target.step(target.pid, "out")["returnValue"]["value"] for _ in range(2)] == [6, 24]
    target.run_to("both")
    pair = target.step(target.pid, "out")["returnValue"]
    children = target.call("variable.children", reference=pair["reference"])["variables"]
    assert [child["value"] for child in children] == [7, -7]
    target.run_to("raise_by")
    assert "returnValue" not in target.step(target.pid, "out")


def test_the_step_mode_out_yields_at_each_return(launch):
    target = launch(stepping())
    target.call("breakpoint.set", function="factorial", condition="n == 1", temporary=True)
    target.run()
    target.call("thread.setStepMode", mode="out")
    assert [target.run()["returnValue"]["value"] for _ in range(5)] == [1, 2, 6, 24, 120]
    target.call("thread.setStepMode", mode="off")
    assert target.finish() == DONE


def test_a_step_over_a_throw_ends_in_the_handler(launch):
    target = launch(build("throwing.cpp", "-g"))
    call = line_of("throwing.cpp", "call")
    target.call("breakpoint.set", file="throwing.cpp", line=call, temporary=True)
    target.run()
    assert place(target.step(target.pid, "over", unit="line")) == (
        "main",
        line_of("throwing.cpp", "catch"),
    )
    assert target.finish() == "caught\ncaught\n"


def test_steps_that_cannot_be_made_are_refused_and_change_nothing(launch):
    target = launch(build("calls"), 1, 1)
    thread = {"thread": target.pid}
    assert "outermost" in target.fails("NOT_AVAILABLE", "thread.step", mode="out", **thread).message
    error = target.fails("NOT_AVAILABLE", "thread.step", mode="over", unit="line", **thread)
    assert "step by instruction" in error.message
    assert (
        "'nowhere'"
        in target.fails("NOT_FOUND", "thread.runTo", function="nowhere", **thread).message
    )
    target.fails("INVALID_PARAMS", "thread.runTo", file="calls.c", **thread)
    assert target.finish() == "total 1\n"
